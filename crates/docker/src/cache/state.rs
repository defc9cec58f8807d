//! All that is known of the daemon's containers, and which workload each belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_model::{DocumentId, InstanceId, Time, WorkloadId};
use wakeline_platform::clock;

use super::entry::WorkloadEntry;
use super::instance::InstanceRecord;
use super::projects::{Projects, service_key};
use crate::client::{Container, ContainerId, Status};

/// The number of a request, in the order of sending. It keeps a slow response from undoing a newer
/// one.
pub(crate) type Seq = u64;

#[derive(Default)]
pub(crate) struct Cache {
    containers: HashMap<ContainerId, CachedContainer>,
    last_seq: Seq,
    pub(crate) workloads: HashMap<WorkloadId, WorkloadEntry>,
    pub(crate) connectivity: Connectivity,
    pub(crate) projects: Projects,
    /// The mount that this process has `/etc/hostname` from. In a container, it names the
    /// container's id.
    hostname_mount: Option<String>,
    /// Whether a container's own address must never be used.
    pub(crate) published_only: bool,
}

#[derive(Default)]
struct CachedContainer {
    seq: Seq,
    /// This is `None` for a container that is gone. The tombstone stays until the next listing.
    container: Option<Container>,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum Connectivity {
    #[default]
    Untried,
    Up,
    Down(Arc<str>),
    /// The daemon responds, and cannot be used.
    Refused(Arc<str>),
}

impl Cache {
    /// Returns an empty cache. `mountinfo` is the text of this process's `/proc/self/mountinfo`.
    pub(crate) fn new(mountinfo: &str, published_only: bool, projects: Projects) -> Self {
        let hostname_mount = mountinfo.lines().find(|line| line.contains(" /etc/hostname "));
        Self {
            hostname_mount: hostname_mount.map(str::to_owned),
            published_only,
            projects,
            ..Self::default()
        }
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.values().filter_map(|cached| cached.container.as_ref())
    }

    pub(crate) fn container(&self, id: &str) -> Option<&Container> {
        self.containers.get(id)?.container.as_ref()
    }

    pub(crate) fn containers_of(&self, id: &WorkloadId) -> impl Iterator<Item = &Container> {
        let entry = self.workloads.get(id);
        self.containers().filter(move |container| {
            entry.is_some_and(|entry| entry.manages(id, container)) && !self.is_wakeline(container)
        })
    }

    /// Returns whether this process runs in the container.
    pub(crate) fn is_wakeline(&self, container: &Container) -> bool {
        self.hostname_mount.as_ref().is_some_and(|mount| mount.contains(&*container.id))
    }

    /// Returns the container that this process runs in, if that has a network of its own.
    pub(crate) fn wakeline_container(&self) -> Option<&Container> {
        self.hostname_mount.as_ref()?;
        self.containers()
            .find(|container| self.is_wakeline(container))
            .filter(|container| !container.is_on_host_network())
    }

    pub(crate) fn instance(
        &self,
        workload: &WorkloadId,
        id: InstanceId,
    ) -> Option<&InstanceRecord> {
        self.workloads.get(workload)?.instances.get(&id)
    }

    pub(crate) fn instance_mut(
        &mut self,
        workload: &WorkloadId,
        id: InstanceId,
    ) -> Option<&mut InstanceRecord> {
        self.workloads.get_mut(workload)?.instances.get_mut(&id)
    }

    /// Changes an instance, and notifies its workload.
    pub(crate) fn update_instance(
        &mut self,
        workload: &WorkloadId,
        id: InstanceId,
        change: impl FnOnce(&mut InstanceRecord),
    ) {
        let Some(entry) = self.workloads.get_mut(workload) else { return };
        if let Some(record) = entry.instances.get_mut(&id) {
            change(record);
        }
        entry.notify();
    }

    /// Returns the container of an instance that is up, if the container has this status.
    pub(crate) fn container_with_status(
        &self,
        workload: &WorkloadId,
        id: InstanceId,
        status: Status,
    ) -> Option<ContainerId> {
        let record = self.instance(workload, id).filter(|record| record.is_up())?;
        let container = record.container.clone()?;
        if self.container(&container)?.state.status == status { Some(container) } else { None }
    }

    pub(crate) fn next_seq(&mut self) -> Seq {
        self.last_seq += 1;
        self.last_seq
    }

