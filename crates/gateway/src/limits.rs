//! How much the gateway takes on, and how long it waits for a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) const MAX_HEAD: u32 = 64 << 10;
/// On one HTTP/2 connection of a client's.
pub(crate) const MAX_STREAMS: u32 = 256;
/// What may be sent ahead on each HTTP/2 stream. A connection's window is the sum of its streams', so that
/// those which are held or slow cannot starve the others.
pub(crate) const STREAM_WINDOW: u32 = 128 << 10;
/// How long a client may send none of its body, or take none of its answer.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// Over all workloads.
    pub held: usize,
    /// From a head's first byte to its last. Also for a TLS handshake.
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
}

/// Counts what there may be only so much of.
#[derive(Clone)]
pub(crate) struct Limit(Arc<(AtomicUsize, usize)>);

/// Tallied until it is dropped.
pub(crate) struct LimitGuard(Limit);

impl Limit {
    pub(crate) fn new(most: usize) -> Self {
        Self(Arc::new((AtomicUsize::new(0), most)))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.0.load(Ordering::Relaxed)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.count() >= self.0.1
    }

    /// Whether less than a tenth of the room is left.
    pub(crate) fn is_crowded(&self) -> bool {
        self.count() >= self.0.1 - self.0.1 / 10
    }

    /// Whether or not there is room.
    pub(crate) fn add(&self) -> LimitGuard {
        self.0.0.fetch_add(1, Ordering::Relaxed);
        LimitGuard(self.clone())
    }
}

impl Drop for LimitGuard {
    fn drop(&mut self) {
        self.0.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Whether it is this machine that has run out of something, and not the other end that has failed.
pub(crate) fn is_exhaustion(error: &std::io::Error) -> bool {
    use rustix::io::Errno;
    let all = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::ADDRNOTAVAIL];
    Errno::from_io_error(error).is_some_and(|errno| all.contains(&errno))
}
