//! The services of one Compose project, and what depends on what.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::service::{Presence, Service};

/// A container that is in no Compose project has one to itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Project {
    pub(crate) services: BTreeMap<String, Service>,
}

impl Project {
    pub(crate) fn has_opted_in(&self) -> bool {
        self.services.values().any(Service::has_opted_in)
    }

    /// Returns whether it matters to a workload, and so has to outlast a restart.
    pub(super) fn is_managed(&self) -> bool {
        self.services.values().any(|service| service.has_opted_in() || service.is_adopted)
    }

    pub(super) fn has_container(&self) -> bool {
        self.services.values().any(|service| service.presence == Presence::Present)
    }

    /// Returns whether another service waits for this one to exit, as for a migration.
    pub(crate) fn must_complete(&self, name: &str) -> bool {
        let mut edges = self.services.values().filter_map(|service| service.depends_on.get(name));
        edges.any(|edge| edge.must_complete)
    }

    /// Returns whether `depends_on` leads from one service to another, through only those that
    /// `may_pass` accepts.
    pub(crate) fn leads(
        &self,
        from: &str,
        to: &str,
        may_pass: impl Fn(&str, &Service) -> bool,
    ) -> bool {
        let mut visited = BTreeSet::from([from]);
        let mut pending = Vec::from_iter(self.services.get(from));
        while let Some(service) = pending.pop() {
            if service.depends_on.contains_key(to) {
                return true;
            }
            let unvisited = service.depends_on.keys().filter(|name| visited.insert(name));
            pending
                .extend(unvisited.filter_map(|name| {
                    self.services.get(name).filter(|next| may_pass(name, next))
                }));
        }
        false
    }

    /// Forgets each remembered dependency that is part of a cycle. Compose allows none, so such a
    /// dependency has been taken out of the file.
    pub(super) fn break_cycles(&mut self) {
        let mut stale = Vec::new();
        for (name, service) in &self.services {
            for (other, edge) in &service.depends_on {
                if edge.is_remembered && self.leads(other, name, |_, _| true) {
                    stale.push((name.clone(), other.clone()));
                }
            }
        }
        for (name, other) in stale {
            self.services.entry(name).or_default().depends_on.remove(&other);
        }
    }
}
