//! The allocator, and giving freed memory back to the system.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_INTERVAL: Duration = Duration::from_secs(5);

/// mimalloc gives freed memory back at some later allocation, which an idle Wakeline never makes. What it
/// took to read a large file or to hold a burst would stay resident, and no event says when that is over.
#[expect(unsafe_code, reason = "the call has no safe wrapper")]
pub(crate) async fn release_periodically() {
    loop {
        // SAFETY: it has no preconditions, and any thread may call it.
        unsafe { libmimalloc_sys::mi_collect(true) }
        tokio::time::sleep(RELEASE_INTERVAL).await;
    }
}
