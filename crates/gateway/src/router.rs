//! Finds the service for a host and a path. A change touches only its own entry, and holds up only its own host.

use std::cmp::Reverse;
use std::sync::Arc;

use http::{HeaderMap, Request, header};
use parking_lot::{Mutex, RwLock};
use wakeline_model::{HeaderRules, HostPattern, Match, Name, RouteKey, is_under, normalize_path};

use crate::Service;
use crate::headers::is_relayed;

/// In the order of [`rank`].
type Paths = RwLock<Vec<Entry>>;

struct Entry {
    /// With no slash at its end, so the root is empty.
    prefix: Box<str>,
    headers: HeaderRules,
    is_local: bool,
    service: Arc<Service>,
}

/// What a request is routed by, besides its host.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'r> {
    /// It has been normalised.
    pub(crate) path: &'r str,
    pub(crate) headers: &'r HeaderMap,
    /// Whether the connection comes from this machine.
    pub(crate) is_local: bool,
}

impl Entry {
    fn takes(&self, lookup: Lookup<'_>) -> bool {
        let is_open =
            || lookup.is_local && !self.service.is_needed() && !is_relayed(lookup.headers);
        (!self.is_local || is_open()) && satisfy(lookup.headers, &self.headers)
    }
}

/// By prefix, and within one, whichever asks most of the headers first. The rules themselves settle a tie, so
/// that the order of loading does not.
fn rank<'r>(prefix: &'r str, headers: &'r HeaderRules) -> impl Ord + 'r {
    (prefix, Reverse((headers.len(), headers.values().flatten().count())), headers)
}

#[derive(Default)]
pub(crate) struct Router {
    exact: papaya::HashMap<Box<str>, Paths>,
    /// By the domain that the wildcard is below. Any host is below the empty one.
    below: papaya::HashMap<Box<str>, Paths>,
    /// So that a host is not dropped for being empty while it gets a path.
    editing: Mutex<()>,
}

impl Router {
    /// `authority` is a host as a request gives it, with any letter case and port.
    pub(crate) fn by_host(&self, authority: &str, lookup: Lookup<'_>) -> Option<Arc<Service>> {
        self.find(authority, |paths| service(paths, lookup))
    }

    /// No wildcard stands in for a key.
    pub(crate) fn by_key(&self, key: &str, lookup: Lookup<'_>) -> Option<Arc<Service>> {
        service(self.exact.pin().get(key), lookup)
    }

    /// The namespace of a workload that has this host, on whichever paths.
    pub(crate) fn owner(&self, authority: &str) -> Option<Name> {
        self.find(authority, |paths| Some(paths?.read().first()?.service.id.namespace.clone()))
    }

    fn find<T>(&self, authority: &str, pick: impl Fn(Option<&Paths>) -> Option<T>) -> Option<T> {
        let host = HostPattern::bare(authority);
        pick(self.exact.pin().get(&*host)).or_else(|| {
            let below = self.below.pin();
            let domains = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
            domains.filter(|domain| !domain.is_empty()).find_map(|domain| pick(below.get(domain)))
        })
    }

    pub(crate) fn for_any_host(&self, lookup: Lookup<'_>) -> Option<Arc<Service>> {
        service(self.below.pin().get(""), lookup)
    }

    pub(crate) fn insert(&self, claim: RouteKey<'_>, is_local: bool, service: &Arc<Service>) {
        self.edit(claim, |entries, prefix, place| {
            let prefix = prefix.into();
            let headers = claim.headers.clone();
            let entry = Entry { prefix, headers, is_local, service: Arc::clone(service) };
            match place {
                Ok(index) => entries[index] = entry,
                Err(index) => entries.insert(index, entry),
            }
        });
    }

    pub(crate) fn remove(&self, claim: RouteKey<'_>, service: &Arc<Service>) {
        self.edit(claim, |entries, _, place| {
            if let Some(index) =
                place.ok().filter(|index| Arc::ptr_eq(&entries[*index].service, service))
            {
                entries.remove(index);
            }
        });
    }

