//! The containers as Traefik's Docker provider sees them.

use std::collections::BTreeSet;

use wakeline_traefik::{Service, ServiceSource};

use crate::DockerEngine;
use crate::cache::port;
use crate::container::Container;

impl ServiceSource for DockerEngine {
    fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn sites(&self, constraint: Option<(&str, &str)>) -> Option<Vec<Service>> {
        self.documents.borrow().as_ref()?;
        let site = |container: &Container, workload| {
            let in_project = |(project, service)| format!("{service}-{project}");
            let name = container.service().map_or(container.name().to_owned(), in_project);
            Service::new("docker", &name, &container.config.labels, workload, constraint)
        };
        let cache = self.cache.lock();
        let mut sites = Vec::new();
        let mut managed = BTreeSet::new();
        let adopters = cache.groups.values().filter(|group| group.target_ref().is_some());
        let mut adopters: Vec<_> =
            adopters.filter_map(|group| Some(&group.definition()?.workload)).collect();
        adopters.sort_by_key(|workload| &workload.id);
        for workload in adopters {
            managed.extend(cache.members(&workload.id).map(|container| &container.id));
            sites.extend(
                cache.members(&workload.id).max_by_key(|container| container.created).and_then(
                    |newest| {
                        let port = port(newest, workload).filter(|_| workload.route.is_some());
                        site(newest, Some((workload.id.clone(), port)))
                    },
                ),
            );
        }
        let others = cache.containers().filter(|container| !managed.contains(&container.id));
        Some(others.filter_map(|container| site(container, None)).chain(sites).collect())
    }
}
