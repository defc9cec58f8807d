//! One workload's share of the gateway: its hold queue, its endpoints and its counts.
//!
//! All of them are behind one lock, which a warm request takes once to be admitted and once when it
//! ends.

pub(crate) mod admission;
mod backend;
mod balancer;
mod handle;
mod hold_queue;
mod outlier;
mod pacer;
mod permit;
mod state;
mod stats;
#[cfg(test)]
mod tests;

pub(crate) use self::backend::Backend;
pub use self::handle::{Counters, Service};
pub(crate) use self::permit::Permit;
pub(crate) use self::stats::RequestSummary;
pub use self::stats::ResponseStats;
