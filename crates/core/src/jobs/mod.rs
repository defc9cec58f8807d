//! How many jobs to start, and for which trigger.

mod claims;
mod dispatch;
mod pool;
pub(crate) mod runs;
mod stall;

pub(crate) use self::dispatch::{JobContext, Jobs};
pub(crate) use self::pool::drain_idle;
