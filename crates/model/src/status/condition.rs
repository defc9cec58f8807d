//! What is wrong with a workload, apart from why its count is what it is.

use std::sync::Arc;

use crate::{
    Failure, Ident, MissingData, RevisionNumber, RolloutFailure, Time, Unavailable, WorkloadId,
};

/// Something wrong that does not itself set the count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Engine(Arc<str>),
    Needs(WorkloadId, Unavailable),
    CannotStart(Failure),
    JobsKeepFailing(Failure),
    Replacing(Failure),
    BackingOff {
        rounds: u32,
        last: Failure,
    },
    JobsMakeNoProgress,
    MissingData {
        trigger: Ident,
        missing: MissingData,
    },
    /// `since` is by the calendar.
    EmptyAsZero {
        trigger: Ident,
        since: Time,
    },
    RolledBack {
        failed: RevisionNumber,
        why: RolloutFailure,
    },
    UnavailableAtFirst,
    /// For the end of something on the platform.
    Waiting {
        what: Arc<str>,
        count: u32,
    },
    /// After the failure of a rollout that its owner ran.
    Held {
        why: Arc<str>,
        count: u32,
    },
    /// Someone else has written the count lately.
    Overwritten {
        writer: Arc<str>,
        times: u32,
    },
    /// The count is not what it would be, if this Wakeline were more than a shadow.
    Differs {
        actual: u32,
        desired: u32,
        is_routed: bool,
    },
}

impl Condition {
    /// From this many writes by someone else on, [`Condition::Overwritten`] is no accident.
    pub const WRITE_CONFLICT: u32 = 3;
}
