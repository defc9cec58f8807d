//! Runs instances as local processes.
//!
//! Each instance has a folder, and a *shim*: a small parent process that keeps its log, carries out
//! its stop and records its exit, whether or not Wakeline is running. The engine reaches a shim
//! through the socket in its folder, never by process id, so it cannot mistake another process for
//! it.
//!
//! This API is internal to Wakeline and may change in any release.

mod cgroup;
mod engine;
mod folder;
mod launch;
mod log;
mod orphans;
mod ports;
mod protocol;
mod registry;
pub mod shim;
mod spawner;
mod tree;
mod user;
mod validate;

pub use engine::ProcessEngine;
pub use ports::Port;
