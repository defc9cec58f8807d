//! The containers as Traefik's Docker provider sees them.

use std::collections::BTreeSet;

use wakeline_traefik::{Site, Sites};

use crate::DockerEngine;
use crate::container::Container;
use crate::world::port;

impl Sites for DockerEngine {
    fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn sites(&self, constraint: Option<(&str, &str)>) -> Option<Vec<Site>> {
        self.documents.borrow().as_ref()?;
        let site = |container: &Container, workload| {
            let in_project = |(project, service)| format!("{service}-{project}");
            let name = container.service().map_or(container.name().to_owned(), in_project);
            Site::new("docker", &name, &container.config.labels, workload, constraint)
        };
        let (world, mut sites, mut managed) = (self.world.lock(), Vec::new(), BTreeSet::new());
        let adopters = world.groups.values().filter(|group| group.adoptee().is_some());
        let mut adopters: Vec<_> =
            adopters.filter_map(|group| Some(&group.definition()?.workload)).collect();
        adopters.sort_by_key(|workload| &workload.id);
        for workload in adopters {
            managed.extend(world.members(&workload.id).map(|it| &it.id));
            sites.extend(world.members(&workload.id).max_by_key(|it| it.created).and_then(
                |newest| {
                    let port = port(newest, workload).filter(|_| workload.route.is_some());
                    site(newest, Some((workload.id.clone(), port)))
                },
            ));
        }
        let others = world.containers().filter(|it| !managed.contains(&it.id));
        Some(others.filter_map(|it| site(it, None)).chain(sites).collect())
    }
}
