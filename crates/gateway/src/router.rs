//! Finds the lane for a host and a path, without taking a lock.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use wakeline_core::HostPattern;

use crate::Lane;

/// Longest prefix first.
type Paths = Vec<(Box<str>, Arc<Lane>)>;

#[derive(Default)]
pub(crate) struct Router {
    exact: papaya::HashMap<Box<str>, Paths>,
    /// By the domain that the wildcard is below. Any host is below the empty one.
    below: papaya::HashMap<Box<str>, Paths>,
}

impl Router {
    /// `authority` is a host as a request gives it, with any letter case and port.
    pub(crate) fn by_host(&self, authority: &str, path: &str) -> Option<Arc<Lane>> {
        self.find(authority, |paths| lane(paths, path))
    }

    /// Whether any workload has this host, on whichever paths.
    pub(crate) fn has_host(&self, authority: &str) -> bool {
        self.find(authority, |paths| paths.map(drop)).is_some()
    }

    fn find<T>(&self, authority: &str, pick: impl Fn(Option<&Paths>) -> Option<T>) -> Option<T> {
        let host = bare_host(authority);
        pick(self.exact.pin().get(&*host)).or_else(|| {
            let below = self.below.pin();
            let domains = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
            domains.filter(|it| !it.is_empty()).find_map(|domain| pick(below.get(domain)))
        })
    }

    pub(crate) fn for_any_host(&self, path: &str) -> Option<Arc<Lane>> {
        lane(self.below.pin().get(""), path)
    }

    pub(crate) fn insert(&self, host: &HostPattern, path: &str, lane: &Arc<Lane>) {
        self.edit(host, |paths| {
            paths.retain(|(prefix, _)| **prefix != *path);
            paths.push((path.into(), Arc::clone(lane)));
            paths.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        });
    }

    pub(crate) fn remove(&self, host: &HostPattern, path: &str, lane: &Arc<Lane>) {
        self.edit(host, |paths| {
            paths.retain(|(prefix, owner)| **prefix != *path || !Arc::ptr_eq(owner, lane));
        });
    }

    fn edit(&self, host: &HostPattern, change: impl Fn(&mut Paths)) {
        let (table, key) = match host {
            HostPattern::Exact(host) => (&self.exact, host.as_str()),
            HostPattern::Below(domain) => (&self.below, domain.as_str()),
            HostPattern::Any => (&self.below, ""),
        };
        table.pin().compute(key.into(), |entry| {
            let mut paths = entry.map(|(_, paths)| paths.clone()).unwrap_or_default();
            change(&mut paths);
            paths.shrink_to_fit();
            match entry {
                _ if !paths.is_empty() => papaya::Operation::Insert(paths),
                Some(_) => papaya::Operation::Remove,
                None => papaya::Operation::Abort(()),
            }
        });
    }
}

fn lane(paths: Option<&Paths>, path: &str) -> Option<Arc<Lane>> {
    paths?.iter().find(|(prefix, _)| covers(prefix, path)).map(|(_, lane)| Arc::clone(lane))
}

fn bare_host(authority: &str) -> Cow<'_, str> {
    let host = match authority.rfind([':', ']']) {
        Some(colon) if authority.as_bytes()[colon] == b':' => &authority[..colon],
        _ => authority,
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    match host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => Cow::Owned(host.to_ascii_lowercase()),
        false => Cow::Borrowed(host),
    }
}

/// Whether `prefix` is `path`, or some whole segments of it.
pub(crate) fn covers(prefix: &str, path: &str) -> bool {
    prefix == "/"
        || path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use HostPattern::{Any, Below, Exact};

    use super::*;

    #[test]
    fn the_most_specific_host_wins_and_then_the_longest_whole_segment_prefix() {
        let router = Router::default();
        let lanes = [
            (Exact("a.shop.test".into()), "/api"),
            (Exact("a.shop.test".into()), "/api/v2"),
            (Below("shop.test".into()), "/"),
            (Below("test".into()), "/"),
            (Any, "/"),
            (Exact("[::1]".into()), "/"),
        ]
        .map(|(host, path)| {
            let lane = Lane::new(Arc::default());
            router.insert(&host, path, &lane);
            lane
        });
        for (authority, path, expected) in [
            ("a.shop.test", "/api", 0),
            ("A.Shop.test.:8080", "/api/v22", 0),
            ("a.shop.test", "/api/v2/x", 1),
            ("a.shop.test", "/apiary", 2),
            ("x.y.shop.test", "/", 2),
            ("shop.test", "/", 3),
            ("test", "/", 4),
            ("", "*", 4),
            ("[::1]:80", "/", 5),
            ("[::1]", "/", 5),
        ] {
            let found = router.by_host(authority, path).or(router.for_any_host(path)).unwrap();
            assert!(Arc::ptr_eq(&found, &lanes[expected]), "{authority} {path}");
        }
    }

    #[test]
    fn a_route_that_has_passed_to_another_lane_is_not_removed_by_the_first() {
        let (router, host) = (Router::default(), Exact("a.test".into()));
        let (first, second) = (Lane::new(Arc::default()), Lane::new(Arc::default()));
        router.insert(&host, "/", &first);
        router.insert(&host, "/", &second);
        router.remove(&host, "/", &first);
        assert!(Arc::ptr_eq(&router.by_host("a.test", "/").unwrap(), &second));
        router.remove(&host, "/", &second);
        assert!(router.by_host("a.test", "/").is_none());
    }
}
