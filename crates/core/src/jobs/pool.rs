//! The jobs that stand by whatever the queues hold, and how idle ones are replaced and stopped.

use std::time::Duration;

use wakeline_model::{Evidence, PersistedState, Reason, Vote, Workload};

use crate::context::Context;
use crate::deadlines::Deadlines;
use crate::instances::{Health, InstanceSet, TrackedInstance, count_u32};

/// A job may be running for this long before its engine reports that.
const LAUNCH_LAG: Duration = Duration::from_secs(5);

/// Returns the size of the pool: a pause's count, an open schedule's, or `min`.
pub(super) fn size(workload: &Workload, votes: &[Vote], paused_at: Option<u32>) -> (u32, Reason) {
    if let Some(count) = paused_at {
        return (count, Reason::Paused(count));
    }
    let min = workload.scale.min;
    let schedules = votes.iter().filter(|vote| matches!(vote.evidence, Evidence::Window { .. }));
    let largest =
        schedules.filter_map(|vote| Some((vote.wants?, vote))).max_by_key(|(wants, _)| *wants);
    match largest {
        Some((wants, vote)) if wants > min => (wants, Reason::Vote(vote.clone())),
        _ if min > 0 => (min, Reason::Minimum(min)),
        _ => (0, Reason::Unused),
    }
}

/// Drains the idle jobs of old revisions as their replacements are proven, and returns how many
/// replacements to start.
pub(super) fn replace_idle(
    cx: &mut Context<'_>,
    persisted: &PersistedState,
    pool_size: u32,
    instances: &mut InstanceSet,
) -> u32 {
    let Workload { rollout, scale, .. } = cx.workload;
    let target = persisted.target().number;
    let good = persisted.last_good().map(|good| good.number);
    // A job that took a message just as it was chosen runs to completion like any other.
    instances.cancel_drains(u32::MAX, TrackedInstance::is_busy);
    instances.drain_where(cx.now.time, |job| {
        job.is_unready() && !job.is_busy() && persisted.is_abandoned(job.revision)
    });

    let mut old: Vec<_> =
        instances.active().filter(|job| job.revision != target && job.is_idle()).collect();
    old.sort_by_key(|job| Some(job.revision) == good);
    let old: Vec<_> = old.into_iter().map(|job| job.id).collect();
    let new = || instances.active_of(target).filter(|job| !job.is_busy());
    let proven = count_u32(new().filter(|job| job.is_ready_for(rollout.settle, &mut cx.now)));
    let unproven = count_u32(new()) - proven;
    let in_progress = unproven + count_u32(instances.iter().filter(|job| !job.is_active()));

    let kept = count_u32(old.iter()).min(pool_size.saturating_sub(proven));
    let mut to_drain = count_u32(old.iter()) - kept;
    // With no room for a replacement, an old job leaves first.
    let has_room = rollout.surge > 0 && count_u32(instances.active()) < scale.max;
    if !has_room && kept > 0 && to_drain + in_progress == 0 {
        to_drain = 1;
    }
    for id in old.into_iter().take(to_drain as usize) {
        instances.drain(id, cx.now.time);
    }
    if has_room {
        kept.saturating_sub(unproven).min(rollout.surge.saturating_sub(in_progress))
    } else {
        0
    }
}

/// Drains the jobs of a terminating workload that can be known to have no work. One with a busy check
/// drains as a worker does, and one that is still waiting to be placed is cancelled. Any other may be
/// at work until it ends.
pub(crate) fn drain_idle(instances: &mut InstanceSet, now: &mut Deadlines) {
    instances.drain_where(now.time, |job| {
        job.run.busy.is_some()
            || matches!(job.health(), Health::Unready { since } if job.launched.is_none() && now.passed(since + LAUNCH_LAG))
    });
}
