//! The instances of one workload, from the action that starts each until it is gone.

mod backoff;
mod discard;
mod freezer;
pub(crate) mod health;
mod outage;
mod set;
mod streams;
mod tracked;

pub(crate) use self::backoff::{FailureStreak, StartBackoff, Urgency, retry_delay};
pub(crate) use self::discard::discards;
pub(crate) use self::freezer::FreezePolicy;
pub(crate) use self::set::{Changes, InstanceSet, count_u32};
pub(crate) use self::streams::StreamDeadlines;
pub(crate) use self::tracked::{Health, Lifecycle, RESUME_GRACE, TrackedInstance};
