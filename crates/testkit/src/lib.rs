//! Drives the real binary, for tests and benchmarks. Every helper panics when it fails.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

mod browser;
mod certificates;
#[cfg(target_os = "linux")]
mod docker;
mod http;
#[cfg(target_os = "linux")]
mod kubernetes;
pub mod manifests;
pub mod measure;
mod middleman;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod nomad;
mod receiver;
#[cfg(target_os = "linux")]
mod replicas;
mod servers;
mod wakeline;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::browser::Browser;
pub use self::certificates::certify;
#[cfg(target_os = "linux")]
pub use self::docker::{Docker, output_of};
pub use self::http::{Answer, Connection, Traffic, balancing};
#[cfg(target_os = "linux")]
pub use self::kubernetes::Kubernetes;
pub use self::middleman::Middleman;
#[cfg(target_os = "linux")]
pub use self::nomad::Nomad;
pub use self::receiver::Receiver;
#[cfg(target_os = "linux")]
pub use self::replicas::{Cluster, Replicas};
pub use self::servers::{Prometheus, Redis, Server, python_script};
pub use self::wakeline::{Entry, Outcome, Wakeline};

/// Long enough that only a fault runs into it.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Looks until `wanted` accepts what it sees, and returns that.
#[track_caller]
pub fn wait_for<T: Debug>(mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if wanted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Fails as soon as `wanted` rejects what it sees. For showing that something does not happen.
#[track_caller]
pub fn stays<T: Debug>(seconds: f64, mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) {
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < seconds {
        let seen = look();
        assert!(wanted(&seen), "changed after {:?} to {seen:#?}", began.elapsed());
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub use rustix::process::Signal;
pub use wakeline_process::Port;

fn pid(pid: u32) -> rustix::process::Pid {
    rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap()
}

pub fn signal(process: u32, signal: Signal) {
    rustix::process::kill_process(pid(process), signal).unwrap();
}

pub fn is_alive(process: u32) -> bool {
    let zombie = std::fs::read_to_string(format!("/proc/{process}/stat"))
        .is_ok_and(|stat| stat.contains(") Z "));
    rustix::process::test_kill_process(pid(process)).is_ok() && !zombie
}
