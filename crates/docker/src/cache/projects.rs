//! Every project on the daemon, and how each follows its containers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use wakeline_model::{DocumentId, TargetRef, Time};

use super::project::Project;
use super::service::{Presence, Service, Stops};
use crate::client::{Container, ContainerId};

/// Docker reports a prune only after its last removal. So a removal is taken for deliberate once
/// no other has followed for this long.
const PRUNE_GAP: Duration = Duration::from_secs(10);
/// The longest that removals of other containers put off that verdict.
const MAX_PRUNE: Duration = Duration::from_mins(2);

pub(crate) type ServiceKey = (DocumentId, String);

#[derive(Default)]
pub(crate) struct Projects {
    all: BTreeMap<DocumentId, Project>,
    by_container: HashMap<ContainerId, ServiceKey>,
    /// The services that have a `removed_at`.
    undecided: BTreeSet<ServiceKey>,
    last_removal: Time,
    /// Whether the daemon does not report a prune, as Podman does not.
    pub(crate) hides_prunes: bool,
    /// The projects whose stored form is out of date.
    unsaved: BTreeSet<DocumentId>,
}

/// Returns the service that a workload adopts, unless it names a container of a Compose project.
pub(crate) fn service_key(target: &TargetRef) -> Option<ServiceKey> {
    match target.as_str().split_once('/')? {
        ("container", name) => Some((DocumentId::Container(name.into()), name.into())),
        (_, path) => {
            let (project, service) = path.split_once('/')?;
            Some((DocumentId::ComposeProject(project.into()), service.into()))
        }
    }
}

impl Projects {
    pub(crate) fn from_stored(all: BTreeMap<DocumentId, Project>) -> Self {
        let mut by_container = HashMap::new();
        for (id, project) in &all {
            for (name, service) in &project.services {
                let key = || (id.clone(), name.clone());
                by_container
                    .extend(service.containers.keys().map(|container| (container.clone(), key())));
            }
        }
        Self { all, by_container, ..Self::default() }
    }

    /// Returns each project that has changed since the last call. `None` is one to be deleted.
    pub(crate) fn take_unsaved(&mut self) -> Vec<(DocumentId, Option<Project>)> {
        let stored_form = |id: DocumentId| {
            let project = self.all.get(&id).filter(|project| project.is_managed()).cloned();
            (id, project)
        };
        std::mem::take(&mut self.unsaved).into_iter().map(stored_form).collect()
    }

    pub(crate) fn mark_unsaved(&mut self, ids: impl IntoIterator<Item = DocumentId>) {
        self.unsaved.extend(ids);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&DocumentId, &Project)> {
        self.all.iter()
    }

    pub(crate) fn project(&self, id: &DocumentId) -> Option<&Project> {
        self.all.get(id)
    }

    pub(crate) fn service(&self, (project, name): &ServiceKey) -> Option<&Service> {
        self.all.get(project)?.services.get(name)
    }

    pub(crate) fn container_ids(&self) -> impl Iterator<Item = &ContainerId> {
        self.by_container.keys()
    }

    pub(super) fn key_of(&self, container: &ContainerId) -> Option<&ServiceKey> {
        self.by_container.get(container)
    }

    /// Returns when someone other than Wakeline told the container's latest run to stop.
    pub(crate) fn stopped_by_hand(&self, container: &ContainerId) -> Option<Time> {
        self.service(self.key_of(container)?)?.containers.get(container)?.by_hand()
    }

    /// Takes in the present state of a container.
    pub(super) fn observe(&mut self, container: &Container) {
        let Some((project, name)) = container.service() else { return };
        let key = (project, name.to_owned());
        let is_renamed = self.key_of(&container.id).is_some_and(|old| *old != key);
        if is_renamed && let Some(old) = self.remove_unless_last(&container.id) {
            self.settle(&old, Presence::Gone);
        }
        if self.undecided.contains(&key) {
            self.settle(&key, Presence::Present);
        }
        self.all.entry(key.0.clone()).or_default().services.entry(key.1.clone()).or_default();
        self.by_container.insert(container.id.clone(), key.clone());
        self.edit(&key, |service| {
            service.presence = Presence::Present;
            let stops = service.containers.entry(container.id.clone()).or_default();
            let started_at = container.state.started_at;
            let is_new_run = std::mem::replace(&mut stops.started_at, started_at) != started_at;
            if container.was_told_to_stop {
                stops.signalled_at = container.state.finished_at.max(started_at);
            }
            // Starting any of its containers ends the pause of a service.
            if is_new_run && container.is_up() {
                let siblings = service.containers.values_mut();
                let paused = siblings
                    .filter(|other| other.by_hand().is_some_and(|at| Some(at) < started_at));
                paused.for_each(Stops::release);
            }
        });
    }

