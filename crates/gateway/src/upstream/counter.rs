//! The count of Wakeline's own connections to a workload, by which others' are told from them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct ConnectionCounter {
    opened: AtomicU64,
    closed: AtomicU64,
}

/// Dropping it counts its connection as closed.
pub struct CountedConnection(Arc<ConnectionCounter>);

impl ConnectionCounter {
    /// Counts a connection that is about to be opened.
    pub fn open(self: &Arc<Self>) -> CountedConnection {
        self.opened.fetch_add(1, Ordering::Relaxed);
        CountedConnection(Arc::clone(self))
    }

    pub fn opened(&self) -> u64 {
        self.opened.load(Ordering::Relaxed)
    }

    pub fn closed(&self) -> u64 {
        self.closed.load(Ordering::Relaxed)
    }
}

impl Drop for CountedConnection {
    fn drop(&mut self) {
        self.0.closed.fetch_add(1, Ordering::Relaxed);
    }
}
