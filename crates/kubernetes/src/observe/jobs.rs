//! The projection of a job workload: its Jobs as instances, and which of them are to be cleaned up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wakeline_model::{Exit, Instance, InstanceId, ManagedBy, Phase, Termination, Time};

use crate::cache::{
    HousekeepingTask, InstanceRecord, LogSource, ObjectCache, Projection, WorkloadEntry,
};
use crate::client::Key;
use crate::objects::job::{Job, JobState};
use crate::objects::pod::{Pod, STUCK_TIMEOUT};

/// The pods of each Job by its name, oldest first.
type PodsByJob<'a> = BTreeMap<&'a str, Vec<&'a Pod>>;

pub(crate) fn project_jobs(entry: &WorkloadEntry, objects: &ObjectCache, now: Time) -> Projection {
    let mut projection =
        Projection { managed_by: Some(ManagedBy::Wakeline), ..Projection::default() };
    let mut pods_by_job = PodsByJob::new();
    for pod in objects.pods(&entry.owner) {
        pods_by_job.entry(&pod.controller).or_default().push(pod);
    }
    let mut succeeded = Vec::new();
    let mut failed = Vec::new();

    for job in objects.jobs(&entry.owner) {
        let pods = pods_by_job.remove(&*job.key.name).unwrap_or_default();
        if !entry.is_adopted() && entry.discarded.contains(&job.id) {
            projection.tasks.insert(HousekeepingTask::Delete(job.key.clone()));
        }
        let state = job.state(&pods, entry.is_adopted(), now);
        match state {
            JobState::Finished(at, Exit::Code(0)) => succeeded.push((at, job.id, &job.key)),
            JobState::Finished(at, _) => failed.push((at, job.id, &job.key)),
            JobState::Usable | JobState::Failed(_) => {}
        }
        let (phase, task) = phase_and_task(entry, job, &pods, state, now);
        projection.tasks.extend(task);
        if phase == Phase::Live {
            if projection.engine_messages.is_empty() {
                projection.engine_messages.extend(pending_reason(job, &pods, now));
            }
            projection.needs_recheck |=
                pods.last().is_none_or(|pod| pod.launched().is_none() || pod.stuck().is_some());
        }
        projection.instances.push(instance(entry, job, pods.last().copied(), phase));
    }
    add_deleted_jobs(entry, &pods_by_job, now, &mut projection);

    if let Some(policy) = entry.scaled_job.as_ref().and_then(|config| config.job_policy.as_deref())
    {
        projection.tasks.extend(prune_history(succeeded, policy.successes_kept));
        projection.tasks.extend(prune_history(failed, policy.failures_kept));
    }
    projection
}

/// Returns the phase of a Job's instance, and the task that cleans up a Job which is of no more
/// use.
fn phase_and_task(
    entry: &WorkloadEntry,
    job: &Job,
    pods: &[&Pod],
    state: JobState,
    now: Time,
) -> (Phase, Option<HousekeepingTask>) {
    let ended = |at, exit| Phase::Ended(Termination { at, exit, stopped: false });
    let delete = || Some(HousekeepingTask::Delete(job.key.clone()));
    match state {
        JobState::Finished(at, exit) => (ended(at, exit), None),
        JobState::Failed(_) | JobState::Usable if job.is_deleted => (Phase::Stopping, None),
        // A Job that has run has a log, and is kept as a failure. Any other is only in the way.
        JobState::Failed(exit) => {
            let has_run = pods.iter().all(|pod| pod.has_ended() && pod.launched().is_some());
            let task =
                if has_run { Some(HousekeepingTask::FailJob(job.key.clone())) } else { delete() };
            (ended(now, exit), task)
        }
        // A Job that recovers after it was reported as failed has been replaced by then.
        JobState::Usable
            if was_reported_failed(entry, job) || must_be_replaced(entry, job, pods, now) =>
        {
            (Phase::Stopping, delete())
        }
        JobState::Usable => (Phase::Live, None),
    }
}

