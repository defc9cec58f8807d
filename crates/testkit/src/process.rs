//! Signals to processes, by their ids.

use rustix::process::{Pid, Signal};

pub(crate) fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.try_into().unwrap()).unwrap()
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(to_pid(pid), signal).unwrap();
}

/// Returns whether a process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(") Z "));
    rustix::process::test_kill_process(to_pid(pid)).is_ok() && !is_zombie
}
