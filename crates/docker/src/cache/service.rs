//! What is remembered of one service, since its containers do not tell all, and may be removed.
//!
//! This JSON is stored, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wakeline_model::Time;

use crate::client::{Container, ContainerId, is_known_label};

const SIGKILL: u8 = 9;

/// A Compose service, or a container that is in no project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub(crate) presence: Presence,
    /// The time at which its last container went, until it is known whether a prune did that. That
    /// container stays among `containers` meanwhile, so that a later Wakeline can find out too.
    #[serde(skip)]
    pub(super) removed_at: Option<Time>,
    pub(crate) template: Template,
    pub(crate) depends_on: BTreeMap<String, Edge>,
    /// Whether a workload starts and stops its containers.
    pub(super) is_adopted: bool,
    pub(super) containers: BTreeMap<ContainerId, Stops>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Presence {
    #[default]
    Present,
    /// Its containers are gone, and nothing shows that anyone meant this service to go.
    Pruned,
    /// It was taken down. Only its `depends_on` is still of use, should it be created again.
    Gone,
}

/// The settings of a service, as its newest container has or had them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Template {
    pub(crate) has_opted_in: bool,
    /// All labels if it has opted in, since Traefik may select by any. Otherwise the known ones.
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) inherited_labels: BTreeSet<String>,
    pub(crate) ports: BTreeSet<u16>,
    /// See [`Container::fixed_ports`].
    pub(crate) fixed_ports: BTreeMap<u16, u16>,
    pub(crate) replicas: usize,
    pub(crate) grace_period: Option<Duration>,
    stop_signal: u8,
    pub(super) networks: BTreeSet<String>,
}

/// A dependency on another service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edge {
    pub(crate) must_complete: bool,
    /// Whether only an earlier container had it. With `--no-deps`, Compose leaves out each
    /// dependency that the command does not name.
    pub(crate) is_remembered: bool,
}

/// Who has stopped a container. All times are by the daemon's clock, so the order in which events
/// and inspections arrive does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stops {
    /// The start of its latest run.
    pub(super) started_at: Option<Time>,
    /// The start of the last run whose stop is no pause: Wakeline's own, or one that was resumed.
    pub(super) released_run: Option<Time>,
    /// The time at which anyone last told it to stop.
    pub(super) signalled_at: Option<Time>,
    /// The same, until the daemon has shown that it is not shutting down.
    #[serde(skip)]
    pub(super) unconfirmed_at: Option<Time>,
}

impl Service {
    /// Returns whether it is to have a workload.
    pub(crate) fn has_opted_in(&self) -> bool {
        self.template.has_opted_in && self.presence != Presence::Gone
    }

    pub(crate) fn container_ids(&self) -> impl Iterator<Item = &ContainerId> {
        self.containers.keys()
    }

    pub(super) fn is_stop_signal(&self, signal: u8) -> bool {
        signal == SIGKILL || signal == self.template.stop_signal
    }

    /// Takes in the settings of `containers`, which are those that the service has now.
    pub(super) fn describe(&mut self, containers: &[&Container]) {
        let newest = containers.iter().max_by_key(|container| (container.created, &container.id));
        let Some(newest) = newest else { return };
        let replicas: BTreeSet<_> =
            containers.iter().map(|container| container.replica()).collect();
        let has_opted_in = newest.has_opted_in();
        let mut labels = newest.config.labels.clone();
        labels.retain(|key, _| has_opted_in || is_known_label(key));
        self.template = Template {
            has_opted_in,
            labels,
            inherited_labels: newest.inherited_labels.clone(),
            ports: newest.candidate_ports(),
            fixed_ports: newest.fixed_ports(),
            replicas: replicas.len(),
            grace_period: newest.config.grace_period(),
            stop_signal: newest.config.stop_signal(),
            networks: newest.networks().map(str::to_owned).collect(),
        };
        let written_needs = newest.label("wakeline.needs");
        self.depends_on.retain(|name, edge| {
            edge.is_remembered = true;
            let is_listed = |needs: &str| needs.split(',').any(|need| need.trim() == name);
            edge.must_complete || written_needs.is_none_or(is_listed)
        });
        for dependency in newest.dependencies() {
            let edge = Edge { must_complete: dependency.must_complete, is_remembered: false };
            self.depends_on.insert(dependency.service.to_owned(), edge);
        }
    }

    /// Settles what has become of a service that has no container left.
    pub(super) fn settle(&mut self, presence: Presence) {
        self.presence = presence;
        self.removed_at = None;
        self.containers.clear();
        if presence == Presence::Gone {
            self.template = Template::default();
            self.is_adopted = false;
        }
    }
}

impl Stops {
    /// Returns when someone other than Wakeline told the latest run to stop, if anyone did.
    pub(super) fn by_hand(self) -> Option<Time> {
        let started_at = self.started_at.filter(|at| self.released_run != Some(*at))?;
        self.signalled_at.max(self.unconfirmed_at).filter(|at| *at >= started_at)
    }

    pub(super) fn release(&mut self) {
        self.released_run = self.started_at;
    }
}