fn was_reported_failed(entry: &WorkloadEntry, job: &Job) -> bool {
    entry.instances.get(&job.id).is_some_and(|record| {
        matches!(record.instance.phase, Phase::Ended(Termination { stopped: false, .. }))
    })
}

/// Returns whether a Job of an outdated template is to be deleted. Even in a gradual rollout, one
/// that is not about to run has no work to finish, and its template may be the cause.
fn must_be_replaced(entry: &WorkloadEntry, job: &Job, pods: &[&Pod], now: Time) -> bool {
    let Some(scaled_job) = &entry.scaled_job else { return false };
    let Some(policy) = &scaled_job.job_policy else { return false };
    let is_outdated = match &job.template_digest {
        Some(digest) => *digest != policy.template_digest,
        // A Job that KEDA made records only the generation.
        None => job.generation != Some(scaled_job.generation),
    };
    let is_stalled = |pod: &&Pod| {
        !pod.has_started()
            && !pod.is_ready()
            && pod.scheduled_at().is_none_or(|scheduled| now.since(scheduled) >= STUCK_TIMEOUT)
    };
    is_outdated && (policy.is_immediate || pods.iter().all(is_stalled))
}

fn pending_reason(job: &Job, pods: &[&Pod], now: Time) -> Option<Arc<str>> {
    if pods.is_empty() && now.since(job.created) >= STUCK_TIMEOUT {
        return Some(format!("{} has no pod; its Events say why", job.key).into());
    }
    pods.iter().find_map(|pod| pod.pending_reason()).map(Into::into)
}

/// Adds the instances whose Jobs have been deleted, since their pods may still be stopping.
fn add_deleted_jobs(
    entry: &WorkloadEntry,
    orphans: &PodsByJob<'_>,
    now: Time,
    projection: &mut Projection,
) {
    let present: BTreeSet<_> =
        projection.instances.iter().map(|record| record.instance.id).collect();
    let stopped = |exit| Phase::Ended(Termination { at: now, exit, stopped: true });
    for record in entry.instances.values() {
        if record.has_ended() || present.contains(&record.instance.id) {
            continue;
        }
        let mut record = record.clone();
        record.instance.phase = match orphans.get(&*record.object.name).and_then(|pods| pods.last())
        {
            Some(pod) if !pod.has_ended() => Phase::Stopping,
            Some(pod) => stopped(pod.failure().unwrap_or(Exit::Code(0))),
            None => stopped(Exit::Lost),
        };
        projection.instances.push(record);
    }
}

/// Returns the tasks that delete all finished Jobs but the `kept` latest.
fn prune_history(
    mut finished: Vec<(Time, InstanceId, &Key)>,
    kept: usize,
) -> impl Iterator<Item = HousekeepingTask> {
    finished.sort_unstable();
    finished.truncate(finished.len().saturating_sub(kept));
    finished.into_iter().map(|(.., key)| HousekeepingTask::Delete(key.clone()))
}

fn instance(entry: &WorkloadEntry, job: &Job, pod: Option<&Pod>, phase: Phase) -> InstanceRecord {
    let launched = pod.and_then(|pod| pod.launched().or(pod.is_ready().then_some(pod.created)));
    let address = match pod {
        Some(pod) if !entry.is_adopted() => pod.first_port().and_then(|port| pod.address(port)),
        _ => None,
    };
    let log = match pod {
        Some(pod) if launched.is_some() => pod.main_container(None).map(|container| LogSource {
            pod: pod.key.clone(),
            container: container.name.as_str().into(),
            is_previous: false,
        }),
        _ => None,
    };
    let instance = Instance {
        id: job.id,
        revision: job.revision,
        trigger: job.trigger.clone(),
        address,
        is_forwarded: false,
        is_unhealthy: false,
        check: None,
        launched,
        phase,
    };
    InstanceRecord::new(instance, &job.key, log)
}
