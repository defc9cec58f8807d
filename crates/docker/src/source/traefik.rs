//! The containers as Traefik's Docker provider sees them.

use std::collections::BTreeSet;

use wakeline_traefik::Service;

use crate::cache::Cache;
use crate::client::Container;
use crate::observe::address::container_port;

/// Returns a service for each container that no workload adopts, and then one for each workload
/// that adopts some. `constraint` is a label and a value that Traefik insists on.
pub(crate) fn services(cache: &Cache, constraint: Option<(&str, &str)>) -> Vec<Service> {
    let to_service = |container: &Container, workload| {
        let name = match container.compose_service() {
            Some((project, service)) => format!("{service}-{project}"),
            None => container.name().to_owned(),
        };
        Service::new("docker", &name, &container.config.labels, workload, constraint)
    };
    let mut workloads: Vec<_> = cache
        .workloads
        .values()
        .filter(|entry| entry.target().is_some())
        .filter_map(|entry| Some(&entry.definition()?.workload))
        .collect();
    workloads.sort_by_key(|workload| &workload.id);

    let mut adopted = BTreeSet::new();
    let mut managed_services = Vec::new();
    for workload in workloads {
        let containers = || cache.containers_of(&workload.id);
        adopted.extend(containers().map(|container| &container.id));
        let Some(newest) = containers().max_by_key(|container| container.created) else { continue };
        let port = if workload.route.is_some() { container_port(newest, workload) } else { None };
        managed_services.extend(to_service(newest, Some((workload.id.clone(), port))));
    }
    let others = cache.containers().filter(|container| !adopted.contains(&container.id));
    others.filter_map(|container| to_service(container, None)).chain(managed_services).collect()
}
