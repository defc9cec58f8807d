//! Which workload a line of a trace is for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use wakeline_model::{HostPattern, Match, Workload, is_under};

use super::quoted;
use crate::Role;

/// What a line says of whom it is for.
#[derive(Default)]
pub(super) struct Address<'l> {
    /// `NAME` or `NAMESPACE/NAME`. `-` is none at all.
    pub(super) workload: Option<&'l str>,
    /// What a proxy calls its upstream. It often is, or begins with, the workload's name.
    pub(super) upstream: Option<&'l str>,
    pub(super) host: Option<&'l str>,
    pub(super) method: Option<&'l str>,
    pub(super) path: Option<&'l str>,
    pub(super) agent: Option<&'l str>,
}

pub(super) enum Destination {
    Workload(usize),
    /// It names something unknown, which is this workload if no line names that.
    Spare(usize),
    Quiet,
    Nobody,
}

/// A path prefix and its workload, longest first.
type Paths<'w> = Vec<(&'w str, usize)>;

pub(super) struct Routes<'w> {
    workloads: &'w [Workload],
    chosen: Option<usize>,
    /// The one workload that takes requests or messages, if there is but one.
    only: Option<usize>,
    names: HashMap<String, usize>,
    exact: HashMap<&'w str, Paths<'w>>,
    /// By the domain. Any host is below the empty one.
    below: HashMap<&'w str, Paths<'w>>,
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name =
            self.workload.filter(|name| *name != "-").or(self.host).or(self.upstream).or(self.path);
        f.write_str(&quoted(name.unwrap_or("-")))
    }
}

impl<'w> Routes<'w> {
    pub(super) fn new(workloads: &'w [Workload], chosen: Option<usize>) -> Self {
        let (mut names, mut exact, mut below) =
            (HashMap::new(), HashMap::<_, Paths>::new(), HashMap::new());
        for (index, Workload { id, route, .. }) in workloads.iter().enumerate() {
            let namespace = &id.namespace;
            let name = &id.name;
            names.entry(name.to_string()).or_insert(index);
            let spellings =
                [id.to_string(), format!("{namespace}/{name}"), format!("{name}.{namespace}")];
            names.extend(spellings.map(|spelling| (spelling, index)));
            names.entry(format!("{namespace}-{name}")).or_insert(index);
            // No log has the headers.
            for claim in
                route.iter().flat_map(|route| route.keys()).filter(|claim| claim.headers.is_empty())
            {
                let (table, key) = match claim.host {
                    HostPattern::Exact(host) => (&mut exact, &**host),
                    HostPattern::Below(domain) => (&mut below, &**domain),
                    HostPattern::Any => (&mut below, ""),
                    HostPattern::Tcp(_) => continue,
                };
                table.entry(key).or_default().push((claim.path, index));
            }
        }
        exact
            .values_mut()
            .chain(below.values_mut())
            .for_each(|paths| paths.sort_by_key(|(path, _)| Reverse(path.len())));
        // Requests are for HTTP if anything speaks that, and then for TCP, and then for a queue.
        let rank = |workload: &Workload| match Role::of(workload) {
            Role::Server => {
                2 + u8::from(workload.route.as_ref().is_some_and(|route| route.tcp().is_none()))
            }
            role => u8::from(role == Role::Consumer),
        };
        let best = workloads.iter().map(rank).max();
        let mut takers =
            (0..workloads.len()).filter(|index| Some(rank(&workloads[*index])) == best);
        let only = takers.next().filter(|_| takers.next().is_none());
        Self { workloads, chosen, only, names, exact, below }
    }

    pub(super) fn named(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied()
    }

    pub(super) fn chosen(&self) -> Option<usize> {
        self.chosen
    }

    pub(super) fn find(&self, address: &Address<'_>) -> Result<Destination, String> {
        let path = address
            .path
            .map_or("/", |target| target.split_once('?').map_or(target, |(path, _)| path));
        let host = address.host.map(HostPattern::bare);
        let found = address
            .workload
            .and_then(|name| self.named(name))
            .or_else(|| self.by_host(host.as_deref()?, path))
            .or_else(|| self.by_function(path))
            .or_else(|| self.by_upstream(address.upstream?))
            .or_else(|| {
                longest(self.below.get(""), path)
                    .filter(|_| host.is_some() || self.chosen.is_none())
            });
        let is_spare = found.is_none() && (host.is_some() || address.upstream.is_some());
        let found = match found.is_some() || address.workload.is_some() {
            true => found,
            false if is_spare => self.chosen.or(self.only),
            false => Some(self.chosen.or(self.only).ok_or(
                "it names no host or workload, and the files have several; say which with --workload",
            )?),
        };
        let Some(index) = found else { return Ok(Destination::Nobody) };
        let is_quiet = self.workloads[index]
            .route
            .as_ref()
            .filter(|_| address.path.is_some() || address.agent.is_some())
            .is_some_and(|route| {
                let is_safe = address
                    .method
                    .is_none_or(|method| ["GET", "HEAD", "OPTIONS", "TRACE"].contains(&method));
                let mut fixed =
                    route.fallbacks.iter().flat_map(|fallbacks| &fallbacks.static_routes);
                route.quiet.as_ref().is_some_and(|quiet| {
                    quiet.covers(is_safe, path, address.agent.unwrap_or("").as_bytes())
                }) || fixed.any(|fixed| fits(&fixed.rule, host.as_deref(), path))
            });
        Ok(match (is_quiet, is_spare) {
            (true, _) => Destination::Quiet,
            (_, true) => Destination::Spare(index),
            _ => Destination::Workload(index),
        })
    }

    fn by_host(&self, host: &str, path: &str) -> Option<usize> {
        let mut domains = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        longest(self.exact.get(host), path)
            .or_else(|| domains.find_map(|domain| longest(self.below.get(domain), path)))
    }

    fn by_function(&self, path: &str) -> Option<usize> {
        let rest = path.strip_prefix("/function/").or(path.strip_prefix("/async-function/"))?;
        self.named(rest.split('/').next()?)
            .filter(|index| self.workloads[*index].function.is_some())
    }

    /// Traefik has `NAME@PROVIDER`, and ingress-nginx `NAMESPACE-SERVICE-PORT`.
    fn by_upstream(&self, upstream: &str) -> Option<usize> {
        self.named(upstream.split_once('@').or(upstream.rsplit_once('-'))?.0)
    }
}

fn longest(paths: Option<&Paths<'_>>, path: &str) -> Option<usize> {
    paths?.iter().find(|(prefix, _)| is_under(path, prefix)).map(|(_, index)| *index)
}

fn fits(rule: &Match, host: Option<&str>, path: &str) -> bool {
    let has_host = |pattern: &HostPattern| {
        host.is_none_or(|host| {
            *pattern == HostPattern::Any || pattern.overlaps(&HostPattern::Exact(host.into()))
        })
    };
    rule.keys()
        .any(|claim| claim.headers.is_empty() && is_under(path, claim.path) && has_host(claim.host))
}
