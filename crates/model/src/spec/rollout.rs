//! The settings by which a new revision replaces the old one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutPolicy {
    pub surge: u32,
    pub settle: Duration,
    pub deadline: Deadline,
}

impl RolloutPolicy {
    /// Returns the default policy. A program that is limited to one instance may not tolerate two
    /// copies, so it gets no surge.
    pub fn for_max(max: u32) -> Self {
        Self {
            surge: u32::from(max > 1),
            settle: Duration::from_secs(2),
            deadline: Deadline::Unset,
        }
    }
}

/// The time that a rollout may go without progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deadline {
    /// The deadline is long enough for one instance to stop, and for another to start and settle.
    Unset,
    Never,
    After(Duration),
}

impl Deadline {
    /// Converts a limit as files write it, where 0 means no deadline.
    pub fn of(limit: Duration) -> Self {
        if limit.is_zero() { Self::Never } else { Self::After(limit) }
    }
}
