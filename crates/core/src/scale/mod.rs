//! From votes and use to the number of instances that a service should have.

mod rate_limit;
mod scaler;
mod wake;

pub(crate) use self::scaler::{Proposal, Scaler, Usage};
pub(crate) use self::wake::Wake;
