//! A workload's Jobs as `core` sees them, and which of them are to be put away.

use std::collections::BTreeMap;

use wakeline_model::{Exit, Instance, ManagedBy, Phase, Termination, Time};
use wakeline_platform::clock;

use crate::cache::Cache;
use crate::housekeeping::HousekeepingTask;
use crate::job::{Job, JobState};
use crate::keda::{Declared, JobPolicy};
use crate::logs::LogPlace;
use crate::pod::{Pod, STUCK_FOR};
use crate::workload_entry::{InstanceRecord, Projection, WorkloadEntry};

impl Cache {
    pub(crate) fn project_jobs(&self, watch: &WorkloadEntry) -> Projection {
        let mut projection =
            Projection { control: Some(ManagedBy::Wakeline), ..Projection::default() };
        let mut by_job = BTreeMap::<_, Vec<_>>::new();
        self.pods(&watch.family)
            .into_iter()
            .for_each(|pod| by_job.entry(&*pod.owner).or_default().push(pod));
        let scaled_job = watch.scaled_job.as_deref();
        let now = clock::wall();
        let ending = |exit, stopped| Phase::Ended(Termination { at: now, exit, stopped });
        let mut succeeded = Vec::new();
        let mut failed = Vec::new();

        for job in self.jobs(&watch.family) {
            let pods = by_job.remove(&*job.key.name).unwrap_or_default();
            if !watch.is_adopted() && watch.discarded.contains(&job.id) {
                projection.chores.insert(HousekeepingTask::Delete(job.key.clone()));
            }
            let phase = match job.standing(&pods, watch.is_adopted(), now) {
                JobState::Finished(at, exit) => {
                    if exit == Exit::Code(0) { &mut succeeded } else { &mut failed }
                        .push((at, job.id, &job.key));
                    Phase::Ended(Termination { at, exit, stopped: false })
                }
                _ if job.is_deleted => Phase::Stopping,
                // One that has run has a log, and is kept as a failure. Any other is only in the way.
                JobState::Spoiled(exit) => {
                    let has_run =
                        pods.iter().all(|pod| pod.has_ended() && pod.launched().is_some());
                    projection.chores.insert(if has_run {
                        HousekeepingTask::Fail
                    } else {
                        HousekeepingTask::Delete
                    }(job.key.clone()));
                    ending(exit, false)
                }
                // One that recovers has been replaced by then.
                JobState::Usable
                    if has_been_given_up(watch, job)
                        || scaled_job.is_some_and(|declared| {
                            is_due_for_change(job, &pods, declared, now)
                        }) =>
                {
                    projection.chores.insert(HousekeepingTask::Delete(job.key.clone()));
                    Phase::Stopping
                }
                JobState::Usable => Phase::Live,
            };
            if phase == Phase::Live && projection.engine_messages.is_empty() {
                let is_barren = pods.is_empty() && now.since(job.created) >= STUCK_FOR;
                let barren =
                    is_barren.then(|| format!("{} has no pod; its Events say why", job.key));
                projection.engine_messages.extend(
                    pods.iter().find_map(|pod| pod.pending_reason()).or(barren).map(Into::into),
                );
            }
            let is_waiting =
                pods.last().is_none_or(|pod| pod.launched().is_none() || pod.stuck().is_some());
            projection.is_unsettled |= phase == Phase::Live && is_waiting;
            projection.lives.push(life(watch, job, pods.last().copied(), phase));
        }

        // The pods of a Job that has been deleted are still to be stopped.
        let present: std::collections::BTreeSet<_> =
            projection.lives.iter().map(|record| record.instance.id).collect();
        for known in watch
            .lives
            .values()
            .filter(|record| !record.has_ended() && !present.contains(&record.instance.id))
        {
            let last = by_job.get(&*known.object.name).and_then(|pods| pods.last());
            let phase = match last {
                Some(pod) if !pod.has_ended() => Phase::Stopping,
                Some(pod) => ending(pod.failure().unwrap_or(Exit::Code(0)), true),
                None => ending(Exit::Lost, true),
            };
            projection.lives.push(InstanceRecord {
                instance: Instance { phase, ..known.instance.clone() },
                ..known.clone()
            });
        }

        if let Some(policy) = scaled_job.and_then(|declared| declared.jobs.as_deref()) {
            for (mut all, kept) in
                [(succeeded, policy.successes_kept), (failed, policy.failures_kept)]
            {
                all.sort_unstable();
                all.truncate(all.len().saturating_sub(kept));
                projection
                    .chores
                    .extend(all.into_iter().map(|(.., key)| HousekeepingTask::Delete(key.clone())));
            }
        }
        projection
    }
}

fn has_been_given_up(watch: &WorkloadEntry, job: &Job) -> bool {
    let is_failure = |life: &InstanceRecord| {
        matches!(life.instance.phase, Phase::Ended(Termination { stopped: false, .. }))
    };
    watch.lives.get(&job.id).is_some_and(is_failure)
}

/// One that is not about to run has no work to finish, and its template may be why.
fn is_due_for_change(job: &Job, pods: &[&Pod], scaled_job: &Declared, now: Time) -> bool {
    let Some(JobPolicy { is_immediate, template, .. }) = scaled_job.jobs.as_deref() else {
        return false;
    };
    // Of a Job that KEDA made, only the generation is known.
    let is_outdated = match &job.template {
        Some(own) => own != template,
        None => job.generation != Some(scaled_job.generation),
    };
    let is_held_up = |pod: &&Pod| {
        !pod.has_started()
            && !pod.is_ready()
            && pod.placed().is_none_or(|placed| now.since(placed) >= STUCK_FOR)
    };
    is_outdated && (*is_immediate || pods.iter().all(is_held_up))
}

fn life(watch: &WorkloadEntry, job: &Job, pod: Option<&Pod>, phase: Phase) -> InstanceRecord {
    let launched = pod.and_then(|pod| pod.launched().or(pod.is_ready().then_some(pod.created)));
    let instance = Instance {
        id: job.id,
        revision: job.revision,
        trigger: job.trigger.clone(),
        address: pod.filter(|_| !watch.is_adopted()).and_then(|pod| pod.address(pod.first_port()?)),
        is_forwarded: false,
        is_unhealthy: false,
        check: None,
        launched,
        phase,
    };
    let log = pod.filter(|_| launched.is_some()).and_then(|pod| {
        Some(LogPlace {
            pod: pod.key.clone(),
            container: pod.main(None)?.name.as_str().into(),
            is_previous: false,
        })
    });
    InstanceRecord::new(instance, &job.key, log)
}
