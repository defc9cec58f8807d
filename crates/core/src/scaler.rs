//! How many instances a service should have.

use std::collections::VecDeque;
use std::time::Duration;

use wakeline_model::{AwakeCause, ChangeKind, Reason, Scale, Time, Vote};

use crate::deadlines::Deadlines;
use crate::rate_limit::RateLimiter;

/// However short `idle` and `downWindow` are, clients get this long to come back after a restart.
const FRESH_HOLD: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Scaler {
    pub(crate) desired: u32,
    fresh_until: Time,
    last_use: Option<(Time, AwakeCause)>,
    /// The use that was going on at the last decision, and so lasted until this one.
    ongoing_use: Option<AwakeCause>,
    /// What was wanted at the last decision, before the down window had its say.
    wanted: u32,
    /// Counts, each with the last time that it was wanted. They fall from front to back, so there
    /// are at most `max` of them.
    peaks: VecDeque<(u32, Time)>,
    pacer: Option<Box<RateLimiter>>,
    /// Whether anything but a tie kept it awake at the last decision.
    pub(crate) is_awake_itself: bool,
}

/// Where the count stands, and how it came there.
pub(crate) struct Position(u32, Option<Box<RateLimiter>>);

impl Scaler {
    pub(crate) fn position(&self) -> Position {
        Position(self.desired, self.pacer.clone())
    }

    /// Undoes a change that cannot be carried out. What was used and wanted is remembered.
    pub(crate) fn go_back(&mut self, position: Position) {
        Position(self.desired, self.pacer) = position;
    }

    /// Treats `current` as just used and just wanted, for when the history is not to be trusted.
    pub(crate) fn reset(&mut self, current: u32, scale: &Scale, now: Time) {
        self.desired = current;
        if current > scale.min {
            self.note_use(now, AwakeCause::FreshStart);
            self.wanted = self.wanted.max(current);
            self.fresh_until = now + FRESH_HOLD;
        }
    }

    /// For instances that were found running: they stay for `initialIdle`, if that is the longer.
    pub(crate) fn take_over(&mut self, current: u32, scale: &Scale, now: Time) {
        self.reset(current, scale, now);
        if current > scale.min {
            self.note_use(
                now + scale.initial_idle.saturating_sub(scale.idle),
                AwakeCause::FreshStart,
            );
        }
    }

    pub(crate) fn note_use(&mut self, at: Time, cause: AwakeCause) {
        if self.last_use.as_ref().is_none_or(|(last, _)| at > *last) {
            self.last_use = Some((at, cause));
        }
    }

    /// Sets the count by decree, and forgets what was wanted before.
    pub(crate) fn fix(&mut self, count: u32) {
        *self = Self { desired: count, ..Self::default() };
    }