    /// Stores the response to the request `seq`, unless that to a later one is stored already.
    pub(crate) fn upsert(&mut self, id: &ContainerId, seq: Seq, container: Option<Container>) {
        let cached = self.containers.entry(id.clone()).or_default();
        if cached.seq > seq {
            return;
        }
        cached.seq = seq;
        let old = std::mem::replace(&mut cached.container, container);
        self.update_service(id);
        let new = &self.containers[id].container;
        if let Some(tag) = new.as_ref().and_then(|container| container.tag.as_ref()) {
            self.workloads.entry(tag.workload.clone()).or_default();
        }
        let mut affected = Vec::new();
        for (workload, entry) in &self.workloads {
            if old.iter().chain(new).any(|container| entry.manages(workload, container)) {
                affected.push(workload.clone());
            }
        }
        let origin = old.iter().chain(new).find_map(Container::compose_origin);
        if let Some((project, _)) = origin {
            self.notify_project(&DocumentId::ComposeProject(project.into()));
        }
        for workload in &affected {
            self.reconcile(workload);
        }
    }

    /// Brings the service of a container up to date with the container's cached state.
    fn update_service(&mut self, id: &ContainerId) {
        let is_connected = self.is_connected();
        let Self { containers, projects, .. } = self;
        let lookup = |id: &ContainerId| containers.get(id)?.container.as_ref();
        let key_before = projects.key_of(id).cloned();
        match lookup(id) {
            Some(container) => projects.observe(container),
            None if is_connected => projects.record_removal(id, clock::wall()),
            None => projects.record_absence(id),
        }
        if let Some(key) = projects.key_of(id).cloned().or(key_before) {
            projects.describe(&key, lookup);
        }
    }

    /// Notifies the workloads of a project, since any of its containers may use or block them.
    fn notify_project(&self, project: &DocumentId) {
        for entry in self.workloads.values() {
            if entry.target().and_then(service_key).is_some_and(|(own, _)| own == *project) {
                entry.notify();
            }
        }
    }

    /// Notes that a container has been removed. No response that is on its way can undo this.
    pub(crate) fn record_removal(&mut self, id: &ContainerId) {
        let seq = self.next_seq();
        self.upsert(id, seq, None);
    }

    pub(crate) fn record_prune(&mut self) {
        self.settle_removals(Projects::record_prune);
    }

    pub(crate) fn record_network_removal(&mut self, network: &str) {
        self.settle_removals(|projects| projects.record_network_removal(network));
    }

    pub(crate) fn expire_removals(&mut self, now: Time) {
        self.settle_removals(|projects| projects.expire(now));
    }

    fn settle_removals(&mut self, settle: impl FnOnce(&mut Projects)) {
        if self.projects.has_undecided() {
            settle(&mut self.projects);
            self.workloads
                .values()
                .filter(|entry| entry.is_from_labels())
                .for_each(WorkloadEntry::notify);
        }
    }

    /// Forgets the containers that were gone before the request `seq` was sent.
    pub(crate) fn drop_tombstones(&mut self, seq: Seq) {
        self.containers.retain(|_, cached| cached.container.is_some() || cached.seq > seq);
    }

    /// Brings a workload's instances in line with its containers.
    pub(crate) fn reconcile(&mut self, workload: &WorkloadId) {
        let ids: Vec<_> =
            self.containers_of(workload).map(|container| container.id.clone()).collect();
        let containers: Vec<_> =
            ids.iter().filter_map(|id| self.containers.get(id)?.container.as_ref()).collect();
        self.projects.adopt(&containers);
        if let Some(entry) = self.workloads.get_mut(workload) {
            entry.reconcile(&containers);
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connectivity == Connectivity::Up
    }

    /// Returns whether the connectivity has changed. If it has, every workload is notified.
    pub(crate) fn set_connectivity(&mut self, connectivity: Connectivity) -> bool {
        if self.connectivity == connectivity {
            return false;
        }
        self.connectivity = connectivity;
        self.projects.drop_unconfirmed_signals();
        for entry in self.workloads.values() {
            entry.notify();
        }
        true
    }

    /// Notes that a container was sent a signal at `at`, by the daemon's clock.
    pub(crate) fn record_signal(&mut self, container: &ContainerId, signal: u8, at: Time) {
        if !self.projects.record_signal(container, signal, at) {
            return;
        }
        for record in self.workloads.values_mut().flat_map(|entry| entry.instances.values_mut()) {
            let is_this_run = record.is_in(container) && record.started_at <= Some(at);
            record.is_signalled |= is_this_run && record.is_up();
        }
    }
}
