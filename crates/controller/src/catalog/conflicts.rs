//! What keeps a definition out: a name, a route, a host or a port that another has.

use std::collections::{HashMap, HashSet};

use wakeline_model::{
    Definition, Diagnostic, HostPattern, Match, Origin, ReservedHost, RouteKey, Workload,
    topological_order,
};
use wakeline_platform::Tenancy;

use crate::Controller;
use crate::catalog::{AdmitOptions, Catalog};

impl Controller {
    pub(crate) fn conflicts(
        &self,
        catalog: &Catalog,
        batch: &[Definition],
        options: AdmitOptions<'_>,
    ) -> Vec<(usize, Diagnostic)> {
        let (deleted, running) = self
            .reconcilers()
            .into_iter()
            .map(|reconciler| reconciler.view())
            .partition::<Vec<_>, _>(|view| view.deleted);
        // At start, files are judged before anything that was applied is resumed.
        let applied = catalog
            .dormant
            .values()
            .map(|(definition, _)| definition.clone())
            .filter(|d| d.origin == Origin::Api);
        let others: Vec<_> =
            running.into_iter().map(|view| view.definition).chain(applied).collect();

        let departed: HashSet<_> = options.departed.iter().collect();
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
                    .push((index, Diagnostic::error("kind-changed", "kind", message).help(help)));
            }
        }
        for Definition { origin, workload, .. } in &others {
            let id = &workload.id;
            let has_departed = departed.contains(&workload.id);
            match indexes.get(id) {
                Some(&index) if batch[index].origin != *origin && !has_departed => {
                    conflicts.push((index, Diagnostic::name_taken(id, origin)));
                }
                Some(&index) if batch[index].workload.kind != workload.kind => {
                    let diagnostic = Diagnostic::error(
                        "kind-changed",
                        "kind",
                        format!("{id} is running as another kind"),
                    );
                    conflicts
                        .push((index, diagnostic.help("delete it first, or choose another name")));
                }
                None if !has_departed => conflicts.extend(claims(workload).filter_map(|claim| {
                    Some((*routes.get(&claim)?, Diagnostic::route_clash(claim, id)))
                })),
                _ => {}
            }
        }
        let staying = others.iter().filter(|other| {
            !indexes.contains_key(&other.workload.id) && !departed.contains(&other.workload.id)
        });
        for (index, definition) in batch.iter().enumerate() {
            let all = batch.iter().chain(staying.clone()).map(|definition| &*definition.workload);
            conflicts.extend(
                self.taken_port(&definition.workload, all).map(|diagnostic| (index, diagnostic)),
            );
        }
        if let Some(tenancy) = options.tenancy.filter(|_| conflicts.is_empty()) {
            // One that has departed may be about to be made again, so its hosts are not free yet.
            let holders = others.iter().filter(|other| !indexes.contains_key(&other.workload.id));
            for (index, tenant) in batch.iter().enumerate() {
                let strangers =
                    holders.clone().filter(|other| !is_same_tenant(tenancy, tenant, other));
                let before =
                    self.reconciler(&tenant.workload.id).map(|reconciler| reconciler.view());
                let before =
                    before.filter(|view| !view.deleted).map(|view| view.definition.workload);
                let diagnostic = taken_host(&tenant.workload, before.as_deref(), strangers);
                conflicts.extend(diagnostic.map(|diagnostic| (index, diagnostic)));
            }
        }
        for (index, definition) in batch.iter().enumerate() {
            let diagnostic =
                reserved_host(&definition.workload, self.deps.gateway.reserved_hosts());
            conflicts.extend(diagnostic.map(|diagnostic| (index, diagnostic)));
        }
        let all: Vec<_> = batch
            .iter()
            .chain(staying)
            .map(|workload| &*workload.workload)
            .filter(|workload| !workload.needs.is_empty())
            .collect();
        if let Err(cycle) = topological_order(&all) {
            let at_fault = cycle.iter().find_map(|index| indexes.get(&all[*index].id));
            conflicts.extend(at_fault.map(|index| (*index, Diagnostic::needs_cycle(&all, &cycle))));
        }
        conflicts
    }

    fn taken_port<'w>(
        &self,
        workload: &Workload,
        mut all: impl Iterator<Item = &'w Workload>,
    ) -> Option<Diagnostic> {
        let address_of = |other: &Workload| other.route.as_ref()?.tcp();
        let address = address_of(workload)?;
        // One that is the very same is a clash of routes.
        let overlaps = |other: std::net::SocketAddr| {
            other != address
                && other.port() == address.port()
                && (other.ip().is_unspecified() || address.ip().is_unspecified())
        };
        let rival = all
            .find(|other| address_of(other).is_some_and(overlaps))
            .map(|rival| format!("{} has that port", rival.id));
        let why =
            rival.or_else(|| Some(self.deps.gateway.can_listen(address).err()?.to_string()))?;
        Some(Diagnostic::error(
            "port-taken",
            "route.tcp",
            format!("cannot listen on {address}: {why}"),
        ))
    }
}

pub(crate) fn claims(workload: &Workload) -> impl Iterator<Item = RouteKey<'_>> {
    workload.route.iter().flat_map(|route| route.keys())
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
) -> Option<Diagnostic> {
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
        Some(Diagnostic::error("host-taken", "route", message).help(help))
    })
}

fn reserved_host(workload: &Workload, reserved: &[ReservedHost]) -> Option<Diagnostic> {
    let (own, foreign) = reserved
        .iter()
        .partition::<Vec<_>, _>(|reserved| reserved.namespace == workload.id.namespace);
    hosts(workload).find_map(|(_, host)| {
        // A host may be reserved for several namespaces, which then share it.
        let is_shared = |theirs: &HostPattern| own.iter().any(|ours| ours.host == *theirs);
        let theirs =
            foreign.iter().find(|theirs| theirs.host.overlaps(host) && !is_shared(&theirs.host))?;
        let message = format!("{} is reserved for the namespace {}", theirs.host, theirs.namespace);
        Some(Diagnostic::error("host-taken", "route", message).help("choose another host"))
    })
}
