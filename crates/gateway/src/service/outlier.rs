//! Finds an endpoint that fails every request. It answers soonest, so by its load alone it would get
//! the most.

use std::time::Duration;

use wakeline_model::Time;

/// An endpoint is avoided after this many failures in a row.
const FAILURES_TO_AVOID: u32 = 5;
/// After this long it gets requests again, and the next response decides.
const AVOID_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct FailureRun {
    length: u32,
    last: Time,
}

impl FailureRun {
    pub(super) fn record(&mut self, status: u16, now: Time) {
        *self = if status >= 500 {
            Self { length: self.length.saturating_add(1), last: now }
        } else {
            Self::default()
        };
    }

    pub(super) fn is_avoided(&self, now: Time) -> bool {
        self.length >= FAILURES_TO_AVOID && now < self.last + AVOID_FOR
    }
}
