//! How soon a revision may be tried again after its instances fail.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{ChangeKind, Failure, InstanceId, RevisionNumber, Time};

use crate::deadlines::Deadlines;
use crate::instances::{InstanceSet, TrackedInstance};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_mins(5);

/// A replacement that stays ready this long clears the record.
const STEADY_AFTER: Duration = Duration::from_secs(30);
const ROUNDS_TO_GIVE_UP: u32 = 3;

/// Who is waiting for the next try, which caps the delay.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    Nobody,
    Messages,
    Requests,
}

/// The wait after so many rounds. The first is free.
pub(crate) fn delay(rounds: u32) -> Duration {
    match rounds.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => FIRST_DELAY.saturating_mul(1 << doublings.min(16)).min(MAX_DELAY),
    }
}

/// An unbroken run of failures of one revision.
///
/// Instances that were started together fail as one *round*: only a failure of an instance that
/// was ordered after the last round's begins the next.
#[derive(Debug)]
pub(crate) struct FailureStreak {
    pub(crate) rounds: u32,
    pub(crate) failures: u32,
    pub(crate) last: Failure,
    /// How many requests had arrived when the last failed instance was ordered.
    pub(crate) arrivals: u64,
    /// Rounds in a row in which nothing even became ready.
    barren_rounds: u32,
    round_ended: Time,
    round_ended_after: InstanceId,
}

impl FailureStreak {
    pub(crate) fn keeps_failing(&self) -> bool {
        self.rounds >= ROUNDS_TO_GIVE_UP
    }

    pub(crate) fn never_gets_ready(&self) -> bool {
        self.barren_rounds >= ROUNDS_TO_GIVE_UP
    }

    fn replacements<'a>(
        &self,
        revision: RevisionNumber,
        instances: &'a InstanceSet,
    ) -> impl Iterator<Item = &'a TrackedInstance> + use<'a> {
        let after = self.round_ended_after;
        instances.active_of(revision).filter(move |member| member.id > after)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Backoff {
    streaks: BTreeMap<RevisionNumber, FailureStreak>,
}

impl Backoff {
    pub(crate) fn failure_streak(&self, revision: RevisionNumber) -> Option<&FailureStreak> {
        self.streaks.get(&revision)
    }

    pub(crate) fn clear(&mut self, revision: RevisionNumber) {
        self.streaks.remove(&revision);
    }

    pub(crate) fn record(
        &mut self,
        member: &TrackedInstance,
        failure: Failure,
        instances: &InstanceSet,
        now: Time,
    ) {
        let failure_streak = self.streaks.entry(member.revision).or_insert_with(|| FailureStreak {
            rounds: 0,
            failures: 0,
            last: failure.clone(),
            arrivals: 0,
            barren_rounds: 0,
            round_ended: now,
            round_ended_after: InstanceId::default(),
        });
        failure_streak.failures = failure_streak.failures.saturating_add(1);
        failure_streak.last = failure;
        if member.id > failure_streak.round_ended_after {
            failure_streak.rounds += 1;
            failure_streak.barren_rounds =
                if member.was_ready { 0 } else { failure_streak.barren_rounds + 1 };
            failure_streak.arrivals = member.arrivals;
            failure_streak.round_ended = now;
            failure_streak.round_ended_after = instances.newest_id();
        }
    }

    /// Ends the streaks that a replacement has broken, and those that `relevant` has no use for.
    pub(crate) fn review(
        &mut self,
        instances: &InstanceSet,
        relevant: impl Fn(RevisionNumber) -> bool,
        now: &mut Deadlines,
    ) {
        self.streaks.retain(|&revision, failure_streak| {
            if failure_streak.replacements(revision, instances).any(TrackedInstance::is_ready) {
                failure_streak.barren_rounds = 0;
            }
            let mut replacements = failure_streak.replacements(revision, instances);
            relevant(revision) && !replacements.any(|member| member.ready_for(STEADY_AFTER, now))
        });
    }

    /// How many instances of `revision` may start now. After the first round they go one at a
    /// time, until one has settled.
    pub(crate) fn allowance(
        &self,
        revision: RevisionNumber,
        instances: &InstanceSet,
        settle: Duration,
        waiting: Urgency,
        now: &mut Deadlines,
    ) -> u32 {
        let Some(failure_streak) =
            self.failure_streak(revision).filter(|failure_streak| failure_streak.rounds > 1)
        else {
            return u32::MAX;
        };
        let longest = match waiting {
            Urgency::Nobody => MAX_DELAY,
            // A run of bad messages must not hold up the good ones behind it for long.
            Urgency::Messages => Duration::from_secs(10),
            Urgency::Requests => Duration::from_secs(2),
        };
        let mut replacements = failure_streak.replacements(revision, instances).peekable();
        if replacements.peek().is_none() {
            u32::from(now.is_due(
                failure_streak.round_ended + delay(failure_streak.rounds).min(longest),
                ChangeKind::Retry,
            ))
        } else if replacements.any(|member| member.ready_for(settle, now)) {
            u32::MAX
        } else {
            0
        }
    }
}
