//! What a decision asks of its driver, which chooses nothing itself.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Availability, Event, Generation, Ident, InstanceId, PeerUpdate, PersistedState, PlatformCheck,
    RevisionNumber, Run, Status, Time,
};

#[derive(Clone, Debug)]
pub struct Plan {
    /// To be saved before `actions` are carried out.
    pub save: Option<PersistedState>,
    /// To be given to the gateway before the next decision's demand is read from it.
    pub routes: RoutingUpdate,
    pub actions: Vec<Action>,
    /// Every instance that should be probed from now on.
    pub probes: Vec<ProbeSpec>,
    /// Triggers that are due. One that is still being read need not be read again.
    pub reads: Vec<PollRequest>,
    /// Whether to measure the instances' CPU and memory now.
    pub measure: bool,
    pub status: Status,
    pub availability: Availability,
    /// To be sent once `routes` have been given to the gateway.
    pub peer_update: Option<PeerUpdate>,
    pub events: Vec<Event>,
    /// When to decide again if no input changes first.
    pub next: Option<Time>,
    /// The same for a driver which knows that traffic stays within [`QuietBounds`](crate::QuietBounds), and so need not be sampled.
    pub next_if_quiet: Option<Time>,
}

/// Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// For an instance that is frozen, this thaws it.
    Start(Start),
    Freeze(InstanceId),
    /// Signal it, and kill it after its `stop_timeout`.
    Stop(InstanceId),
    /// Forget an ended instance and its log.
    Discard(InstanceId),
    SetCount(SetCount),
    /// Have the platform roll out a revision.
    Deploy(Deploy),
}

/// For logs. It leaves out the `run`, whose variables may hold a password.
impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Start(Start { id, revision, .. }) => {
                write!(f, "start {id} of revision {revision}")
            }
            Self::Freeze(id) => write!(f, "freeze {id}"),
            Self::Stop(id) => write!(f, "stop {id}"),
            Self::Discard(id) => write!(f, "discard {id}"),
            Self::SetCount(SetCount { to, .. }) => write!(f, "set the count to {to}"),
            Self::Deploy(Deploy { revision, count, .. }) => {
                write!(f, "deploy {count} of revision {revision}")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetCount {
    pub to: u32,
    /// After any other write, the order is void.
    pub if_version: Generation,
    /// Those that have drained for it.
    pub victims: Vec<InstanceId>,
    /// Whether requests wait for it, so that it should go ahead of other workloads' orders.
    pub has_waiters: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deploy {
    pub revision: RevisionNumber,
    pub run: Arc<Run>,
    pub count: u32,
    /// Those that have drained, because one has to make room at once.
    pub victims: Vec<InstanceId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub id: InstanceId,
    pub revision: RevisionNumber,
    pub run: Arc<Run>,
    pub trigger: Option<Ident>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RoutingUpdate {
    /// The instances that may be given new requests.
    pub serving: Vec<(InstanceId, SocketAddr)>,
    pub refusal: Option<RejectPolicy>,
    /// This replica's share of the route's limit for each instance.
    pub max_in_flight: Option<u32>,
    pub threshold: Option<NotifyThreshold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RejectPolicy {
    /// Hold nothing.
    Paused,
    /// Hold nothing: any instance that started would be of a version that has failed.
    RolloutFailed,
    /// Refuse what is held of the first so many arrivals: a start was tried for them, and failed.
    /// Later ones wait for the next try, so the first request after a repair succeeds.
    CannotStart { arrivals: u64 },
}

/// The one change in demand that is worth an early decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotifyThreshold {
    ArrivalsAbove(u64),
    HeldAbove(u32),
}

impl NotifyThreshold {
    pub fn is_crossed(self, arrivals: u64, held: u32) -> bool {
        match self {
            Self::ArrivalsAbove(level) => arrivals > level,
            Self::HeldAbove(level) => held > level,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeSpec {
    pub id: InstanceId,
    pub address: SocketAddr,
    pub ready: Option<ReadyCheck>,
    /// The path that answers 200 while the instance is at work.
    pub busy: Option<Arc<str>>,
    pub transport: Option<Arc<crate::Transport>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadyCheck {
    Connect,
    /// An answer of any kind, or a connection that stays open.
    Converse,
    /// The same without a word of HTTP.
    Listen,
    /// Any answer to a login but that it is too early for one.
    Postgres,
    Http(Arc<str>),
    Platforms(Arc<PlatformCheck>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PollRequest {
    pub trigger: Ident,
    /// Any reading that began at this time or later will do, so workloads can share one.
    pub since: Time,
}
