//! What a decision asks an engine to do.

use std::fmt;
use std::sync::Arc;

use crate::{Generation, Ident, InstanceId, RevisionNumber, Run};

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
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
    pub if_generation: Generation,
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
