//! How soon a revision may be tried again after its instances fail.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{ChangeKind, Failure, InstanceId, RevisionNumber, Time};

use super::set::InstanceSet;
use super::tracked::TrackedInstance;
use crate::context::Context;
use crate::deadlines::Deadlines;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_mins(5);

/// A replacement that stays ready this long ends the streak.
const STEADY_AFTER: Duration = Duration::from_secs(30);
const ROUNDS_TO_GIVE_UP: u32 = 3;

/// What is waiting for the next attempt, which caps the delay.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    Nothing,
    Messages,
    Requests,
}

impl Urgency {
    fn max_delay(self) -> Duration {
        match self {
            Self::Nothing => MAX_DELAY,
            // A run of bad messages must not hold up the good ones behind it for long.
            Self::Messages => Duration::from_secs(10),
            Self::Requests => Duration::from_secs(2),
        }
    }
}

/// Returns the wait after so many failed rounds. There is none after the first.
pub(crate) fn retry_delay(rounds: u32) -> Duration {
    match rounds.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => FIRST_DELAY.saturating_mul(1 << doublings.min(16)).min(MAX_DELAY),
    }
}

/// An unbroken run of failures of one revision.
///
/// Instances that were started together fail as one *round*. The next round begins only with the
/// failure of an instance that was started after the last round had failed.
#[derive(Debug)]
pub(crate) struct FailureStreak {
    pub(crate) rounds: u32,
    pub(crate) failures: u32,
    pub(crate) last: Failure,
    /// How many requests had arrived when the last round was started.
    pub(crate) arrivals: u64,
    /// How many rounds in a row have had no instance that became ready.
    unready_rounds: u32,
    round_failed_at: Time,
    /// The newest instance when the last round failed. Any newer one is a replacement.
    round_last_id: InstanceId,
}

impl FailureStreak {
    pub(crate) fn keeps_failing(&self) -> bool {
        self.rounds >= ROUNDS_TO_GIVE_UP
    }

    pub(crate) fn never_gets_ready(&self) -> bool {
        self.unready_rounds >= ROUNDS_TO_GIVE_UP
    }

    fn replacements<'a>(
        &self,
        revision: RevisionNumber,
        instances: &'a InstanceSet,
    ) -> impl Iterator<Item = &'a TrackedInstance> + use<'a> {
        let after = self.round_last_id;
        instances.active_of(revision).filter(move |instance| instance.id > after)
    }
}

#[derive(Debug, Default)]
pub(crate) struct StartBackoff {
    streaks: BTreeMap<RevisionNumber, FailureStreak>,
}

impl StartBackoff {
    pub(crate) fn streak(&self, revision: RevisionNumber) -> Option<&FailureStreak> {
        self.streaks.get(&revision)
    }

    pub(crate) fn clear(&mut self, revision: RevisionNumber) {
        self.streaks.remove(&revision);
    }

    pub(crate) fn record(
        &mut self,
        failed: &TrackedInstance,
        failure: Failure,
        instances: &InstanceSet,
        now: Time,
    ) {
        let streak = self.streaks.entry(failed.revision).or_insert_with(|| FailureStreak {
            rounds: 0,
            failures: 0,
            last: failure.clone(),
            arrivals: 0,
            unready_rounds: 0,
            round_failed_at: now,
            round_last_id: InstanceId::default(),
        });
        streak.failures = streak.failures.saturating_add(1);
        streak.last = failure;
        if failed.id > streak.round_last_id {
            streak.rounds += 1;
            streak.unready_rounds =
                if failed.was_ever_ready() { 0 } else { streak.unready_rounds + 1 };
            streak.arrivals = failed.arrivals;
            streak.round_failed_at = now;
            streak.round_last_id = instances.newest_id();
        }
    }

    /// Ends the streaks that have a steady replacement, and those of revisions that will not start again.
    pub(crate) fn expire(
        &mut self,
        instances: &InstanceSet,
        may_start: impl Fn(RevisionNumber) -> bool,
        now: &mut Deadlines,
    ) {
        self.streaks.retain(|&revision, streak| {
            if streak.replacements(revision, instances).any(TrackedInstance::is_ready) {
                streak.unready_rounds = 0;
            }
            let mut replacements = streak.replacements(revision, instances);
            may_start(revision)
                && !replacements.any(|instance| instance.is_ready_for(STEADY_AFTER, now))
        });
    }

    /// Returns how many instances of `revision` may start now. After the first round they start one
    /// at a time, until one has settled.
    pub(crate) fn allowance(
        &self,
        cx: &mut Context<'_>,
        revision: RevisionNumber,
        instances: &InstanceSet,
        urgency: Urgency,
    ) -> u32 {
        let Some(streak) = self.streak(revision).filter(|streak| streak.rounds > 1) else {
            return u32::MAX;
        };
        let settle = cx.workload.rollout.settle;
        let mut replacements = streak.replacements(revision, instances).peekable();
        if replacements.peek().is_none() {
            let delay = retry_delay(streak.rounds).min(urgency.max_delay());
            u32::from(cx.now.is_due(streak.round_failed_at + delay, ChangeKind::Retry))
        } else if replacements.any(|instance| instance.is_ready_for(settle, &mut cx.now)) {
            u32::MAX
        } else {
            0
        }
    }
}
