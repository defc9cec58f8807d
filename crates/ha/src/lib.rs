//! Several Wakelines on one cluster. The cluster's lock says who leads, and its store who else there is.
//!
//! Each follower keeps one connection to the leader, with reports going up and updates coming down.
//! Definitions do not travel on it: the leader only says which records in the store have changed.
//!
//! This API is internal to Wakeline and may change in any release.

mod client;
mod election;
mod follower;
mod forward;
mod leader;
mod listener;
mod protocol;
mod replicas;
mod tls;

pub use self::election::Election;
pub use self::protocol::Service;
pub use self::replicas::{Replicas, forward};
