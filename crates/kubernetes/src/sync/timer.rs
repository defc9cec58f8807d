//! The periodic refresh of whatever changes without a watch event.

use std::sync::Arc;
use std::time::Duration;

use crate::state::{ClusterState, SharedState};

const TICK: Duration = Duration::from_secs(3);
const TICKS_PER_SLOW_REFRESH: u32 = 10;

pub(crate) async fn run_timer_loop(state: Arc<SharedState>) {
    for tick in (1..=TICKS_PER_SLOW_REFRESH).cycle() {
        tokio::time::sleep(TICK).await;
        state.update(|state| {
            state.fetched.invalidate_targets_and_failures();
            if tick == TICKS_PER_SLOW_REFRESH {
                state.fetched.invalidate_unwatched(&state.namespaces, &state.watches);
                refresh_taken_over(state);
            }
            state.recompute_where(|entry| entry.needs_recheck);
        });
    }
}

/// Queues the objects that were taken over from a running KEDA, to keep their `lastActiveTime`
/// fresh.
fn refresh_taken_over(state: &mut ClusterState) {
    if !state.groups.keda_runs {
        return;
    }
    for group in state.groups.by_document.values() {
        state.write_queue.enqueue_all(group.generated.iter().chain([&group.primary]));
    }
}
