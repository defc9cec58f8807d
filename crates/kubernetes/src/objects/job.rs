//! A Job, and the state that its conditions and its pods put it in.

use serde::Deserialize;
use serde::de::IgnoredAny;
use wakeline_model::{Exit, Ident, InstanceId, RevisionNumber, Time};

use super::meta::{Condition, Object, describe_reason};
use super::names::{self, WorkloadRef};
use super::pod::Pod;
use crate::client::{Key, Kind};

pub(crate) const TEMPLATE: &str = "wakeline/template";
pub(crate) const GENERATION: &str = "scaledjob.keda.sh/generation";

pub(crate) struct Job {
    pub(crate) key: Key,
    pub(crate) owner: Key,
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) made_for: Option<WorkloadRef>,
    pub(crate) created: Time,
    pub(crate) is_deleted: bool,
    /// The digest of the template that Wakeline made it from.
    pub(crate) template_digest: Option<String>,
    /// The generation of its ScaledJob when it was made.
    pub(crate) generation: Option<u64>,
    final_condition: Option<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
}

pub(crate) enum JobState {
    /// It has a pod that runs or may yet, or none so far, or Kubernetes is to try it again.
    Usable,
    /// Kubernetes has not ended it, and it has no pod that is of any use.
    Failed(Exit),
    /// Kubernetes has ended it.
    Finished(Time, Exit),
}

impl Job {
    /// Returns `None` for a Job that belongs to no workload.
    pub(crate) fn new(
        Object { metadata: meta, status, .. }: Object<IgnoredAny, Status>,
    ) -> Option<Self> {
        let derived_id =
            InstanceId::born(meta.created(), wakeline_platform::digest(&meta.uid) as u32 >> 1);
        let is_final = |condition: &Condition| {
            condition.status == "True" && ["Complete", "Failed"].contains(&&*condition.r#type)
        };
        Some(Self {
            key: meta.key(Kind::Job),
            owner: names::job_owner(&meta)?,
            id: meta.label(names::INSTANCE).and_then(InstanceId::from_hex).unwrap_or(derived_id),
            revision: RevisionNumber(
                meta.label(names::REVISION).and_then(|text| text.parse().ok()).unwrap_or(0),
            ),
            trigger: meta.annotation(names::TRIGGER).and_then(|text| text.parse().ok()),
            made_for: WorkloadRef::from_labels(&meta),
            created: meta.created(),
            is_deleted: meta.deletion_timestamp.is_some(),
            template_digest: meta.annotation(TEMPLATE).map(Into::into),
            generation: meta.annotation(GENERATION).and_then(|text| text.parse().ok()),
            final_condition: status.conditions.into_iter().find(is_final),
        })
    }

    /// Returns its state, given its pods, oldest first. With `may_retry`, a Job that has run is
    /// left to its `backoffLimit` and `podFailurePolicy`, since it may hold work that no other Job
    /// will get.
    pub(crate) fn state(&self, pods: &[&Pod], may_retry: bool, now: Time) -> JobState {
        let failure_of = |pod: &&Pod| {
            pod.failure().or_else(|| Some(Exit::NotLaunched(pod.fatal_reason(now)?.into())))
        };
        match &self.final_condition {
            Some(Condition { r#type, reason, message, since, .. }) => {
                let failure = || {
                    pods.iter()
                        .rev()
                        .find_map(failure_of)
                        .unwrap_or_else(|| Exit::Evicted(describe_reason(reason, message).into()))
                };
                let exit = if r#type == "Complete" { Exit::Code(0) } else { failure() };
                JobState::Finished(since.map(Time::from).unwrap_or_default(), exit)
            }
            None if may_retry && is_left_to_kubernetes(pods) => JobState::Usable,
            None => {
                let failures: Option<Vec<_>> = pods.iter().map(failure_of).collect();
                failures
                    .and_then(|mut failures| failures.pop())
                    .map_or(JobState::Usable, JobState::Failed)
            }
        }
    }
}

/// Returns whether Kubernetes will retry or finish the Job by itself.
///
/// Kubernetes replaces a pod only once it has ended. One that is stuck before its start, or that
/// its provider or its node has given up, would hold the Job up for ever.
fn is_left_to_kubernetes(pods: &[&Pod]) -> bool {
    let can_progress =
        |pod: &&Pod| pod.has_ended() || (pod.has_started() && pod.failure().is_none());
    pods.iter().any(|pod| pod.has_started()) && pods.last().is_some_and(can_progress)
}
