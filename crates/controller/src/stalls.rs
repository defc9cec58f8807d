//! Notices when Wakeline itself has not run for a while, as under heavy swapping or a debugger.
//! Its instances have run on meanwhile, so what it knows of them is out of date.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const TICK: Duration = Duration::from_secs(1);
/// A tick that comes this long after the last shows a stall.
const STALL: Duration = Duration::from_secs(3);
/// The time that the engine's reports and the probes get to catch up.
const CATCH_UP: Duration = Duration::from_secs(3);

pub(crate) struct StallDetector(Mutex<Ticks>);

struct Ticks {
    last: Instant,
    last_stall_end: Option<Instant>,
}

impl StallDetector {
    pub(crate) fn start() -> Arc<Self> {
        let ticks = Ticks { last: Instant::now(), last_stall_end: None };
        let detector = Arc::new(Self(ticks.into()));
        let weak = Arc::downgrade(&detector);
        tokio::spawn(async move {
            while weak.upgrade().map(|detector| detector.is_catching_up()).is_some() {
                tokio::time::sleep(TICK).await;
            }
        });
        detector
    }

    /// Each call is a tick too, since a decision may be the first thing to run after a stall.
    pub(crate) fn is_catching_up(&self) -> bool {
        let mut ticks = self.0.lock();
        let now = Instant::now();
        if now - std::mem::replace(&mut ticks.last, now) > STALL {
            ticks.last_stall_end = Some(now);
        }
        ticks.last_stall_end.is_some_and(|end| now - end < CATCH_UP)
    }
}
