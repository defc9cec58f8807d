//! How many held requests the memory of this process has room for.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const MAX_HELD: u64 = 50_000;
/// A held request takes about 20 kB, and those may have half of the memory.
const BYTES_PER_HELD_REQUEST: u64 = 40 << 10;

/// Returns the default of `--max-held`. Without it, a burst at sleeping workloads could get the
/// gateway killed, with all of its routes.
pub(super) fn default_max_held() -> usize {
    let room = limit().map_or(MAX_HELD, |bytes| bytes / BYTES_PER_HELD_REQUEST);
    if room < MAX_HELD {
        tracing::info!(
            "the memory has room for {room} held requests; --max-held sets another limit"
        );
    }
    room.clamp(1, MAX_HELD) as usize
}

/// Returns the bytes that the control group allows, or that the machine has if those are fewer.
fn limit() -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let own_process = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(own_process, false, ProcessRefreshKind::nothing());
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}
