//! The workload model and every decision made about a workload.
//!
//! Nothing here does I/O or reads a clock. A driver keeps one [`WorkloadState`] per workload, calls
//! [`decide`] whenever an input changes or [`Plan::next`] arrives, and carries out the [`Plan`].
//!
//! This API is internal to Wakeline and may change in any release.

mod backoff;
mod constraint;
mod control;
mod cron_schedule;
mod cron_window;
mod decide;
mod diagnostic;
mod forecast;
mod foreign_writes;
mod formula;
mod function;
mod ha;
mod histogram;
mod history;
mod inputs;
mod instances;
mod jobs;
mod name;
mod needs;
mod path;
mod persisted;
mod plan;
mod rate_limit;
mod reason;
mod replica_sync;
mod rolling;
mod rollout;
mod route;
mod rule;
mod scale;
mod scaler;
mod signal;
mod state;
mod status;
mod text;
mod time;
mod trigger;
mod volume;
mod votes;
mod workload;

pub use constraint::{Constraint, InvalidConstraint};
pub use control::{Generation, ManagedBy, Scalability, ScaleTarget, TemplateHash, VictimOrder};
pub use cron_schedule::CronSchedule;
pub use cron_window::{CronWindow, Edge, Expression, InvalidSchedule, Window, Zone};
pub use decide::decide;
pub use diagnostic::{Diagnostic, Severity};
pub use forecast::{Blocker, ChangeKind, ScheduledChange};
pub use formula::{Formula, InvalidFormula};
pub use function::{AttemptResult, Function, Retry, RetryDecision};
pub use ha::{FollowerReport, HaRole, LeaderUpdate, Membership, PeerId, PeerIndex, PeerUpdate};
pub use histogram::Histogram;
pub use history::{History, Point, Span, Totals};
pub use inputs::{
    BusyProbe, Demand, Exit, Inputs, Instance, InstanceLoad, LastRequest, MetricValue, Observed,
    Phase, PlatformCheck, Probe, ProbeFailure, Reading, Termination, Usage, UsageSample,
};
pub use name::{Ident, InstanceId, InvalidName, Name, RevisionNumber, TargetRef, WorkloadId};
pub use needs::{Availability, DependencyGraph, DependencyState, Unavailable, topological_order};
pub use path::{has_dot_segment, is_under, normalize_path};
pub use persisted::{Cause, PersistedState, Revision, Verdict};
pub use plan::{
    Action, Deploy, NotifyThreshold, Plan, PollRequest, ProbeSpec, ReadyCheck, RejectPolicy,
    RoutingUpdate, SetCount, Start,
};
pub use reason::{
    AwakeCause, Condition, Event, Evidence, Failure, LimitedBy, MissingData, Reason,
    RolloutFailure, Vote,
};
pub use route::{
    Fallbacks, HeaderRules, Hold, HostPattern, Match, Protocol, Quiet, ReservedHost, Route,
    RouteKey, StaticResponse, StaticRoute, Transport, UpstreamTls,
};
pub use rule::{Adjustment, Rule, StepLimits, Threshold};
pub use scale::{Behavior, Fallback, Limit, Pause, Scale, ScalingPolicy, Select, Sleep, Step};
pub use signal::StopSignal;
pub use state::{Command, CommandError, SubmitSource, WorkloadState};
pub use status::{InstanceState, InstanceStatus, Progress, State, Status};
pub use text::{
    BadEncoding, MAX_DURATION, decode_text, parse_boolean, parse_duration, parse_quantity,
    split_number,
};
pub use time::{DisplayDuration, Time};
pub use trigger::{
    FormulaTrigger, KeyError, KeyErrorKind, Level, Polled, Rate, Resource, Setting, Settings,
    Signal, Target, Trigger, TriggerType, ValidatedTrigger,
};
pub use volume::Volume;
pub use votes::{QuietBounds, first_votes};
pub use workload::{Deadline, Definition, Kind, Origin, Program, RolloutPolicy, Run, Workload};
