//! The cache as a whole, and the lock around it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use wakeline_model::{Name, Workload, WorkloadId};

use super::children::Children;
use super::jobs::JobEntry;
use super::workloads::{WorkloadEntry, Workloads};
use crate::names::{self, JobKey, Namespaces};

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) connectivity: Connectivity,
    /// Every job that is not a child.
    pub(crate) jobs: BTreeMap<JobKey, JobEntry>,
    pub(crate) children: Children,
    pub(crate) workloads: Workloads,
    /// The jobs whose last read failed, each with the error.
    pub(crate) unreadable: BTreeMap<JobKey, Arc<str>>,
}

/// The result of the last listing.
#[derive(Default, PartialEq, Eq)]
pub(crate) enum Connectivity {
    #[default]
    Unknown,
    Up,
    Down(Arc<str>),
}

impl Cache {
    pub(crate) fn is_connected(&self) -> bool {
        self.connectivity == Connectivity::Up
    }

    /// Returns the key of the job that the workload runs as, whether or not that job exists.
    pub(crate) fn job_key(&self, workload: &Workload, namespaces: &Namespaces) -> JobKey {
        let Some((id, _)) = names::adopted(workload) else {
            let own = self.job_made_from(&workload.id, &namespaces.home);
            return own.unwrap_or_else(|| namespaces.own_job(&workload.id));
        };
        let written = &workload.id.namespace;
        let known = self.jobs.keys().filter(|key| key.id == id);
        let namespace = match namespaces.resolve(written, known.map(|key| &*key.namespace)) {
            Some(namespace) => namespace,
            // A job file that names no namespace goes there too.
            None if *written == Name::default_namespace() => &namespaces.home,
            None if namespaces.contains(written.as_str()) => written.as_str(),
            None => &namespaces.home,
        };
        JobKey { namespace: namespace.to_owned(), id: id.to_owned() }
    }

    pub(crate) fn job_made_from(&self, id: &WorkloadId, home: &str) -> Option<JobKey> {
        let own = self.jobs.iter().find(|(_, entry)| entry.job.owner(home).as_ref() == Some(id));
        own.map(|(key, _)| key.clone())
    }

    pub(crate) fn modify_index(&self, key: &JobKey) -> Option<u64> {
        self.jobs.get(key).map(|entry| entry.job.job_modify_index)
    }

    pub(crate) fn has_live_allocations(&self, key: &JobKey) -> bool {
        let detail = self.jobs.get(key).and_then(|entry| entry.detail.as_ref());
        detail.is_some_and(|detail| {
            detail.allocations.iter().any(|allocation| !allocation.has_ended())
        }) || self.children.of_parent(key).any(|(_, child)| !child.has_ended())
    }
}

/// The cache behind its lock, which is never held across an `await`.
#[derive(Default)]
pub(crate) struct SharedCache {
    cache: Mutex<Cache>,
    changes: watch::Sender<()>,
}

impl SharedCache {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock()
    }

    /// Signals that something has changed on which a document may depend.
    pub(crate) fn mark_changed(&self) {
        self.changes.send_replace(());
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Calls `access` with the lock held, unless the workload is not watched.
    pub(crate) fn with_workload<T>(
        &self,
        id: &WorkloadId,
        access: impl FnOnce(&mut WorkloadEntry) -> T,
    ) -> Option<T> {
        self.lock().workloads.get_mut(id).map(access)
    }

    pub(crate) fn key_of(&self, id: &WorkloadId) -> Option<JobKey> {
        self.with_workload(id, |entry| entry.key.clone())
    }

    pub(crate) fn unwatch(&self, id: &WorkloadId) {
        let mut cache = self.lock();
        if let Some(entry) = cache.workloads.remove(id) {
            cache.children.forget_purged(&entry.key);
        }
        self.mark_changed();
    }
}
