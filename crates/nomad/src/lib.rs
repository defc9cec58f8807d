//! Runs workloads on Nomad, and keeps their definitions in its variables.
//!
//! A service is one task group, whose count is all that `core` sets. A job is a dispatched child of a
//! parameterized job. An instance is one life of an allocation's main task.
//!
//! Events and listings only say which job has changed. That job is then read again, whole.
//!
//! This API is internal to Wakeline and may change in any release.

mod allocation;
mod api;
mod assembly;
mod authorship;
mod connection;
mod deploy;
mod dispatch;
mod documents;
mod engine;
mod fitness;
mod follow;
mod job;
mod launch;
mod logs;
mod names;
mod progress;
mod reach;
mod recipe;
mod refresh;
mod registry;
mod releases;
mod scale;
mod seen;
mod store;
mod traefik;
mod usage;
mod volumes;
mod world;

pub use self::assembly::NomadAssembly;
pub use self::connection::Connection;
pub use self::documents::Adoption;
pub use self::engine::{NomadEngine, Settings};
pub use self::names::Namespaces;
pub use self::store::NomadStore;
