//! What the user asked for, in the one shape that every file format is read into.
//!
//! Stores keep these types as JSON, so a new field needs a default and an old one keeps its name.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Constraint, FormulaTrigger, Function, Ident, Name, Route, Scale, Signal, StopSignal, TargetRef,
    Trigger, Volume, WorkloadId,
};

/// A workload, and who may change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub origin: Origin,
    pub workload: Arc<Workload>,
    /// What was submitted, where an API has to give that back.
    pub text: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A file that `up` watches, by absolute path.
    File(Arc<std::path::Path>),
    Api,
    /// Something on the engine's platform, in words.
    Platform(Arc<str>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the watched file {}", path.display()),
            Self::Api => f.write_str("`wakeline apply` or an API call"),
            Self::Platform(object) => f.write_str(object),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub id: WorkloadId,
    pub kind: Kind,
    pub run: Arc<Run>,
    pub route: Option<Route>,
    pub scale: Scale,
    pub triggers: Vec<Trigger>,
    pub rollout: RolloutPolicy,
    /// In its own namespace.
    pub needs: Vec<Name>,
    /// The members of a group wake and sleep as one, whatever their namespaces.
    pub groups: Vec<Ident>,
    /// Only a service with a route has one.
    pub function: Option<Arc<Function>>,
}

impl Workload {
    /// Whether a platform's own HTTP check can reach its instances.
    pub fn speaks_plain_http(&self) -> bool {
        let transport = self.route.as_ref().and_then(|route| route.transport.as_ref());
        transport.is_none_or(|transport| {
            transport.tls.is_none() && transport.protocol != crate::Protocol::Http2
        })
    }

    /// With no route, no triggers and no dependencies.
    pub fn new(id: WorkloadId, kind: Kind, run: Run, scale: Scale) -> Self {
        let run = Arc::new(run);
        let rollout = RolloutPolicy::for_max(scale.max);
        Self {
            id,
            kind,
            run,
            route: None,
            scale,
            triggers: Vec::new(),
            rollout,
            needs: Vec::new(),
            groups: Vec::new(),
            function: None,
        }
    }

    /// A workload with no route has no setting for this, and gets the default.
    pub fn drain_timeout(&self) -> Duration {
        self.route.as_ref().map_or(Route::DRAIN_TIMEOUT, |route| route.drain_timeout)
    }

    /// How long a leaving instance may go on saying that it is busy. There is no limit unless one
    /// is written, for this or for the route's drain.
    pub fn busy_timeout(&self) -> Option<Duration> {
        let of_route = Some(self.drain_timeout()).filter(|limit| *limit != Route::DRAIN_TIMEOUT);
        self.scale.busy_timeout.or(of_route)
    }

    /// Whether its instances may have work that no timeout ends, and that a deletion has to wait for.
    pub fn has_open_ended_work(&self) -> bool {
        self.kind == Kind::Job || self.run.busy.is_some()
    }

    /// Whether it has volumes, and is meant never to run two instances at once.
    pub fn has_exclusive_volumes(&self) -> bool {
        !self.run.volumes.is_empty() && self.scale.max == 1 && self.rollout.surge == 0
    }

    pub fn formula(&self) -> Option<(&Ident, &FormulaTrigger)> {
        self.triggers.iter().find_map(|trigger| match &trigger.signal {
            Signal::Formula(composite) => Some((&trigger.name, &**composite)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Runs until it is stopped.
    Service,
    /// Runs to completion.
    Job,
}

/// Everything that an instance is made from. A change here makes a revision.
///
/// It has at least one of `program`, `image` and `adopt`, and each engine uses what it can.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub program: Option<Program>,
    pub image: Option<Arc<str>>,
    /// In place of the image's own arguments.
    pub args: Vec<String>,
    pub adopt: Option<TargetRef>,
    /// Empty where there is no program to run in it.
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Variables whose values are secrets.
    pub secret_env: BTreeMap<String, Ident>,
    pub env_file: Option<PathBuf>,
    pub port: Option<NonZeroU16>,
    /// In place of `port`, the name that the port has in each adopted pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_name: Option<Name>,
    /// A container's limit, and what a `cpu` trigger's percentage refers to in place of one core.
    pub millicores: Option<NonZeroU32>,
    /// A container's limit, and what a `memory` trigger's percentage refers to.
    pub memory_bytes: Option<NonZeroU64>,
    /// Whether a container may write only to `/tmp`.
    pub read_only: bool,
    /// Where on a cluster it may run.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub constraints: Box<[Constraint]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub volumes: Box<[Volume]>,
    pub secrets: Vec<Ident>,
    pub ready: Option<Arc<str>>,
    pub busy: Option<Arc<str>>,
    pub start_timeout: Duration,
    /// With none, it is the image's own, or SIGTERM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<StopSignal>,
    pub stop_timeout: Duration,
    /// How long a job may run.
    pub timeout: Option<Duration>,
}

impl Run {
    pub fn new(program: Program, dir: PathBuf) -> Self {
        Self { program: Some(program), dir, ..Self::default() }
    }

    /// Every secret that an instance is given, some perhaps twice.
    pub fn secret_names(&self) -> impl Iterator<Item = &Ident> {
        self.secrets.iter().chain(self.secret_env.values())
    }

    /// Whether it describes a container or a platform's object, whose `port` is not the host's.
    pub fn is_contained(&self) -> bool {
        self.image.is_some() || self.adopt.is_some()
    }
}

impl Default for Run {
    fn default() -> Self {
        Self {
            program: None,
            image: None,
            args: Vec::new(),
            adopt: None,
            dir: PathBuf::new(),
            env: BTreeMap::new(),
            secret_env: BTreeMap::new(),
            env_file: None,
            port: None,
            port_name: None,
            volumes: Box::default(),
            stop_signal: None,
            millicores: None,
            memory_bytes: None,
            read_only: false,
            constraints: Box::default(),
            secrets: Vec::new(),
            ready: None,
            busy: None,
            start_timeout: Duration::from_mins(5),
            stop_timeout: Duration::from_secs(30),
            timeout: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program and its arguments.
    Command(Vec<String>),
    /// One line for `sh -c`.
    Shell(String),
}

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
