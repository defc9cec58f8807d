//! The containers as Traefik's Docker provider sees them.

use std::collections::BTreeSet;

use wakeline_model::{DocumentId, Workload};
use wakeline_traefik::Service;

use crate::cache::{Cache, service_key};
use crate::client::Container;
use crate::observe::address::container_port;

/// Returns a service for each container that no workload adopts, and then one for each workload
/// that adopts some. `constraint` is a label and a value that Traefik insists on.
pub(crate) fn services(cache: &Cache, constraint: Option<(&str, &str)>) -> Vec<Service> {
    let to_service = |container: &Container, workload| {
        let name = match container.service() {
            Some((project, service)) => implicit_name(&project, service),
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
        let Some(newest) = containers().max_by_key(|container| container.created) else {
            managed_services.extend(removed_service(cache, workload, constraint));
            continue;
        };
        let port = if workload.route.is_some() { container_port(newest, workload) } else { None };
        managed_services.extend(to_service(newest, Some((workload.id.clone(), port))));
    }
    let others = cache.containers().filter(|container| !adopted.contains(&container.id));
    others.filter_map(|container| to_service(container, None)).chain(managed_services).collect()
}

/// Returns the service of a workload whose containers have been removed, so that the gateway can
/// say so.
fn removed_service(
    cache: &Cache,
    workload: &Workload,
    constraint: Option<(&str, &str)>,
) -> Option<Service> {
    let key = service_key(workload.run.adopt.as_ref()?)?;
    let labels =
        &cache.projects.service(&key).filter(|service| service.has_opted_in())?.template.labels;
    let port = workload.route.as_ref().and(workload.run.port).map(u16::from);
    Service::new(
        "docker",
        &implicit_name(&key.0, &key.1),
        labels,
        Some((workload.id.clone(), port)),
        constraint,
    )
}

fn implicit_name(project: &DocumentId, service: &str) -> String {
    match project {
        DocumentId::ComposeProject(project) => format!("{service}-{project}"),
        _ => service.to_owned(),
    }
}
