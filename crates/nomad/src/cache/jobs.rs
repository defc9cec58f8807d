//! What is cached for one job that is not a child.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use wakeline_model::{TemplateHash, Time};

use crate::objects::allocation::Allocation;
use crate::objects::job::Job;
use crate::objects::progress::{Deployment, Scheduling};
use crate::objects::scale_events::ScaleEvents;

pub(crate) struct JobEntry {
    pub(crate) job: Arc<Job>,
    /// The job as `manifest` reads it, if the job has opted in.
    pub(crate) description: Option<Value>,
    /// This is read only for a service that is watched, has opted in, or is Wakeline's own.
    pub(crate) detail: Option<Arc<JobDetail>>,
    pub(crate) local: LocalState,
}

/// The allocations of a service, and the state of its deployment.
#[derive(Default)]
pub(crate) struct JobDetail {
    /// All allocations that have not ended and the last few that have, oldest first.
    pub(crate) allocations: Vec<Allocation>,
    pub(crate) deployment: Option<Deployment>,
    pub(crate) scheduling: Scheduling,
    pub(crate) scale_events: ScaleEvents,
    pub(crate) failed_rollout: Option<FailedRollout>,
    /// The index in Nomad's log up to which this is complete.
    pub(crate) index: u64,
}

/// A version that the job's owner deployed, and that has failed.
#[derive(Clone)]
pub(crate) struct FailedRollout {
    pub(crate) version: u64,
    pub(crate) template: TemplateHash,
    pub(crate) reason: Arc<str>,
}

/// What Wakeline knows of a job that reading it again would not show.
#[derive(Default)]
pub(crate) struct LocalState {
    /// The time at which the token was found unable to register the job.
    pub(crate) denied_at: Option<Time>,
    /// The reason why the last write failed.
    pub(crate) write_error: Option<Arc<str>>,
    /// For each group, when someone else last changed its count, and a message that says who.
    pub(crate) foreign_writes: BTreeMap<String, (Time, Arc<str>)>,
}
