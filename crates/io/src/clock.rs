//! The two clocks: one that never jumps, for timers, and the calendar.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use wakeline_core::Time;

static ORIGIN: LazyLock<(Instant, Time)> = LazyLock::new(|| (Instant::now(), wall()));

/// Steady time. It starts out equal to the calendar, and is never corrected.
pub fn now() -> Time {
    let (instant, time) = *ORIGIN;
    time + instant.elapsed()
}

pub fn wall() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
