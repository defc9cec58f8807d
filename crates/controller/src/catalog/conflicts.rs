//! What keeps a definition out: a name, a route, a host or a port that another has, or a cycle of needs.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use wakeline_gateway::Gateway;
use wakeline_model::{
    Definition, Diagnostic, HostPattern, Match, Origin, ReservedHost, RouteKey, Workload,
    WorkloadId, topological_order,
};
use wakeline_platform::{Tenancy, UnreadableRecord};

use super::index::{Index, Key};
use super::outcome::AdmitOptions;
use crate::environment::Environment;

/// Returns each conflict with the index in `batch` of the definition at fault.
pub(super) fn find(
    env: &Environment,
    index: &Index,
    unreadable: &[UnreadableRecord],
    batch: &[Definition],
    options: AdmitOptions<'_>,
) -> Vec<(usize, Diagnostic)> {
    let check = Check {
        index,
        batch,
        positions: batch
            .iter()
            .enumerate()
            .map(|(position, new)| (&new.workload.id, position))
            .collect(),
        removed: options.removed.iter().collect(),
    };
    let mut conflicts = Vec::new();
    for (position, new) in batch.iter().enumerate() {
        let found = [
            unfinished_namesake(env, &new.workload),
            check.taken_name(new),
            unreadable_namesake(unreadable, new),
        ]
        .into_iter()
        .flatten();
        let found = found
            .chain(check.taken_routes(&new.workload))
            .chain(check.taken_port(&env.gateway, &new.workload));
        conflicts.extend(found.map(|diagnostic| (position, diagnostic)));
    }
    // A clash of routes is on a taken host too, and one finding is enough.
    let tenancy = if conflicts.is_empty() { options.tenancy } else { None };
    for (position, new) in batch.iter().enumerate() {
        let taken = tenancy.and_then(|tenancy| check.taken_host(new, tenancy));
        let reserved = reserved_host(&new.workload, env.gateway.reserved_hosts());
        conflicts
            .extend(taken.into_iter().chain(reserved).map(|diagnostic| (position, diagnostic)));
    }
    conflicts.extend(check.cycle());
    conflicts
}

struct Check<'a> {
    index: &'a Index,
    batch: &'a [Definition],
    positions: HashMap<&'a WorkloadId, usize>,
    removed: HashSet<&'a WorkloadId>,
}

impl Check<'_> {
    fn is_in_batch(&self, definition: &Definition) -> bool {
        self.positions.contains_key(&definition.workload.id)
    }

    /// Returns whether an existing definition is still in force after the batch.
    fn stays(&self, existing: &Definition) -> bool {
        !self.is_in_batch(existing) && !self.removed.contains(&existing.workload.id)
    }

    fn taken_name(&self, new: &Definition) -> Option<Diagnostic> {
        let id = &new.workload.id;
        let existing = self.index.get(id)?;
        if existing.origin != new.origin && !self.removed.contains(id) {
            return Some(Diagnostic::name_taken(id, &existing.origin));
        }
        (existing.workload.kind != new.workload.kind).then(|| {
            Diagnostic::error("kind-changed", "kind", format!("{id} is running as another kind"))
                .help("delete it first, or choose another name")
        })
    }

    fn taken_routes(&self, new: &Workload) -> Vec<Diagnostic> {
        let mut clashes = Vec::new();
        for key in route_keys(new) {
            for other in self.index.candidates(Key::Route(key)) {
                if self.stays(other) && route_keys(&other.workload).any(|theirs| theirs == key) {
                    clashes.push(Diagnostic::route_clash(key, &other.workload.id));
                }
            }
        }
        clashes
    }

    fn taken_port(&self, gateway: &Gateway, new: &Workload) -> Option<Diagnostic> {
        let address = tcp_address(new)?;
        // The very same address is a clash of routes, and is reported as that.
        let overlaps = |other: SocketAddr| {
            other != address
                && other.port() == address.port()
                && (other.ip().is_unspecified() || address.ip().is_unspecified())
        };
        let existing =
            self.index.candidates(Key::TcpPort(address.port())).filter(|other| self.stays(other));
        let mut others = self.batch.iter().chain(existing).map(|other| &other.workload);
        let why = match others.find(|other| tcp_address(other).is_some_and(overlaps)) {
            Some(other) => format!("{} has that port", other.id),
            None => gateway.can_listen(address).err()?.to_string(),
        };
        Some(Diagnostic::error(
            "port-taken",
            "route.tcp",
            format!("cannot listen on {address}: {why}"),
        ))
    }

    /// Finds a host of `new` that another tenant has. A workload that has left its source may be about
    /// to be made again, so its hosts are not free yet.
    fn taken_host(&self, new: &Definition, tenancy: Tenancy) -> Option<Diagnostic> {
        // A host that it had before stays its own, or else two that share one could neither be changed.
        let before = self.index.get(&new.workload.id);
        let had = |host: &HostPattern| {
            before.is_some_and(|before| hosts(&before.workload).any(|(_, old)| old == host))
        };
        for (rule, host) in hosts(&new.workload).filter(|(_, host)| !had(host)) {
            let mut candidates = self.index.host_candidates(host).into_iter();
            let holder = candidates.find(|other| {
                !self.is_in_batch(other)
                    && !is_same_tenant(tenancy, new, other)
                    && hosts(&other.workload).any(|theirs| hosts_clash((rule, host), theirs))
            });
            if let Some(holder) = holder {
                let WorkloadId { namespace, name } = &holder.workload.id;
                let message = format!("the namespace {namespace} routes {host} already, to {name}");
                let help = "choose another host, or have the operator give `--allow host-taken`";
                return Some(Diagnostic::error("host-taken", "route", message).help(help));
            }
        }
        None
    }

    /// A new cycle runs through the batch, so only what the batch needs, however indirectly, is searched.
    fn cycle(&self) -> Option<(usize, Diagnostic)> {
        let batch = self.batch.iter().map(|new| &*new.workload);
        let mut reached: Vec<_> = batch.filter(|workload| !workload.needs.is_empty()).collect();
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(workload) = reached.get(next).copied() {
            for existing in workload.needed().filter_map(|id| self.index.get(&id)) {
                if self.stays(existing) && seen.insert(&existing.workload.id) {
                    reached.push(&existing.workload);
                }
            }
            next += 1;
        }
        let cycle = topological_order(&reached).err()?;
        let position = cycle.iter().find_map(|index| self.positions.get(&reached[*index].id))?;
        Some((*position, Diagnostic::needs_cycle(&reached, &cycle)))
    }
}

