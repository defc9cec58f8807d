//! Runs workloads on Nomad, and keeps their definitions in its variables.
//!
//! A service is one task group, whose count is all that `core` sets. A job is a dispatched child of a
//! parameterized job. An instance is one run of an allocation's main task.
//!
//! Events and listings only say which job has changed. That job is then read again, whole.
//!
//! This API is internal to Wakeline and may change in any release.

mod allocation;
mod api;
mod cache;
mod connection;
mod coordinator;
mod deploy;
mod deployer;
mod dispatch;
mod documents;
mod engine;
mod job;
mod launch;
mod logs;
mod names;
mod observe;
mod ports;
mod progress;
mod refresh;
mod releases;
mod scale;
mod scale_events;
mod spec;
mod store;
mod traefik;
mod usage;
mod validate;
mod volumes;
mod watch;

pub use self::connection::Connection;
pub use self::coordinator::NomadCoordinator;
pub use self::documents::Adoption;
pub use self::engine::{NomadEngine, Settings};
pub use self::names::Namespaces;
pub use self::store::NomadStore;
