//! Connections that have fallen silent, and so are not use.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use crate::service::Permit;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Whether a tunnel has carried anything lately.
#[derive(Default)]
pub(crate) struct ActivityFlag {
    seen: AtomicBool,
    notifier: Notify,
}

impl ActivityFlag {
    /// Holds `permit` until the connection has been silent for its route's limit, and again when it stirs.
    /// Returns if its instance leaves in a silence, since one that is frozen would never close it.
    pub(crate) async fn count_as_use(&self, permit: Permit) {
        let park = permit.park();
        let mut held = Some(permit);
        let limit = park.silence_limit();
        while let Some(limit) = limit {
            tokio::time::sleep(limit).await;
            if !self.seen.swap(false, Ordering::Relaxed) {
                drop(held.take());
                while !self.seen.swap(false, Ordering::Relaxed) {
                    let _ = tokio::time::timeout(LOOK_EVERY, self.notifier.notified()).await;
                    if park.is_gone() {
                        return;
                    }
                }
                held = park.resume();
            }
        }
        std::future::pending().await
    }

    pub(crate) fn note(&self) {
        if !self.seen.swap(true, Ordering::Relaxed) {
            self.notifier.notify_one();
        }
    }
}
