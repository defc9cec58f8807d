//! Nomad's jobs as they were last read, and the workloads that are watched.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use wakeline_model::{
    Definition, Instance, InstanceId, TemplateHash, Termination, Time, Workload, WorkloadId,
};
use wakeline_platform::{LogLine, Notifier};

use crate::allocation::Allocation;
use crate::deploy::Written;
use crate::job::{Group, Job};
use crate::names::{self, ChildName, JobKey, Namespaces};
use crate::progress::{Deployment, Scheduling};
use crate::scale_events::ScaleEvents;
use crate::usage::Meter;

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) link: Connectivity,
    /// All but launches.
    pub(crate) jobs: BTreeMap<JobKey, Entry>,
    pub(crate) children: BTreeMap<JobKey, Child>,
    pub(crate) watches: BTreeMap<WorkloadId, WorkloadEntry>,
    /// Those that could not be read, and why.
    pub(crate) unreadable: BTreeMap<JobKey, Arc<str>>,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum Connectivity {
    #[default]
    Unheard,
    Up,
    Down(Arc<str>),
}

pub(crate) struct Entry {
    pub(crate) job: Arc<Job>,
    /// For `manifest`, if it has opted in.
    pub(crate) description: Option<Value>,
    /// Only of a job that is followed.
    pub(crate) detail: Option<Arc<Detail>>,
    pub(crate) notes: LocalState,
}

#[derive(Default)]
pub(crate) struct Detail {
    /// Oldest first: all that have not ended, and the last few that have.
    pub(crate) allocations: Vec<Allocation>,
    pub(crate) deployment: Option<Deployment>,
    pub(crate) scheduling: Scheduling,
    pub(crate) authorship: ScaleEvents,
    pub(crate) failed_rollout: Option<FailedRollout>,
    /// Of Nomad's log, up to which this is complete.
    pub(crate) index: u64,
}

/// The owner's.
#[derive(Clone)]
pub(crate) struct FailedRollout {
    pub(crate) version: u64,
    pub(crate) spec: TemplateHash,
    pub(crate) why: Arc<str>,
}

/// What reading the job again would not tell.
#[derive(Default)]
pub(crate) struct LocalState {
    /// When the token was found unable to register it.
    pub(crate) denied: Option<Time>,
    /// Why the last write failed.
    pub(crate) failure: Option<Arc<str>>,
    /// By group, someone else's last change of count, and when it was seen.
    pub(crate) foreign_writes: BTreeMap<String, (Time, Arc<str>)>,
}

pub(crate) struct Child {
    pub(crate) name: ChildName,
    pub(crate) job: Job,
    /// The newest.
    pub(crate) allocation: Option<Allocation>,
    pub(crate) scheduling: Scheduling,
    /// Once it is purged, this and its last lines are all that is left.
    pub(crate) ending: Option<Termination>,
    pub(crate) last_lines: Option<Arc<[LogLine]>>,
}

pub(crate) struct WorkloadEntry {
    pub(crate) definition: Definition,
    pub(crate) notifier: Notifier,
    pub(crate) key: JobKey,
    /// By allocation, the run that was last seen.
    pub(crate) lives: BTreeMap<String, Instance>,
    /// Runs that a restart of the task has ended. `core` discards all but a few.
    pub(crate) past: VecDeque<Instance>,
    pub(crate) discarded: BTreeSet<InstanceId>,
    pub(crate) meters: BTreeMap<InstanceId, Meter>,
    pub(crate) written: Written,
    /// It is deleted, and its group has yet to be woken.
    pub(crate) is_releasing: bool,
}

impl WorkloadEntry {
    pub(crate) fn new(definition: Definition, notifier: Notifier, key: JobKey) -> Self {
        let (lives, past, discarded, meters, written, is_releasing) = Default::default();
        Self { definition, notifier, key, lives, past, discarded, meters, written, is_releasing }
    }

    pub(crate) fn workload(&self) -> &Workload {
        &self.definition.workload
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.workload().run.adopt.is_some()
    }

    pub(crate) fn group<'j>(&self, job: &'j Job) -> Option<&'j Group> {
        group_of(self.workload(), job)
    }
}

pub(crate) fn group_of<'j>(workload: &Workload, job: &'j Job) -> Option<&'j Group> {
    job.group(names::adopted(workload).and_then(|(_, group)| group))
}

impl Cache {
    pub(crate) fn locate(&self, workload: &Workload, namespaces: &Namespaces) -> JobKey {
        let Some((id, _)) = names::adopted(workload) else {
            let own = self.job_made_from(&workload.id, &namespaces.home);
            return own.unwrap_or_else(|| namespaces.own_job(&workload.id));
        };
        let written = &workload.id.namespace;
        let known = self.jobs.keys().filter(|key| key.id == id);
        let namespace = match namespaces.of(written, known.map(|key| &*key.namespace)) {
            Some(namespace) => namespace,
            // As for a job file that names none.
            None if *written == wakeline_model::Name::default_namespace() => &namespaces.home,
            None if namespaces.has(written.as_str()) => written.as_str(),
            None => &namespaces.home,
        };
        JobKey { namespace: namespace.to_owned(), id: id.to_owned() }
    }

    pub(crate) fn job_made_from(&self, id: &WorkloadId, home: &str) -> Option<JobKey> {
        let own = self.jobs.iter().find(|(_, entry)| entry.job.owner(home).as_ref() == Some(id));
        own.map(|(key, _)| key.clone())
    }

    pub(crate) fn watchers(&self, key: &JobKey) -> impl Iterator<Item = &WorkloadEntry> {
        self.watches.values().filter(move |watch| watch.key == *key)
    }

    /// Those that adopt `group` of the job.
    pub(crate) fn adopters<'w>(
        &'w self,
        key: &'w JobKey,
        job: &'w Job,
        group: &'w Group,
    ) -> impl Iterator<Item = &'w WorkloadEntry> {
        self.watchers(key).filter(move |entry| {
            entry.is_adopted()
                && !entry.is_releasing
                && entry.group(job).is_some_and(|adopted| adopted.name == group.name)
        })
    }

    pub(crate) fn children_of(&self, parent: &JobKey) -> impl Iterator<Item = (&JobKey, &Child)> {
        let first = parent.first_child();
        let all = self.children.range(first.clone()..);
        all.take_while(move |(key, _)| {
            key.namespace == first.namespace && key.id.starts_with(&first.id)
        })
    }

    pub(crate) fn has_live_allocations(&self, key: &JobKey) -> bool {
        let detail = self.jobs.get(key).and_then(|entry| entry.detail.as_ref());
        detail.is_some_and(|detail| {
            detail.allocations.iter().any(|allocation| !allocation.has_ended())
        }) || self.children_of(key).any(|(_, child)| child.ending.is_none())
    }

    pub(crate) fn notify(&self, key: &JobKey) {
        self.watchers(key).for_each(|watch| watch.notifier.notify_one());
    }
}