/// A deleted workload's running jobs cannot become a service's instances, nor the other way round.
fn unfinished_namesake(env: &Environment, new: &Workload) -> Option<Diagnostic> {
    let namesake = env.directory.get(&new.id)?.snapshot.lock().clone();
    if !namesake.deleted || namesake.definition.workload.kind == new.kind {
        return None;
    }
    let message =
        format!("{} was of another kind, and its deletion is {}", new.id, namesake.work_left()?);
    let help = "wait for that, end it with `wakeline delete --now`, or choose another name";
    Some(Diagnostic::error("kind-changed", "kind", message).help(help))
}

/// The record of an applied workload is its only definition, so only another `apply` may replace it.
fn unreadable_namesake(unreadable: &[UnreadableRecord], new: &Definition) -> Option<Diagnostic> {
    let id = &new.workload.id;
    let record = unreadable.iter().find(|record| record.workload.as_ref() == Some(id))?;
    (record.is_applied && new.origin != Origin::Api).then(|| {
        Diagnostic::name_taken(id, Origin::Api).help(format!(
            "{}; leave {id} out here until you have run `wakeline delete {id}`",
            record.message
        ))
    })
}

fn reserved_host(workload: &Workload, reserved: &[ReservedHost]) -> Option<Diagnostic> {
    let (own, foreign) = reserved
        .iter()
        .partition::<Vec<_>, _>(|reserved| reserved.namespace == workload.id.namespace);
    // A host may be reserved for several namespaces, which then share it.
    let is_shared = |theirs: &HostPattern| own.iter().any(|ours| ours.host == *theirs);
    hosts(workload).find_map(|(_, host)| {
        let theirs =
            foreign.iter().find(|theirs| theirs.host.overlaps(host) && !is_shared(&theirs.host))?;
        let message = format!("{} is reserved for the namespace {}", theirs.host, theirs.namespace);
        Some(Diagnostic::error("host-taken", "route", message).help("choose another host"))
    })
}

fn hosts_clash(ours: (&Match, &HostPattern), theirs: (&Match, &HostPattern)) -> bool {
    let is_implied = |(rule, host): (&Match, &HostPattern)| {
        rule.is_local && matches!(host, HostPattern::Exact(name) if name.ends_with(".localhost"))
    };
    let (_, our_host) = ours;
    let (_, their_host) = theirs;
    // Nobody has asked for an implied host, so it keeps out no wildcard, and no wildcard keeps it out.
    if *our_host == HostPattern::Any || is_implied(ours) || is_implied(theirs) {
        our_host == their_host
    } else {
        their_host.overlaps(our_host)
    }
}

fn is_same_tenant(tenancy: Tenancy, one: &Definition, other: &Definition) -> bool {
    match tenancy {
        Tenancy::Namespace => one.workload.id.namespace == other.workload.id.namespace,
        Tenancy::Document => one.origin == other.origin,
    }
}

fn route_keys(workload: &Workload) -> impl Iterator<Item = RouteKey<'_>> {
    workload.route.iter().flat_map(|route| route.keys())
}

fn tcp_address(workload: &Workload) -> Option<SocketAddr> {
    workload.route.as_ref()?.tcp()
}

/// Returns each host of the workload, with the match that names it.
fn hosts(workload: &Workload) -> impl Iterator<Item = (&Match, &HostPattern)> {
    let matches = workload.route.iter().flat_map(|route| &route.matches);
    matches.flat_map(|rule| rule.hosts.iter().map(move |host| (rule, host)))
}
