//! One workload's definition and instances.

use std::collections::{BTreeMap, HashSet};

use tokio::sync::watch;
use wakeline_model::{Definition, InstanceId, Origin, TargetRef, WorkloadId};
use wakeline_platform::{Notifier, clock};

use super::instance::InstanceRecord;
use crate::client::{Container, ContainerId};

#[derive(Default)]
pub(crate) struct WorkloadEntry {
    /// This is `None` for containers that were found before their workload was defined.
    pub(crate) subscriber: Option<Subscriber>,
    pub(crate) instances: BTreeMap<InstanceId, InstanceRecord>,
    /// The containers that are being removed.
    pub(crate) deleting: HashSet<ContainerId>,
    changed: watch::Sender<()>,
}

/// What the controller gave with its last call to watch the workload.
pub(crate) struct Subscriber {
    pub(crate) definition: Definition,
    pub(crate) notifier: Notifier,
}

impl WorkloadEntry {
    pub(crate) fn definition(&self) -> Option<&Definition> {
        self.subscriber.as_ref().map(|subscriber| &subscriber.definition)
    }

    /// Returns what the workload adopts, if it does.
    pub(crate) fn target(&self) -> Option<&TargetRef> {
        self.definition()?.workload.run.adopt.as_ref()
    }

    pub(crate) fn is_from_labels(&self) -> bool {
        self.definition().is_some_and(|definition| matches!(definition.origin, Origin::Platform(_)))
    }

    /// Returns whether a container belongs to this workload, whose id is `id`. A container that is
    /// recreated without its label no longer does, and must not be touched.
    pub(crate) fn manages(&self, id: &WorkloadId, container: &Container) -> bool {
        match (&container.tag, self.target()) {
            (Some(tag), _) => tag.workload == *id && !self.deleting.contains(&container.id),
            (None, Some(target)) => {
                container.matches(target)
                    && !container.is_auto_removed()
                    && (container.has_opted_in() || !self.is_from_labels())
            }
            (None, None) => false,
        }
    }

    /// Returns whether an instance that has not ended is in the container.
    pub(crate) fn is_using(&self, container: &ContainerId) -> bool {
        self.instances.values().any(|record| record.is_in(container) && !record.has_ended())
    }

    /// Returns whether any instance is or was in the container.
    pub(crate) fn has_used(&self, container: &ContainerId) -> bool {
        self.instances.values().any(|record| record.is_in(container))
    }

    /// Wakes the controller, and each launch that waits for a container.
    pub(crate) fn notify(&self) {
        if let Some(subscriber) = &self.subscriber {
            subscriber.notifier.notify_one();
        }
        self.changed.send_replace(());
    }

    /// Returns a channel that signals each later [`Self::notify`], and closes with the entry.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Ends the runs that are over, and records those that this process did not launch.
    pub(super) fn reconcile(&mut self, containers: &[&Container]) {
        for record in self.instances.values_mut().filter(|record| record.is_up()) {
            record.update(containers.iter().copied().find(|container| record.is_in(&container.id)));
        }
        for container in containers {
            if let Some(id) = self.id_of_unrecorded_run(container) {
                self.instances.insert(id, InstanceRecord::discovered(container));
            }
        }
        self.notify();
    }

    /// Returns the id to give to the container's latest run, if that needs a record.
    fn id_of_unrecorded_run(&self, container: &Container) -> Option<InstanceId> {
        // A container of Wakeline's own is recorded even if it ended while Wakeline was down.
        if let Some(tag) = &container.tag
            && !self.instances.contains_key(&tag.id)
            && !self.has_used(&container.id)
        {
            return Some(tag.id);
        }
        if !container.is_up() || self.is_using(&container.id) {
            return None;
        }
        let newest = self.instances.keys().last().copied().unwrap_or_default();
        Some(newest.successor(clock::now()))
    }
}
