//! How a new revision replaces the old one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutPolicy {
    pub surge: u32,
    pub settle: Duration,
    pub deadline: Deadline,
}

impl RolloutPolicy {
    /// A program that is limited to one instance may not bear two copies, so it gets no surge.
    pub fn for_max(max: u32) -> Self {
        Self {
            surge: u32::from(max > 1),
            settle: Duration::from_secs(2),
            deadline: Deadline::Unset,
        }
    }
}

/// How long a rollout may go without progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deadline {
    /// Long enough for one instance to stop, and for another to start and settle.
    Unset,
    Never,
    After(Duration),
}

impl Deadline {
    /// As files write it: 0 is none.
    pub fn of(limit: Duration) -> Self {
        if limit.is_zero() { Self::Never } else { Self::After(limit) }
    }
}
