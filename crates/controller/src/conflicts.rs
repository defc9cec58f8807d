//! What keeps a definition out: a name, a route, a host or a port that another has.

use std::collections::{HashMap, HashSet};

use wakeline_core::{
    Claim, Definition, HostPattern, Match, Objection, Origin, ReservedHost, Workload,
    in_order_of_need,
};
use wakeline_io::Tenancy;

use crate::Controller;
use crate::catalog::{Catalog, Intent};

impl Controller {
    pub(crate) fn conflicts(
        &self,
        catalog: &Catalog,
        batch: &[Definition],
        intent: Intent<'_>,
    ) -> Vec<(usize, Objection)> {
        let (deleted, running) = self
            .workers()
            .into_iter()
            .map(|worker| worker.view())
            .partition::<Vec<_>, _>(|view| view.deleted);
        // At start, files are judged before anything that was applied is resumed.
        let applied = catalog
            .dormant
            .values()
            .map(|(definition, _)| definition.clone())
            .filter(|d| d.origin == Origin::Api);
        let others: Vec<_> =
            running.into_iter().map(|view| view.definition).chain(applied).collect();

        let departed: HashSet<_> = intent.departed.iter().collect();
        let indexes: HashMap<_, _> =
            batch.iter().enumerate().map(|(index, d)| (&d.workload.id, index)).collect();
        let mut routes = HashMap::new();
        if !others.is_empty() {
            for (index, definition) in batch.iter().enumerate() {
                routes.extend(claims(&definition.workload).map(|claim| (claim, index)));
            }
        }

        let mut conflicts = Vec::new();
        for view in &deleted {
            let Workload { id, kind, .. } = &*view.definition.workload;
            if let Some(&index) = indexes.get(id)
                && batch[index].workload.kind != *kind
                && let Some(work) = view.work_left()
            {
                let message = format!("{id} was of another kind, and its deletion is {work}");
                let help =
                    "wait for that, end it with `wakeline delete --now`, or choose another name";
                conflicts
                    .push((index, Objection::error("kind-changed", "kind", message).help(help)));
            }
        }
        for Definition { origin, workload, .. } in &others {
            let (id, has_departed) = (&workload.id, departed.contains(&workload.id));
            match indexes.get(id) {
                Some(&index) if batch[index].origin != *origin && !has_departed => {
                    conflicts.push((index, Objection::name_taken(id, origin)));
                }
                Some(&index) if batch[index].workload.kind != workload.kind => {
                    let objection = Objection::error(
                        "kind-changed",
                        "kind",
                        format!("{id} is running as another kind"),
                    );
                    conflicts
                        .push((index, objection.help("delete it first, or choose another name")));
                }
                None if !has_departed => conflicts.extend(claims(workload).filter_map(|claim| {
                    Some((*routes.get(&claim)?, Objection::route_clash(claim, id)))
                })),
                _ => {}
            }
        }
        let staying = others.iter().filter(|it| {
            !indexes.contains_key(&it.workload.id) && !departed.contains(&it.workload.id)
        });
        for (index, it) in batch.iter().enumerate() {
            let all = batch.iter().chain(staying.clone()).map(|it| &*it.workload);
            conflicts
                .extend(self.taken_port(&it.workload, all).map(|objection| (index, objection)));
        }
        if let Some(tenancy) = intent.tenancy.filter(|_| conflicts.is_empty()) {
            // One that has departed may be about to be made again, so its hosts are not free yet.
            let holders = others.iter().filter(|other| !indexes.contains_key(&other.workload.id));
            for (index, tenant) in batch.iter().enumerate() {
                let strangers =
                    holders.clone().filter(|other| !is_same_tenant(tenancy, tenant, other));
                let before = self.worker(&tenant.workload.id).map(|worker| worker.view());
                let before =
                    before.filter(|view| !view.deleted).map(|view| view.definition.workload);
                let objection = taken_host(&tenant.workload, before.as_deref(), strangers);
                conflicts.extend(objection.map(|objection| (index, objection)));
            }
        }
        for (index, definition) in batch.iter().enumerate() {
            let objection =
                reserved_host(&definition.workload, self.parts.gateway.reserved_hosts());
            conflicts.extend(objection.map(|objection| (index, objection)));
        }
        let all: Vec<_> = batch
            .iter()
            .chain(staying)
            .map(|it| &*it.workload)
            .filter(|it| !it.needs.is_empty())
            .collect();
        if let Err(cycle) = in_order_of_need(&all) {
            let at_fault = cycle.iter().find_map(|index| indexes.get(&all[*index].id));
            conflicts.extend(at_fault.map(|index| (*index, Objection::needs_cycle(&all, &cycle))));
        }
        conflicts
    }

