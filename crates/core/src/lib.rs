//! Every decision made about a workload.
//!
//! Nothing here does I/O or reads a clock. A driver keeps one [`WorkloadState`] per workload, calls
//! [`decide`] whenever an input changes or [`Plan::next`] arrives, and carries out the [`Plan`].
//!
//! This API is internal to Wakeline and may change in any release.

mod backoff;
mod calls;
mod deadlines;
mod decide;
mod foreign_writes;
mod ha;
mod instances;
mod jobs;
mod needs;
mod rate_limit;
mod replica_sync;
mod rolling;
mod rollout;
mod scaler;
mod state;
mod votes;

pub use calls::{AttemptResult, RetryDecision, after_attempt, call_window};
pub use decide::decide;
pub use ha::Membership;
pub use needs::DependencyGraph;
pub use state::WorkloadState;
pub use votes::{QuietBounds, first_votes};
