//! The planner for jobs, which run to completion and are never stopped to scale down.

use wakeline_model::{Reason, Vote};

use crate::context::Context;
use crate::instances::{Changes, count_u32};
use crate::jobs::{self, JobContext};
use crate::report::ScaleDecision;
use crate::rollout::RolloutContext;
use crate::state::WorkloadState;

pub(super) fn plan(
    cx: &mut Context<'_>,
    state: &mut WorkloadState,
    votes: &[Vote],
    changes: &Changes,
) -> ScaleDecision {
    if state.is_terminating() {
        jobs::drain_idle(&mut state.instances, &mut cx.now);
        let reason = match count_u32(state.instances.iter()) {
            0 => Reason::Terminating,
            running => Reason::Finishing(running),
        };
        return ScaleDecision::new(0, reason);
    }
    let WorkloadState { jobs, instances, persisted, backoff, rollout, paused_at, .. } = state;
    let jobs = jobs.get_or_insert_default();

    // One job proves a revision, and there is nothing to prove until one is to run.
    let newest = persisted.newest().number;
    let is_job_due =
        jobs.are_missing() || instances.iter().any(|job| job.revision == newest || job.is_idle());
    let wanted = u32::from(is_job_due && !cx.inputs.is_shadow);
    let rollout_context =
        RolloutContext { instances, backoff, changes, wanted, platform_failure: None };
    let progress = rollout.evaluate(cx, &rollout_context, persisted);

    let job_context = JobContext { persisted, backoff, votes, paused_at: *paused_at };
    let (desired, reason) = jobs.dispatch(cx, &job_context, instances, changes);
    ScaleDecision { rollout: progress, ..ScaleDecision::new(desired, reason) }
}
