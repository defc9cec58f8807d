//! What the outside world reports. Each input is a whole picture, never a change.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    DependencyState, HaRole, Ident, InstanceId, ManagedBy, MissingData, PeerIndex, RevisionNumber,
    Time,
};

#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// What the calendar says. Unlike the time of the decision, it may jump either way.
    pub wall: Time,
    /// `None` until the engine has answered. It may lag, but never goes back to an older picture.
    pub observed: Option<Observed>,
    /// What the engine has to say, such as why it does not answer, or how far a pull has got.
    pub engine_messages: Vec<Arc<str>>,
    pub dependencies: DependencyState,
    pub demand: Demand,
    pub probes: BTreeMap<InstanceId, Probe>,
    pub readings: BTreeMap<Ident, Reading>,
    pub measured: Option<UsageSample>,
    /// Starts that the engine refused since the last decision, and why.
    pub rejected: Vec<(InstanceId, Arc<str>)>,
    /// The same for a revision that was to be deployed.
    pub refused: Option<(RevisionNumber, Arc<str>)>,
    /// Decide the count, and order nothing.
    pub is_shadow: bool,
    pub part: HaRole,
    pub peer_index: PeerIndex,
}

impl Inputs {
    /// Whether requests wait for this workload, here or at one that needs it.
    pub(crate) fn has_waiters(&self) -> bool {
        self.demand.held > 0 || self.dependencies.has_waiters
    }
}

/// A workload's instances as its engine sees them. Ended ones stay until they are discarded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub instances: Vec<Instance>,
    /// They are someone else's: they have no revisions, and are let go rather than stopped for good.
    pub is_adopted: bool,
    pub control: ManagedBy,
}

impl Observed {
    pub fn has_live_instance(&self) -> bool {
        self.instances.iter().any(|instance| !matches!(instance.phase, Phase::Ended(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub revision: RevisionNumber,
    /// The trigger that a job was started for.
    pub trigger: Option<Ident>,
    pub address: Option<SocketAddr>,
    /// Whether a forwarder accepts connections at `address`, even while the app does not.
    pub is_forwarded: bool,
    /// Whether the platform's own check says that it is not ready.
    pub is_unhealthy: bool,
    /// The platform's own check, to be run where `run.ready` names none.
    pub check: Option<Arc<PlatformCheck>>,
    /// By the calendar. `None` while the instance is still being placed.
    pub launched: Option<Time>,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlatformCheck {
    pub address: SocketAddr,
    /// With none, it is enough to connect.
    pub path: Option<Arc<str>>,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Live,
    Frozen,
    /// The platform has chosen to stop it, and waits for its drain.
    Leaving,
    /// It has had the stop signal.
    Stopping,
    Ended(Termination),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Termination {
    /// By the calendar.
    pub at: Time,
    pub exit: Exit,
    /// Whether it had been told to stop.
    pub stopped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    NotLaunched(Arc<str>),
    /// Its platform has ended it or given it up, in these words.
    Ousted(Arc<str>),
    /// It is gone, and nobody saw how.
    Lost,
}

impl Exit {
    /// Where a platform gives a signal as a shell does, as 128 more than its number.
    pub fn of_code(code: i32) -> Self {
        if (129..=192).contains(&code) { Self::Signal(code - 128) } else { Self::Code(code) }
    }
}

/// The gateway's view of a workload. Totals only grow; the averaging happens here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub at: Time,
    pub held: u32,
    /// Calls that are due, and wait in a queue behind those that are held or in flight.
    pub queued: u32,
    pub arrivals: u64,
    /// Time that requests have spent in flight, summed up to `at`.
    pub request_micros: u64,
    /// When a request was last held or in flight.
    pub last_use: Option<Time>,
    /// Every instance that is routed to or still has a request. One that is absent is drained.
    pub instances: BTreeMap<InstanceId, InstanceLoad>,
}

/// The latest request that was use. Long texts are cut short, and the query is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRequest {
    pub at: Time,
    pub method: String,
    pub path: String,
    pub user_agent: String,
}

impl Demand {
    pub fn in_flight(&self) -> u32 {
        self.instances.values().map(|load| load.in_flight).sum()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceLoad {
    pub in_flight: u32,
    /// The HTTP status of the instance's first answer.
    pub first_status: Option<u16>,
}

/// What an instance has said about itself. `None` is no answer yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    pub ready: Option<bool>,
    /// Why it is not ready, for people.
    pub miss: Option<ProbeFailure>,
    pub activity: Option<BusyProbe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeFailure {
    Closed(SocketAddr),
    Silent(SocketAddr),
    Status(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusyProbe {
    pub asked: Time,
    pub busy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The outcome is no older than this.
    pub began: Time,
    pub outcome: MetricValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MetricValue {
    /// A finite number.
    Value(f64),
    /// From a source that says for itself whether it is active, and may bring its own target.
    Stated {
        value: f64,
        target: Option<f64>,
        active: bool,
    },
    /// There was no data, and the trigger's settings have that count as 0.
    EmptyAsZero,
    NoData,
    Failed(Arc<str>),
}

impl MetricValue {
    pub fn value(&self) -> Result<f64, MissingData> {
        match self {
            Self::Value(value) | Self::Stated { value, .. } => Ok(*value),
            Self::EmptyAsZero => Ok(0.0),
            Self::NoData => Err(MissingData::NoData),
            Self::Failed(cause) => Err(MissingData::Failed(Arc::clone(cause))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageSample {
    pub at: Time,
    pub usage: Result<BTreeMap<InstanceId, Usage>, Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Since the instance was launched.
    pub cpu: Duration,
    pub memory_bytes: u64,
}
