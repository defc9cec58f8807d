//! Runs workloads as containers, through the API that Docker and Podman share.
//!
//! One task watches the daemon's events and keeps a cache of every container's state. An instance
//! is one run of a container, from a start to the next stop, so a container that is kept has many.
//!
//! Each module uses only those above it:
//!
//! | Module | Its job |
//! |---|---|
//! | `client` | Speaks the daemon's HTTP API |
//! | `cache` | Holds the containers, their services, and each workload's instances |
//! | `store` | Keeps the services across restarts |
//! | `daemon` | Refreshes the cache through the client |
//! | `observe` | Reports instances, addresses, usage, logs, direct use and what blocks a start |
//! | `apply` | Starts, freezes, stops and removes containers |
//! | `source` | Turns labels into documents |
//! | `validate` | Finds what keeps a workload from running |
//! | `watcher` | Follows the daemon's events |
//! | `engine` | Implements Wakeline's traits with all of these |
//!
//! This API is internal to Wakeline and may change in any release.

mod apply;
mod cache;
mod client;
mod daemon;
mod engine;
#[cfg(test)]
mod fixtures;
mod observe;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod validate;
mod watcher;

pub use self::client::Endpoint;
pub use self::engine::{DockerEngine, Settings};
pub use self::store::refuse_newer;
