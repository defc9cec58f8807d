//! The cache as a whole, and the lock and the signals through which the engine's tasks share it.

mod cluster;
mod shared;

pub(crate) use self::cluster::ClusterState;
pub(crate) use self::shared::{SharedState, TaskReceiver};
