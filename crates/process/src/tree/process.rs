//! One row of the process table.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) parent: u32,
    pub(super) is_zombie: bool,
    pub(super) cpu: Duration,
    /// The CPU time of the children that have ended and been waited for.
    pub(super) children_cpu: Duration,
    pub(super) resident_bytes: u64,
}
