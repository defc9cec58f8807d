//! Replacing one revision with the next, and going back when the new one fails.

mod progress;
pub(crate) mod release;
mod rolling;

pub(crate) use self::progress::{Rollout, RolloutContext};
pub(crate) use self::rolling::RollingUpdate;