    /// `change` is told where the claim's entry is, or would be.
    fn edit(
        &self,
        claim: RouteKey<'_>,
        change: impl FnOnce(&mut Vec<Entry>, &str, Result<usize, usize>),
    ) {
        let (table, key) = match claim.host {
            HostPattern::Exact(host) => (self.exact.pin(), host.as_str()),
            HostPattern::Below(domain) => (self.below.pin(), domain.as_str()),
            HostPattern::Any => (self.below.pin(), ""),
            HostPattern::Tcp(_) => return,
        };
        let path = normalize_path(claim.path);
        let _editing = self.editing.lock();
        let prefix = path.trim_end_matches('/');
        let mut entries =
            table.get_or_insert_with(key.into(), || Vec::with_capacity(1).into()).write();
        let place = entries.binary_search_by(|entry| {
            rank(&entry.prefix, &entry.headers).cmp(&rank(prefix, claim.headers))
        });
        change(&mut entries, prefix, place);
        if entries.is_empty() {
            table.remove(key);
        }
    }
}

fn service(paths: Option<&Paths>, lookup: Lookup<'_>) -> Option<Arc<Service>> {
    let entries = paths?.read();
    let path = lookup.path;
    let slashes =
        path.bytes().enumerate().rev().filter(|(_, byte)| *byte == b'/').map(|(at, _)| at);
    let mut prefixes = [path.len()].into_iter().chain(slashes).chain([0]).map(|end| &path[..end]);
    prefixes.find_map(|prefix| {
        let from = &entries[entries.partition_point(|entry| *entry.prefix < *prefix)..];
        let mut same = from.iter().take_while(|entry| *entry.prefix == *prefix);
        same.find(|entry| entry.takes(lookup)).map(|entry| Arc::clone(&entry.service))
    })
}

fn satisfy(headers: &HeaderMap, rules: &HeaderRules) -> bool {
    rules.iter().all(|(name, wanted)| {
        let mut values = headers.get_all(name.as_str()).iter();
        values.any(|value| wanted.as_ref().is_none_or(|wanted| value == wanted))
    })
}

/// For rules that are in no table.
pub(crate) fn fits<B>(rule: &Match, request: &Request<B>) -> bool {
    let authority = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = HostPattern::bare(authority.unwrap_or_default());
    let path = normalize_path(request.uri().path());
    rule.hosts.iter().any(|pattern| pattern.covers(&host))
        && rule.paths.iter().any(|prefix| is_under(&path, &normalize_path(prefix)))
        && satisfy(request.headers(), &rule.headers)
}

#[cfg(test)]
mod tests {
    use HostPattern::{Any, Below, Exact};

    use super::*;

    #[test]
    fn the_most_specific_host_wins_and_then_the_longest_whole_segment_prefix() {
        let router = Router::default();
        let services = [
            (Exact("a.shop.test".into()), "/api"),
            (Exact("a.shop.test".into()), "/api/v2"),
            (Below("shop.test".into()), "/"),
            (Below("test".into()), "/"),
            (Any, "/"),
            (Exact("[::1]".into()), "/"),
            (Exact("a.shop.test".into()), "/api-docs"),
        ]
        .map(|(host, path)| {
            let service = Service::for_tests();
            router.insert(
                RouteKey { host: &host, path, headers: &HeaderRules::new() },
                false,
                &service,
            );
            service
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
            ("a.shop.test", "/api-docs/", 6),
        ] {
            let lookup = Lookup { path, headers: &HeaderMap::new(), is_local: false };
            let found = router.by_host(authority, lookup).or(router.for_any_host(lookup)).unwrap();
            assert!(Arc::ptr_eq(&found, &services[expected]), "{authority} {path}");
        }
    }

    #[test]
    fn a_route_that_has_passed_to_another_lane_is_not_removed_by_the_first() {
        let (router, host) = (Router::default(), Exact("a.test".into()));
        let (first, second) = (Service::for_tests(), Service::for_tests());
        let claim = RouteKey { host: &host, path: "/", headers: &HeaderRules::new() };
        let root = Lookup { path: "/", headers: &HeaderMap::new(), is_local: false };
        router.insert(claim, false, &first);
        router.insert(claim, false, &second);
        router.remove(claim, &first);
        assert!(Arc::ptr_eq(&router.by_host("a.test", root).unwrap(), &second));
        router.remove(claim, &second);
        assert!(router.by_host("a.test", root).is_none());
    }
}
