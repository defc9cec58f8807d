//! The time of a decision, and when the next one is due.

use std::mem::discriminant;
use std::time::Duration;

use wakeline_model::{ChangeKind, ScheduledChange, Time};

/// The moment of one decision, and the earliest later moment that the decision depended on.
///
/// Asking whether a deadline has passed is what schedules the next decision, so no timer can be
/// forgotten.
pub(crate) struct Deadlines {
    pub(crate) time: Time,
    pub(crate) next: Option<Time>,
    /// The earliest announced change of each kind.
    pub(crate) forecast: Vec<ScheduledChange>,
}

impl Deadlines {
    pub(crate) fn new(time: Time) -> Self {
        Self { time, next: None, forecast: Vec::new() }
    }

    /// Returns whether `deadline` has passed. If it has not, a decision is scheduled for it.
    pub(crate) fn passed(&mut self, deadline: Time) -> bool {
        self.requeue_at(deadline);
        deadline <= self.time
    }

    /// The same as [`Self::passed`], for a deadline that belongs in the user's forecast.
    pub(crate) fn is_due(&mut self, deadline: Time, what: ChangeKind) -> bool {
        self.announce(deadline, what);
        self.passed(deadline)
    }

    /// Adds a change to the forecast, without scheduling a decision for it.
    pub(crate) fn announce(&mut self, at: Time, what: ChangeKind) {
        if at <= self.time {
            return;
        }
        let kind = discriminant(&what);
        match self.forecast.iter_mut().find(|change| discriminant(&change.what) == kind) {
            Some(known) if known.at <= at => {}
            Some(known) => *known = ScheduledChange { at, what },
            None => self.forecast.push(ScheduledChange { at, what }),
        }
    }

    pub(crate) fn requeue_at(&mut self, time: Time) {
        if time > self.time {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
    }

    pub(crate) fn requeue_after(&mut self, delay: Duration) {
        self.requeue_at(self.time + delay);
    }
}
