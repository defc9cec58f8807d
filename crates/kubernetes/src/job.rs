//! A Job, and how it stands by its pods.

use serde::Deserialize;
use serde::de::IgnoredAny;
use wakeline_model::{Exit, Ident, InstanceId, RevisionNumber, Time};

use crate::key::{Key, Kind};
use crate::names::{self, Ownership};
use crate::object::{Condition, Object, explain};
use crate::pod::Pod;

pub(crate) const TEMPLATE: &str = "wakeline/template";
pub(crate) const GENERATION: &str = "scaledjob.keda.sh/generation";

pub(crate) struct Job {
    pub(crate) key: Key,
    pub(crate) family: Key,
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) ownership: Option<Ownership>,
    pub(crate) created: Time,
    pub(crate) is_deleted: bool,
    /// The digest of the template that Wakeline made it from.
    pub(crate) template: Option<String>,
    /// Of its ScaledJob.
    pub(crate) generation: Option<u64>,
    outcome: Option<Condition>,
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
    Spoiled(Exit),
    Finished(Time, Exit),
}

impl Job {
    /// `None` for one that belongs to no workload.
    pub(crate) fn new(
        Object { metadata: meta, status, .. }: Object<IgnoredAny, Status>,
    ) -> Option<Self> {
        let born =
            InstanceId::born(meta.created(), wakeline_platform::digest(&meta.uid) as u32 >> 1);
        let is_final = |condition: &Condition| {
            condition.status == "True" && ["Complete", "Failed"].contains(&&*condition.r#type)
        };
        Some(Self {
            key: meta.key(Kind::Job),
            family: names::job_family(&meta)?,
            id: meta.label(names::INSTANCE).and_then(InstanceId::from_hex).unwrap_or(born),
            revision: RevisionNumber(
                meta.label(names::REVISION).and_then(|text| text.parse().ok()).unwrap_or(0),
            ),
            trigger: meta.annotation(names::TRIGGER).and_then(|text| text.parse().ok()),
            ownership: Ownership::of(&meta),
            created: meta.created(),
            is_deleted: meta.deletion_timestamp.is_some(),
            template: meta.annotation(TEMPLATE).map(Into::into),
            generation: meta.annotation(GENERATION).and_then(|text| text.parse().ok()),
            outcome: status.conditions.into_iter().find(is_final),
        })
    }

    /// `pods` are its own, oldest first. With `may_retry`, a Job that has run is left to its own
    /// `backoffLimit` and `podFailurePolicy`, since it may hold work that no other Job will get.
    pub(crate) fn standing(&self, pods: &[&Pod], may_retry: bool, now: Time) -> JobState {
        let uselessness = |pod: &&Pod| {
            pod.failure().or_else(|| Some(Exit::NotLaunched(pod.fatal_reason(now)?.into())))
        };
        match &self.outcome {
            Some(Condition { r#type, reason, message, since, .. }) => {
                let failure = || {
                    pods.iter()
                        .rev()
                        .find_map(uselessness)
                        .unwrap_or_else(|| Exit::Evicted(explain(reason, message).into()))
                };
                let exit = if r#type == "Complete" { Exit::Code(0) } else { failure() };
                JobState::Finished(since.map(Time::from).unwrap_or_default(), exit)
            }
            None if may_retry && is_left_to_kubernetes(pods) => JobState::Usable,
            None => {
                let all: Option<Vec<_>> = pods.iter().map(uselessness).collect();
                all.and_then(|mut all| all.pop()).map_or(JobState::Usable, JobState::Spoiled)
            }
        }
    }
}

/// Kubernetes replaces a pod only once it has ended. One that is stuck before its start, or that its
/// provider or its node has given up, would hold the Job up for ever.
fn is_left_to_kubernetes(pods: &[&Pod]) -> bool {
    let goes_on = |pod: &&Pod| pod.has_ended() || (pod.has_started() && pod.failure().is_none());
    pods.iter().any(|pod| pod.has_started()) && pods.last().is_some_and(goes_on)
}
