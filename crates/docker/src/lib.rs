//! Runs workloads as containers, through the API that Docker and Podman share.
//!
//! One task follows the daemon's events and keeps a copy of every container's state. An instance is one
//! run of a container, from a start to the next stop, so a container that is kept has many.
//!
//! This API is internal to Wakeline and may change in any release.

mod api;
mod cache;
mod container;
mod documents;
mod engine;
mod freeze;
mod launch;
mod logs;
mod network;
mod pull;
mod spec;
mod traefik;
mod validate;
mod volumes;
mod watch;
mod watchdog_probe;
mod workload_entry;

pub use self::api::Endpoint;
pub use self::engine::{DockerEngine, Settings};
