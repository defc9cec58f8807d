//! Runs workloads as containers, through the API that Docker and Podman share.
//!
//! One task follows the daemon's events and keeps a copy of every container's state. An instance is one
//! life of a container, from a start to the next stop, so a container that is kept has many.
//!
//! This API is internal to Wakeline and may change in any release.

mod api;
mod child;
mod container;
mod documents;
mod engine;
mod fitness;
mod follow;
mod freeze;
mod group;
mod launch;
mod logs;
mod network;
mod pull;
mod recipe;
mod traefik;
mod volumes;
mod world;

pub use self::api::Endpoint;
pub use self::engine::{DockerEngine, Settings};
