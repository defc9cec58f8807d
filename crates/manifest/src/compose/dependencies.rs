//! `depends_on`.

use std::collections::HashSet;

use wakeline_model::Diagnostic;

use super::{Project, Service};
use crate::tree::Node;

impl<'n> Project<'n> {
    /// The managed services that `service` depends on, itself or through those that are not.
    pub(super) fn needs(&self, service: &Service<'_>) -> impl Iterator<Item = &Service<'n>> {
        self.reached_from(service)
            .into_iter()
            .filter(|reached| reached.is_managed && !self.must_complete(reached))
    }

    pub(super) fn is_needed(&self, service: &Service<'_>) -> bool {
        self.services.iter().any(|other| {
            depends_on(other)
                .chain(other.labels.list("wakeline.needs"))
                .any(|name| name == service.name())
        })
    }

    pub(super) fn warn_of_unmanaged_dependents(&self) {
        let on_the_way: HashSet<_> = self
            .managed()
            .flat_map(|service| self.reached_from(service))
            .map(Service::name)
            .collect();
        for service in self
            .services
            .iter()
            .filter(|service| !service.is_managed && !on_the_way.contains(service.name()))
        {
            if let Some(need) =
                self.managed().find(|need| depends_on(service).any(|name| name == need.name()))
            {
                let message = format!(
                    "{} depends on {}, which sleeps whether or not that runs",
                    service.name(),
                    need.name()
                );
                let diagnostic = Diagnostic::warning("unmanaged-dependent", "", message);
                self.report.add(
                    service.entry.key_span,
                    diagnostic.help("label both, or have it send its requests through Wakeline"),
                );
            }
        }
    }

    fn reached_from(&self, service: &Service<'_>) -> Vec<&Service<'n>> {
        let mut reached = Vec::new();
        let mut seen = HashSet::new();
        let mut ahead: Vec<_> = depends_on(service).collect();
        while let Some(name) = ahead.pop() {
            let Some(next) = seen
                .insert(name)
                .then(|| self.services.iter().find(|service| service.name() == name))
                .flatten()
            else {
                continue;
            };
            if !next.is_managed || self.must_complete(next) {
                ahead.extend(depends_on(next));
            }
            reached.push(next);
        }
        reached
    }

    /// Such as a migration, which is not one to wait for, or to keep awake.
    fn must_complete(&self, service: &Service<'_>) -> bool {
        let mut conditions = self.services.iter().filter_map(|other| {
            other.entry.node.get("depends_on")?.get(service.name())?.get("condition")?.as_str()
        });
        conditions.any(|condition| condition == "service_completed_successfully")
    }
}

fn depends_on<'s>(service: &'s Service<'_>) -> impl Iterator<Item = &'s str> {
    service.entry.node.get("depends_on").into_iter().flat_map(|node| {
        node.items()
            .iter()
            .filter_map(Node::as_str)
            .chain(node.entries().iter().map(|entry| &*entry.key))
    })
}
