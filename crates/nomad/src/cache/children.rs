//! The jobs that Wakeline has dispatched.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_model::Termination;
use wakeline_platform::LogLine;

use crate::names::{ChildName, JobKey};
use crate::objects::allocation::Allocation;
use crate::objects::job::Job;
use crate::objects::ports::Endpoint;
use crate::objects::progress::Scheduling;

/// One dispatched child of a parameterized job, which is one instance of a workload.
pub(crate) struct Child {
    pub(crate) name: ChildName,
    pub(crate) job: Job,
    /// The newest allocation.
    pub(crate) allocation: Option<Allocation>,
    pub(crate) scheduling: Scheduling,
    pub(crate) termination: Option<Termination>,
    /// The end of its log. This is set when the child is purged, after which only the cache has it.
    pub(crate) last_lines: Option<Arc<[LogLine]>>,
}

impl Child {
    /// Returns the name of the main task.
    pub(crate) fn task(&self) -> &str {
        let task = self.job.group(None).and_then(|group| Endpoint::of(group, None).task);
        task.map_or("", |task| &task.name)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.termination.is_some()
    }

    pub(crate) fn is_purged(&self) -> bool {
        self.last_lines.is_some()
    }
}

/// The children of all jobs. They are ordered by key, so those of one parent are adjacent.
#[derive(Default)]
pub(crate) struct Children(BTreeMap<JobKey, Child>);

impl Children {
    pub(crate) fn get(&self, key: &JobKey) -> Option<&Child> {
        self.0.get(key)
    }

    pub(crate) fn insert(&mut self, key: JobKey, child: Child) {
        self.0.insert(key, child);
    }

    pub(crate) fn remove(&mut self, key: &JobKey) {
        self.0.remove(key);
    }

    pub(crate) fn of_parent(&self, parent: &JobKey) -> impl Iterator<Item = (&JobKey, &Child)> {
        let prefix = parent.child_prefix();
        self.0.range(prefix.clone()..).take_while(move |(key, _)| {
            key.namespace == prefix.namespace && key.id.starts_with(&prefix.id)
        })
    }

    /// Returns the keys of the children that Nomad still has.
    pub(crate) fn unpurged(&self) -> impl Iterator<Item = &JobKey> {
        self.0.iter().filter(|(_, child)| !child.is_purged()).map(|(key, _)| key)
    }

    pub(crate) fn mark_purged(&mut self, key: &JobKey, last_lines: Vec<LogLine>) {
        if let Some(child) = self.0.get_mut(key) {
            child.last_lines = Some(last_lines.into());
        }
    }

    pub(super) fn forget_purged(&mut self, parent: &JobKey) {
        self.0.retain(|_, child| child.name.parent != *parent || !child.is_purged());
    }
}
