//! The pacer, which limits how fast held requests are released to one instance.
//!
//! A wake ends with a crowd of requests that each want a connection. If they overflow the app's
//! listen queue, the kernel drops their packets and repeats them seconds apart, all at once again.
//! So only a few connections are opened at a time. That number doubles with each round trip, which
//! costs a server with a long queue next to nothing. A handshake that stalls shows that the queue
//! is full: it is given up, its request is held again, and the number is halved.

use std::time::Duration;

use wakeline_model::Time;

use crate::upstream::dial::CONNECT_TIMEOUT;

/// The first window fits the shortest common listen queue, which is Python's 5.
const FIRST_WINDOW: u32 = 4;
/// The timeout of a handshake, until one has shown how far away the instance is.
const FIRST_TIMEOUT: Duration = Duration::from_millis(100);
const MIN_TIMEOUT: Duration = Duration::from_millis(10);
/// A handshake has stalled when it takes this many times as long as the last.
const SLOWDOWN: u32 = 4;

pub(super) struct Pacer {
    /// The number of requests that have been released, and have no connection yet.
    connecting: u32,
    /// The limit on `connecting`.
    window: u32,
    /// The number of further connections that widen the window by one, once there has been a stall.
    until_wider: Option<u32>,
    timeout: Duration,
    /// The time of the first stall since the last connection.
    stalled_since: Option<Time>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            connecting: 0,
            window: FIRST_WINDOW,
            until_wider: None,
            timeout: FIRST_TIMEOUT,
            stalled_since: None,
        }
    }
}

impl Pacer {
    pub(super) fn has_capacity(&self) -> bool {
        self.connecting < self.window
    }

    /// Counts a released request, and returns how long its handshake may take.
    pub(super) fn release(&mut self) -> Duration {
        self.connecting += 1;
        self.timeout
    }

    /// Records that a released request is no longer connecting, whatever came of it.
    pub(super) fn finish(&mut self) {
        self.connecting -= 1;
    }

    /// Records a success. `handshake` is how long it took, or `None` for a connection that was open
    /// already.
    pub(super) fn connected(&mut self, handshake: Option<Duration>) {
        self.stalled_since = None;
        if let Some(handshake) = handshake {
            self.timeout = MIN_TIMEOUT.max(handshake * SLOWDOWN);
        }
        match &mut self.until_wider {
            Some(left @ 1..) => *left -= 1,
            until_wider => {
                self.window = self.window.saturating_add(1);
                *until_wider = until_wider.and(Some(self.window));
            }
        }
    }

    /// Records a stall, and returns whether the instance is still worth trying. It is not once it
    /// has accepted nothing for as long as any connection may take.
    pub(super) fn stalled(&mut self, timeout: Duration, now: Time) -> bool {
        self.window = (self.window.min(self.connecting) / 2).max(1);
        self.until_wider = Some(self.window);
        self.timeout = self.timeout.max(timeout * 2).min(CONNECT_TIMEOUT / 2);
        let should_retry = now.since(*self.stalled_since.get_or_insert(now)) < CONNECT_TIMEOUT;
        if !should_retry {
            self.stalled_since = None;
        }
        should_retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Releases a whole window, connects all of it, and returns its size.
    fn round_trip(pacer: &mut Pacer) -> usize {
        let released = std::iter::from_fn(|| pacer.has_capacity().then(|| pacer.release())).count();
        for _ in 0..released {
            pacer.connected(Some(Duration::from_millis(1)));
            pacer.finish();
        }
        released
    }

    #[test]
    fn a_server_that_takes_everything_gets_twice_as_many_in_each_round_trip() {
        let mut pacer = Pacer::default();
        assert_eq!([(); 5].map(|()| round_trip(&mut pacer)), [4, 8, 16, 32, 64]);
    }

    #[test]
    fn after_a_stall_the_window_is_small_and_grows_slowly() {
        let mut pacer = Pacer::default();
        for _ in 0..5 {
            round_trip(&mut pacer);
        }
        let timeouts = [(); 8].map(|()| pacer.release());
        assert!(pacer.stalled(timeouts[0], Time::default()));
        for _ in 0..8 {
            pacer.finish();
        }
        assert_eq!([(); 4].map(|()| round_trip(&mut pacer)), [4, 4, 5, 6]);
    }

    #[test]
    fn an_instance_that_takes_nothing_is_asked_less_often_and_then_given_up() {
        let mut pacer = Pacer::default();
        let mut now = Time::default();
        let mut tries = 0;
        loop {
            let timeout = pacer.release();
            now = now + timeout;
            tries += 1;
            if !pacer.stalled(timeout, now) {
                break;
            }
            pacer.finish();
        }
        assert_eq!((tries, now.since(Time::default()).as_millis()), (6, 5600));
    }
}
