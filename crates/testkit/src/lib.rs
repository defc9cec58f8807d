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
mod outcome;
mod process;
mod receiver;
#[cfg(target_os = "linux")]
mod replicas;
mod servers;
mod wait;
mod wakeline;

pub use rustix::process::Signal;
pub use wakeline_process::Port;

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
pub use self::outcome::Outcome;
pub use self::process::{is_alive, signal};
pub use self::receiver::Receiver;
#[cfg(target_os = "linux")]
pub use self::replicas::{Cluster, Replicas};
pub use self::servers::{Prometheus, Redis, Server, python_script};
pub use self::wait::{PATIENCE, stays, wait_for};
pub use self::wakeline::{Entry, Wakeline};
