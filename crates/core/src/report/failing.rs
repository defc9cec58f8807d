//! Whether a workload cannot start.

use wakeline_model::{RejectPolicy, Scalability, StartBlockerKind, Verdict};

use crate::context::Context;
use crate::instances::FailureStreak;
use crate::state::WorkloadState;

/// Returns whether instances keep failing, with none left that is known to work.
pub(crate) fn is_failing(cx: &mut Context<'_>, state: &WorkloadState) -> bool {
    if dead_end(cx, state).is_some() {
        return true;
    }
    let streak = state.backoff.streak(state.persisted.target().number);
    if !streak.is_some_and(FailureStreak::keeps_failing) {
        return false;
    }
    // An instance with no readiness check is ready as soon as it runs, so it has to settle first.
    !state.instances.active().any(|instance| match instance.ready_check(cx.workload) {
        Some(_) => instance.is_ready(),
        None => instance.is_ready_for(cx.workload.rollout.settle, &mut cx.now),
    })
}

/// Returns why requests need not wait, where there is no instance left and none will start.
pub(super) fn dead_end(cx: &Context<'_>, state: &WorkloadState) -> Option<RejectPolicy> {
    if let Some(policy) = blocked(cx, state) {
        return Some(policy);
    }
    let target = state.persisted.target();
    if target.awaits_release()
        && matches!(target.verdict, Verdict::Failed(_))
        && !state.instances.has_ready()
    {
        return Some(RejectPolicy::CannotStart { arrivals: u64::MAX });
    }
    let target = cx.scale_target()?;
    let revision = state.persisted.target().number;
    let has_no_usable = state
        .instances
        .active()
        .all(|instance| target.unhealthy.contains(&instance.id) && !instance.is_ready());
    let keeps_failing = state.backoff.streak(revision).is_some() && !state.instances.has_ready();
    match target.scalability {
        Scalability::RolloutFailed(_) if has_no_usable || keeps_failing => {
            Some(RejectPolicy::RolloutFailed)
        }
        Scalability::Absent(_) | Scalability::GaveUp(_) if has_no_usable => {
            Some(RejectPolicy::CannotStart { arrivals: u64::MAX })
        }
        _ if has_no_usable => {
            let rejected = state.replica_sync.as_ref()?.rejection_of(revision)?;
            Some(RejectPolicy::CannotStart { arrivals: rejected.arrivals })
        }
        _ => None,
    }
}

/// Returns what becomes of requests, if there is no instance and a blocker that does not pass by
/// itself keeps any from starting.
pub(super) fn blocked(cx: &Context<'_>, state: &WorkloadState) -> Option<RejectPolicy> {
    let blocker = cx.inputs.start_blocker().filter(|_| state.instances.is_empty())?;
    match blocker.kind {
        StartBlockerKind::Failed => Some(RejectPolicy::CannotStart { arrivals: u64::MAX }),
        StartBlockerKind::Removed => Some(RejectPolicy::Removed),
        StartBlockerKind::Pending | StartBlockerKind::Stopped { .. } => None,
    }
}
