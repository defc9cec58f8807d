//! The two clocks: a monotonic one for timers, and the wall clock.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use wakeline_model::Time;

static ORIGIN: LazyLock<(Instant, Time)> = LazyLock::new(|| (Instant::now(), wall()));

/// Returns the monotonic time. It starts out equal to the wall clock, and is never corrected. It is
/// tokio's clock, so a test can pause it and let timers fire at once.
pub fn now() -> Time {
    let (instant, time) = *ORIGIN;
    time + tokio::time::Instant::now().into_std().saturating_duration_since(instant)
}

pub fn wall() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
