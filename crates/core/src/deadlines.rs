//! The time of a decision, and when the next one is due.

use std::time::Duration;

use wakeline_model::{ChangeKind, ScheduledChange, Time};

/// The moment of one decision, and the earliest later moment that the decision depended on.
///
/// Asking whether a deadline has passed is what books the next look, so no timer can be forgotten.
pub(crate) struct Deadlines {
    pub(crate) time: Time,
    pub(crate) next: Option<Time>,
    /// The earliest of each kind.
    pub(crate) forecast: Vec<ScheduledChange>,
}

impl Deadlines {
    pub(crate) fn new(time: Time) -> Self {
        Self { time, next: None, forecast: Vec::new() }
    }

    pub(crate) fn passed(&mut self, deadline: Time) -> bool {
        if deadline > self.time {
            self.next = Some(self.next.map_or(deadline, |next| next.min(deadline)));
        }
        deadline <= self.time
    }

    /// For a deadline that the user should hear of.
    pub(crate) fn is_due(&mut self, deadline: Time, what: ChangeKind) -> bool {
        self.announce(deadline, what);
        self.passed(deadline)
    }

    /// Books no look.
    pub(crate) fn announce(&mut self, at: Time, what: ChangeKind) {
        let kind = std::mem::discriminant(&what);
        match self.forecast.iter_mut().find(|change| std::mem::discriminant(&change.what) == kind) {
            _ if at <= self.time => {}
            Some(known) if known.at <= at => {}
            Some(known) => *known = ScheduledChange { at, what },
            None => self.forecast.push(ScheduledChange { at, what }),
        }
    }

    pub(crate) fn requeue_after(&mut self, delay: Duration) {
        self.passed(self.time + delay);
    }
}