    fn taken_port<'w>(
        &self,
        workload: &Workload,
        mut all: impl Iterator<Item = &'w Workload>,
    ) -> Option<Objection> {
        let address_of = |it: &Workload| it.route.as_ref()?.tcp();
        let address = address_of(workload)?;
        // One that is the very same is a clash of routes.
        let overlaps = |other: std::net::SocketAddr| {
            other != address
                && other.port() == address.port()
                && (other.ip().is_unspecified() || address.ip().is_unspecified())
        };
        let rival = all
            .find(|it| address_of(it).is_some_and(overlaps))
            .map(|it| format!("{} has that port", it.id));
        let why =
            rival.or_else(|| Some(self.parts.gateway.can_listen(address).err()?.to_string()))?;
        Some(Objection::error(
            "port-taken",
            "route.tcp",
            format!("cannot listen on {address}: {why}"),
        ))
    }
}

pub(crate) fn claims(workload: &Workload) -> impl Iterator<Item = Claim<'_>> {
    workload.route.iter().flat_map(|route| route.claims())
}

fn is_same_tenant(tenancy: Tenancy, one: &Definition, other: &Definition) -> bool {
    match tenancy {
        Tenancy::Namespace => one.workload.id.namespace == other.workload.id.namespace,
        Tenancy::Document => one.origin == other.origin,
    }
}

/// The matches that name hosts, each with one of them.
fn hosts(workload: &Workload) -> impl Iterator<Item = (&Match, &HostPattern)> {
    let matches = workload.route.iter().flat_map(|route| &route.matches);
    matches.flat_map(|rule| rule.hosts.iter().map(move |host| (rule, host)))
}

/// A host that it had `before` stays its own, or else two that share one could neither be changed.
fn taken_host<'d>(
    workload: &Workload,
    before: Option<&Workload>,
    mut strangers: impl Iterator<Item = &'d Definition>,
) -> Option<Objection> {
    let is_new =
        |host: &HostPattern| before.into_iter().flat_map(hosts).all(|(_, old)| old != host);
    let is_implied = |rule: &Match, host: &HostPattern| {
        rule.is_local && matches!(host, HostPattern::Exact(name) if name.ends_with(".localhost"))
    };
    strangers.find_map(|Definition { workload: other, .. }| {
        let (_, host) = hosts(workload).filter(|(_, host)| is_new(host)).find(|(rule, ours)| {
            hosts(other).any(|(their_rule, theirs)| match (ours, theirs) {
                (HostPattern::Any, HostPattern::Any) => true,
                // Nobody has asked for an implied host, so it keeps out no wildcard, and no wildcard keeps it out.
                _ if is_implied(rule, ours) || is_implied(their_rule, theirs) => *ours == theirs,
                _ => theirs.overlaps(ours),
            })
        })?;
        let message = format!(
            "the namespace {} routes {host} already, to {}",
            other.id.namespace, other.id.name
        );
        let help = "choose another host, or have the operator give `--allow host-taken`";
        Some(Objection::error("host-taken", "route", message).help(help))
    })
}

fn reserved_host(workload: &Workload, reserved: &[ReservedHost]) -> Option<Objection> {
    let (own, foreign) = reserved
        .iter()
        .partition::<Vec<_>, _>(|reserved| reserved.namespace == workload.id.namespace);
    hosts(workload).find_map(|(_, host)| {
        // A host may be reserved for several namespaces, which then share it.
        let is_shared = |theirs: &HostPattern| own.iter().any(|ours| ours.host == *theirs);
        let theirs =
            foreign.iter().find(|theirs| theirs.host.overlaps(host) && !is_shared(&theirs.host))?;
        let message = format!("{} is reserved for the namespace {}", theirs.host, theirs.namespace);
        Some(Objection::error("host-taken", "route", message).help("choose another host"))
    })
}
