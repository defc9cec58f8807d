//! Why a decision went as it did, as plain data.

mod display;

use std::sync::Arc;
use std::time::Duration;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::{Exit, Ident, InstanceId, Resource, RevisionNumber, Time, Unavailable, WorkloadId};

/// What one trigger sees and wants.
#[derive(Clone, Debug, PartialEq)]
pub struct Vote {
    pub trigger: Ident,
    pub evidence: Evidence,
    /// `None` from a trigger that cannot see, which stops the count from falling.
    pub wants: Option<u32>,
    /// Whether this is enough to wake the workload, or to keep it awake.
    pub active: bool,
}

impl Vote {
    /// The number that it has read, in the trigger's own unit.
    pub fn value(&self) -> Option<f64> {
        use Evidence::{Bounds, Concurrency, Exact, Input, Rate, Ratio, Steps, Usage, Value};
        match self.evidence {
            Concurrency { held, in_flight, .. } => Some(f64::from(held) + in_flight),
            Rate { per_second, .. } | Steps { per_second, .. } => Some(per_second),
            Usage { mean, .. } => Some(mean),
            Value { value, .. }
            | Ratio { value, .. }
            | Bounds { value, .. }
            | Exact(value)
            | Input(value) => Some(value),
            _ => None,
        }
    }

    /// What it wants, before that is rounded up.
    pub(crate) fn pressure(&self) -> f64 {
        use Evidence::{Concurrency, Rate, Value};
        match (&self.evidence, self.value()) {
            (
                Concurrency { target: Some(target), .. }
                | Rate { target, .. }
                | Value { target, .. },
                Some(value),
            ) => value / target,
            _ => self.wants.unwrap_or(0).into(),
        }
    }

    /// Whether its last reading has failed, or had no data.
    pub fn is_lost(&self) -> bool {
        matches!(&self.evidence, Evidence::Blind(why) | Evidence::Fallback(why) if *why != MissingData::Unread)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Concurrency {
        held: u32,
        in_flight: f64,
        target: Option<f64>,
    },
    Rate {
        per_second: f64,
        target: f64,
    },
    Window {
        open: bool,
        until: Option<DateTime>,
        within_a_day: bool,
    },
    Usage {
        resource: Resource,
        mean: f64,
        peak: f64,
        target: f64,
    },
    Steps {
        per_second: f64,
        above: f64,
    },
    Value {
        value: f64,
        target: f64,
    },
    Ratio {
        value: f64,
        target: f64,
    },
    Exact(f64),
    Bounds {
        value: f64,
        within: bool,
    },
    /// It is the count of a scale call.
    Called,
    /// It only gives its value to the formula.
    Input(f64),
    /// It would stay, and leaves the vote to another trigger of its group.
    Withheld,
    Blind(MissingData),
    Fallback(MissingData),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingData {
    Unread,
    NoData,
    Failed(Arc<str>),
}

/// Something that keeps a workload awake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AwakeCause {
    Requests {
        held: u32,
        in_flight: u32,
    },
    Trigger(Ident),
    Busy(InstanceId),
    NeededBy(WorkloadId),
    Group(Ident),
    Command,
    Rollout(RevisionNumber),
    Waking,
    /// Instances were found running, a pause ended, or a trigger's outage did.
    FreshStart,
}

/// The rule that set the count.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    EngineUnheard,
    /// This replica does not lead, and shows the count that it finds.
    Following,
    Unled,
    Silent {
        replica: crate::PeerId,
        count: u32,
    },
    Closing,
    /// It is being shut down, and so many jobs have not ended yet.
    Finishing(u32),
    Paused(u32),
    CalledToSleep,
    Vote(Vote),
    Capped {
        vote: Vote,
        max: u32,
    },
    InUse(AwakeCause),
    AlwaysAwake,
    Lingering {
        last: AwakeCause,
        idle: Duration,
    },
    DownWindow {
        count: u32,
        window: Duration,
    },
    Blind {
        count: u32,
    },
    Braked {
        wanted: u32,
        brake: LimitedBy,
        because: Box<Reason>,
    },
    Minimum(u32),
    Idle(Duration),
    Unused,
    /// The messages are left to jobs that have not been seen to take one yet.
    Awaiting {
        vote: Vote,
        waiting: u32,
    },
    /// Jobs are running, and no more are needed.
    Working(u32),
}

impl Reason {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::EngineUnheard => "engine-unheard",
            Self::Following | Self::Unled => "no-leader",
            Self::Silent { .. } => "silent-replica",
            Self::Closing | Self::Finishing(_) => "closing",
            Self::Paused(_) => "paused",
            Self::CalledToSleep => "scale-call",
            Self::Vote(_) => "vote",
            Self::Capped { .. } => "max",
            Self::InUse(_) => "in-use",
            Self::AlwaysAwake => "always-awake",
            Self::Lingering { .. } => "idle-time",
            Self::DownWindow { .. } => "down-window",
            Self::Blind { .. } => "missing-data",
            Self::Braked { .. } => "pace",
            Self::Minimum(_) => "min",
            Self::Idle(_) | Self::Unused => "unused",
            Self::Awaiting { .. } | Self::Working(_) => "jobs-suffice",
        }
    }
}

/// The setting that keeps the count from being what is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitedBy {
    UpWindow,
    Limits,
    Cooldown,
    Disabled,
    Paused,
}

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
    FutileJobs,
    Blind {
        trigger: Ident,
        blindness: MissingData,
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

/// Why an instance does not count any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Exit(Exit),
    StartTimeout(Duration),
    Timeout(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutFailure {
    Deadline(Duration),
    Instances(Failure),
    Platform(Arc<str>),
}

/// Something worth one line in the log.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Scaled {
        from: u32,
        to: u32,
        reason: Reason,
    },
    JobsStarted {
        count: u32,
        reason: Reason,
    },
    InstanceFailed {
        id: InstanceId,
        failure: Failure,
    },
    DrainTimedOut(InstanceId),
    /// It was told to stop, and had to be killed.
    StopTimedOut(InstanceId),
    /// In shadow, either count has changed.
    Compared {
        actual: u32,
        desired: u32,
        reason: Reason,
    },
    TriggerLost {
        trigger: Ident,
        blindness: MissingData,
    },
    TriggerBack(Ident),
    CountedAsZero(Ident),
    RolloutBegan(RevisionNumber),
    RolloutComplete(RevisionNumber),
    RolloutFailed {
        revision: RevisionNumber,
        why: RolloutFailure,
        back_to: Option<RevisionNumber>,
    },
}

impl Event {
    /// A stable name for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Scaled { from: 0, .. } => "wake",
            Self::Scaled { to: 0, .. } => "sleep",
            Self::Scaled { .. } => "scale",
            Self::JobsStarted { .. } => "jobs-started",
            Self::InstanceFailed { .. } => "instance-failed",
            Self::DrainTimedOut(_) => "drain-timed-out",
            Self::StopTimedOut(_) => "stop-timed-out",
            Self::Compared { .. } => "compared",
            Self::TriggerLost { .. } => "trigger-lost",
            Self::TriggerBack(_) => "trigger-back",
            Self::CountedAsZero(_) => "counted-as-zero",
            Self::RolloutBegan(_) => "rollout-began",
            Self::RolloutComplete(_) => "rollout-complete",
            Self::RolloutFailed { .. } => "rollout-failed",
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::InstanceFailed { .. }
                | Self::DrainTimedOut(_)
                | Self::StopTimedOut(_)
                | Self::TriggerLost { .. }
                | Self::RolloutFailed { .. }
        )
    }
}
