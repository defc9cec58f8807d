//! Waits for a condition, or checks that one holds for a while.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// The timeout of every wait. It is long enough that only a fault runs into it.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Polls until `accepts` holds for the value, and returns that value.
#[track_caller]
pub fn wait_for<T: Debug>(mut poll: impl FnMut() -> T, accepts: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let value = poll();
        if accepts(&value) {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting; last saw {value:#?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Polls for `seconds`, and fails as soon as `accepts` does not hold. It shows that something does
/// not happen.
#[track_caller]
pub fn stays<T: Debug>(seconds: f64, mut poll: impl FnMut() -> T, accepts: impl Fn(&T) -> bool) {
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < seconds {
        let value = poll();
        assert!(accepts(&value), "changed after {:?} to {value:#?}", began.elapsed());
        std::thread::sleep(Duration::from_millis(20));
    }
}
