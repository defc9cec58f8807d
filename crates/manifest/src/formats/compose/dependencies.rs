//! Follows `depends_on` between the services of a project.

use std::collections::HashSet;

use wakeline_model::Diagnostic;

use super::project::{Project, Service};
use crate::syntax::tree::Node;

/// Returns the managed services that `service` depends on, directly or through unmanaged ones.
pub(super) fn needs<'p, 'n>(
    project: &'p Project<'n>,
    service: &Service<'_>,
) -> Vec<&'p Service<'n>> {
    let mut needs = reachable(project, service);
    needs.retain(|other| other.is_managed && !must_complete(project, other));
    needs
}

pub(super) fn is_needed(project: &Project<'_>, service: &Service<'_>) -> bool {
    project.services.iter().any(|other| {
        depends_on(other)
            .chain(other.labels.list("wakeline.needs"))
            .any(|name| name == service.name())
    })
}

pub(super) fn warn_of_unmanaged_dependents(project: &Project<'_>) {
    let reached: HashSet<_> = project
        .managed()
        .flat_map(|service| reachable(project, service))
        .map(Service::name)
        .collect();
    for service in &project.services {
        if service.is_managed || reached.contains(service.name()) {
            continue;
        }
        let is_dependency =
            |need: &&Service<'_>| depends_on(service).any(|name| name == need.name());
        let Some(need) = project.managed().find(is_dependency) else { continue };
        let message = format!(
            "{} depends on {}, which sleeps whether or not that runs",
            service.name(),
            need.name()
        );
        let diagnostic = Diagnostic::warning("unmanaged-dependent", "", message)
            .help("label both, or have it send its requests through Wakeline");
        project.diagnostics.add(service.entry.key_span, diagnostic);
    }
}

/// Follows `depends_on` from `service`, and stops at each managed service that keeps running.
fn reachable<'p, 'n>(project: &'p Project<'n>, service: &Service<'_>) -> Vec<&'p Service<'n>> {
    let mut reached = Vec::new();
    let mut visited = HashSet::new();
    let mut pending: Vec<_> = depends_on(service).collect();
    while let Some(name) = pending.pop() {
        if !visited.insert(name) {
            continue;
        }
        let Some(next) = project.services.iter().find(|service| service.name() == name) else {
            continue;
        };
        if !next.is_managed || must_complete(project, next) {
            pending.extend(depends_on(next));
        }
        reached.push(next);
    }
    reached
}

/// Returns whether `service` runs to completion, as a migration does. Wakeline neither waits for
/// such a service nor keeps it awake.
fn must_complete(project: &Project<'_>, service: &Service<'_>) -> bool {
    let mut conditions = project.services.iter().filter_map(|other| {
        other.entry.node.get("depends_on")?.get(service.name())?.get("condition")?.as_str()
    });
    conditions.any(|condition| condition == "service_completed_successfully")
}

fn depends_on<'s>(service: &'s Service<'_>) -> impl Iterator<Item = &'s str> {
    service.entry.node.get("depends_on").into_iter().flat_map(|node| {
        node.items()
            .iter()
            .filter_map(Node::as_str)
            .chain(node.entries().iter().map(|entry| &*entry.key))
    })
}