    /// Returns the reason, and when the service will sleep if nothing uses it first.
    pub(crate) fn decide(
        &mut self,
        scale: &Scale,
        votes: &[Vote],
        uses: &[AwakeCause],
        tie: Option<AwakeCause>,
        now: &mut Deadlines,
    ) -> (Reason, Option<Time>) {
        // The gateway knows exactly when requests ended. Other use is noticed to have ended now.
        let lasting = uses.iter().find(|cause| !matches!(cause, AwakeCause::Requests { .. }));
        if let Some(cause) = std::mem::replace(&mut self.ongoing_use, lasting.cloned()) {
            self.note_use(now.time, cause);
        }
        let lingering = self.last_use.clone().filter(|(at, _)| !now.passed(*at + scale.idle));
        let (awake, sleeps_at) = match (uses.first(), lingering) {
            (Some(cause), _) => (Some(Reason::InUse(cause.clone())), None),
            (None, _) if scale.always_awake => (Some(Reason::AlwaysAwake), None),
            (None, Some((at, last))) => {
                (Some(Reason::IdleTime { last, idle: scale.idle }), Some(at + scale.idle))
            }
            (None, None) => (None, None),
        };

        self.is_awake_itself = awake.as_ref().is_some_and(|reason| *reason != Reason::AlwaysAwake);
        // Being needed or in a group starts no idle clock, or each member of a group would sleep an idle time after the last.
        let sleeps_at = sleeps_at.filter(|_| tie.is_none());
        let awake = awake.or(tie.map(Reason::InUse));
        let least = if awake.is_some() { scale.floor() } else { scale.min }.min(scale.max);
        let (mut count, mut reason) = match awake {
            Some(because) => {
                let (wanted, reason) = largest_vote(scale, votes, uses, because);
                match self.highest_recent(wanted, scale, now) {
                    count if count > wanted => {
                        (count, Reason::DownWindow { count, window: scale.down_window })
                    }
                    _ => (wanted, reason),
                }
            }
            None => {
                self.wanted = 0;
                self.peaks = VecDeque::new();
                let reason = match (scale.min, &self.last_use) {
                    (0, None) => Reason::Unused,
                    (0, Some(_)) => Reason::Idle(scale.idle),
                    (min, _) => Reason::Minimum(min),
                };
                (scale.min, reason)
            }
        };

        let before = self.desired.min(scale.max);
        if before > count && votes.iter().any(|vote| vote.wants.is_none()) {
            (count, reason) = (before, Reason::MissingData { count: before });
        } else if before > count && !now.passed(self.fresh_until) {
            count = before;
            reason = Reason::IdleTime { last: AwakeCause::FreshStart, idle: FRESH_HOLD };
        }
        count = count.min(scale.max);
        if RateLimiter::is_needed(scale) {
            let wanted = count;
            let pacer = self.pacer.get_or_insert_default();
            let mut pacing = Deadlines::new(now.time);
            let (allowed, brake) = pacer.allow(before, wanted, least, scale, &mut pacing);
            if let Some(next) = pacing.next {
                now.passed(next);
                brake.into_iter().for_each(|brake| now.announce(next, ChangeKind::Release(brake)));
            }
            if let Some(brake) = brake {
                count = allowed;
                reason = Reason::RateLimited { wanted, limited_by: brake, because: reason.into() };
            }
        }
        self.desired = count;
        (reason, sleeps_at.filter(|_| self.desired > scale.min))
    }

    fn highest_recent(&mut self, wanted: u32, scale: &Scale, now: &mut Deadlines) -> u32 {
        let until_now = std::mem::replace(&mut self.wanted, wanted).min(scale.max);
        while self.peaks.back().is_some_and(|&(count, _)| count <= until_now) {
            self.peaks.pop_back();
        }
        self.peaks.push_back((until_now, now.time));
        while let Some(&(count, at)) = self.peaks.front().filter(|(count, _)| *count > wanted) {
            if !now.is_due(at + scale.down_window, ChangeKind::FallBelow(count)) {
                return count.min(scale.max);
            }
            self.peaks.pop_front();
        }
        wanted
    }
}

/// The largest vote, kept between the floor and `max`. `because` is why the service is awake.
fn largest_vote(
    scale: &Scale,
    votes: &[Vote],
    uses: &[AwakeCause],
    because: Reason,
) -> (u32, Reason) {
    let floor = scale.floor().min(scale.max);
    let largest = votes.iter().max_by_key(|vote| (vote.wants, vote.active));
    match largest.and_then(|vote| Some((vote.wants?, vote))) {
        Some((wants, vote)) if wants > scale.max => {
            (scale.max, Reason::Capped { vote: vote.clone(), max: scale.max })
        }
        Some((wants, vote)) if wants > floor || (wants == floor && vote.active) => {
            (wants, Reason::Vote(vote.clone()))
        }
        _ if floor == scale.min && (uses.is_empty() || floor > 1) => {
            (floor, Reason::Minimum(floor))
        }
        _ => (floor, because),
    }
}
