//! Time as a plain value.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ChangeKind, ScheduledChange};

/// Microseconds since the Unix epoch. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(i64);

impl Time {
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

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

/// Shows a duration the way files write it: `500ms`, `1m30s`.
pub struct DisplayDuration(pub Duration);

impl fmt::Display for DisplayDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (unit, millis) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if left >= millis {
                write!(f, "{}{unit}", left / millis)?;
                left %= millis;
            }
        }
        Ok(())
    }
}