    /// Takes in the settings of a service, from those of its containers that `lookup` finds.
    pub(super) fn describe<'c>(
        &mut self,
        key: &ServiceKey,
        lookup: impl Fn(&ContainerId) -> Option<&'c Container>,
    ) {
        let mut has_new_edges = false;
        self.edit(key, |service| {
            let before = service.depends_on.clone();
            service.describe(&Vec::from_iter(service.containers.keys().filter_map(lookup)));
            has_new_edges = service.depends_on != before;
        });
        if let Some(project) = self.all.get_mut(&key.0).filter(|_| has_new_edges) {
            project.break_cycles();
        }
    }

    /// Notes that a workload starts and stops these containers of one service. Whoever stopped one
    /// before that, such as an earlier release, has paused nothing.
    pub(super) fn adopt(&mut self, containers: &[&Container]) {
        let Some(key) = containers.iter().find_map(|container| self.key_of(&container.id)).cloned()
        else {
            return;
        };
        if self.service(&key).is_some_and(|service| !service.is_adopted) {
            self.edit(&key, |service| service.is_adopted = true);
            for stopped in containers.iter().filter(|container| !container.is_up()) {
                self.release(&stopped.id);
            }
        }
    }

    /// Notes that no workload starts and stops the container any more.
    pub(crate) fn let_go(&mut self, container: &ContainerId) {
        if let Some(key) = self.key_of(container).cloned() {
            self.edit(&key, |service| service.is_adopted = false);
        }
    }

    /// Notes a signal, and returns whether it is one that stops the container.
    pub(super) fn record_signal(&mut self, container: &ContainerId, signal: u8, at: Time) -> bool {
        let service = self.key_of(container).and_then(|key| self.service(key));
        let is_stop = service.is_some_and(|service| service.is_stop_signal(signal));
        if is_stop {
            self.edit_stops(container, |stops| stops.unconfirmed_at = Some(at));
        }
        is_stop
    }

    /// Notes that the daemon has served a request since the container's last signal. One that shuts
    /// down signals its containers too, but serves no new request by then.
    pub(crate) fn confirm_signal(&mut self, container: &ContainerId) {
        self.edit_stops(container, |stops| {
            stops.signalled_at = stops.signalled_at.max(stops.unconfirmed_at.take());
        });
    }

    pub(super) fn drop_unconfirmed_signals(&mut self) {
        let services = self.all.values_mut().flat_map(|project| project.services.values_mut());
        for stops in services.flat_map(|service| service.containers.values_mut()) {
            stops.unconfirmed_at = None;
        }
    }

    /// Makes the end of the container's latest run no pause.
    pub(crate) fn release(&mut self, container: &ContainerId) {
        self.edit_stops(container, Stops::release);
    }

    /// Forgets that anyone has told the container to stop, since it runs on.
    pub(crate) fn forget_stops(&mut self, container: &ContainerId) {
        self.edit_stops(container, |stops| {
            *stops = Stops { started_at: stops.started_at, ..Stops::default() }
        });
    }

    /// Notes that a container was removed at this time.
    pub(crate) fn record_removal(&mut self, container: &ContainerId, at: Time) {
        self.last_removal = at;
        let was_just_stopped =
            self.stopped_by_hand(container).is_some_and(|stopped| at.since(stopped) < PRUNE_GAP);
        let Some(key) = self.remove_unless_last(container) else { return };
        let is_managed = self.project(&key.0).is_some_and(Project::is_managed);
        // Where no event will tell, a stop just before is the only sign that it was meant to go.
        if (self.hides_prunes && was_just_stopped) || !is_managed {
            self.settle(&key, Presence::Gone);
        } else if self.undecided.insert(key.clone()) {
            self.edit(&key, |service| service.removed_at = Some(at));
        }
    }

    /// Notes that a container has gone while no events were seen.
    pub(super) fn record_absence(&mut self, container: &ContainerId) {
        let Some(key) = self.remove_unless_last(container) else { return };
        if !self.undecided.contains(&key) {
            self.settle(&key, Presence::Pruned);
        }
    }

    pub(super) fn record_prune(&mut self) {
        self.decide(Presence::Pruned, |_| true);
    }

    /// `compose down` removes a project's networks after its containers. So does a prune, but that
    /// has been reported by then.
    pub(super) fn record_network_removal(&mut self, network: &str) {
        self.decide(Presence::Gone, |service| {
            service.presence == Presence::Present && service.template.networks.contains(network)
        });
    }

    /// Notes that a network was removed at `at`. The pruned services that were on it go,
    /// unless a prune of networks turns out to have done that.
    pub(crate) fn reconsider_pruned(&mut self, network: &str, at: Time) {
        let mut keys = Vec::new();
        for (id, project) in &self.all {
            let on_network = project.services.iter().filter(|(_, service)| {
                service.presence == Presence::Pruned && service.template.networks.contains(network)
            });
            keys.extend(on_network.map(|(name, _)| (id.clone(), name.clone())));
        }
        for key in keys {
            if self.hides_prunes {
                self.settle(&key, Presence::Gone);
            } else {
                self.last_removal = at;
                self.edit(&key, |service| service.removed_at = Some(at));
                self.undecided.insert(key);
            }
        }
    }

    pub(crate) fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Settles the removals that no prune has explained by `now`. Where prunes are not reported,
    /// any of them may have been one.
    pub(super) fn expire(&mut self, now: Time) {
        let verdict = if self.hides_prunes { Presence::Pruned } else { Presence::Gone };
        let is_quiet = now.since(self.last_removal) >= PRUNE_GAP;
        self.decide(verdict, |service| {
            is_quiet || service.removed_at.is_some_and(|at| now.since(at) >= MAX_PRUNE)
        });
    }

    /// Gives up a service that was pruned.
    pub(crate) fn discard(&mut self, key: &ServiceKey) {
        if self.service(key).is_some_and(|service| service.presence == Presence::Pruned) {
            self.edit(key, |service| service.settle(Presence::Gone));
            self.forget_if_empty(&key.0, false);
        }
    }

    fn decide(&mut self, verdict: Presence, is_chosen: impl Fn(&Service) -> bool) {
        let chosen = self.undecided.iter().filter(|key| self.service(key).is_some_and(&is_chosen));
        for key in chosen.cloned().collect::<Vec<_>>() {
            self.settle(&key, verdict);
        }
    }

    /// Forgets a container that has siblings. For the last one, it returns the service instead.
    fn remove_unless_last(&mut self, container: &ContainerId) -> Option<ServiceKey> {
        let key = self.key_of(container)?.clone();
        if self.service(&key)?.containers.len() == 1 {
            return Some(key);
        }
        self.by_container.remove(container);
        self.edit(&key, |service| _ = service.containers.remove(container));
        None
    }

    fn settle(&mut self, key: &ServiceKey, presence: Presence) {
        self.undecided.remove(key);
        let mut containers = Vec::new();
        self.edit(key, |service| {
            containers.extend(service.containers.keys().cloned());
            service.settle(presence);
        });
        for container in containers {
            self.by_container.remove(&container);
        }
        self.forget_if_empty(&key.0, presence == Presence::Gone);
    }

    /// Forgets a project that has no container. What was pruned of it stays, unless the rest has
    /// been taken down.
    fn forget_if_empty(&mut self, id: &DocumentId, is_taken_down: bool) {
        let Some(project) = self.all.get(id).filter(|project| !project.has_container()) else {
            return;
        };
        if is_taken_down || !project.has_opted_in() {
            if project.is_managed() {
                self.unsaved.insert(id.clone());
            }
            self.all.remove(id);
        }
    }

    fn edit_stops(&mut self, container: &ContainerId, change: impl FnOnce(&mut Stops)) {
        if let Some(key) = self.key_of(container).cloned() {
            self.edit(&key, |service| _ = service.containers.get_mut(container).map(change));
        }
    }

    /// Every change of a service comes through here, so that none goes unsaved.
    fn edit(&mut self, (id, name): &ServiceKey, change: impl FnOnce(&mut Service)) {
        let Some(project) = self.all.get_mut(id) else { return };
        let was_managed = project.is_managed();
        let Some(service) = project.services.get_mut(name) else { return };
        let before = service.clone();
        change(service);
        if *service != before && (was_managed || project.is_managed()) {
            self.unsaved.insert(id.clone());
        }
    }
}
