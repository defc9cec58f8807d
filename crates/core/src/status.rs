//! A workload's condition, as of one decision.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{
    AwakeCause, Condition, Ident, InstanceId, ProbeFailure, Reason, RevisionNumber,
    ScheduledChange, Time, Vote,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub state: State,
    pub desired: u32,
    /// In shadow, the count that someone else has set.
    pub actual: Option<u32>,
    /// The revision that new instances are made from.
    pub revision: RevisionNumber,
    pub reason: Reason,
    pub conditions: Vec<Condition>,
    pub votes: Box<[Vote]>,
    /// When the readings were taken, for the triggers that have to be asked.
    pub read_at: Box<[(Ident, Time)]>,
    pub uses: Vec<AwakeCause>,
    /// Every instance that has not ended.
    pub instances: Vec<InstanceStatus>,
    /// Failures since the workload last ran steadily.
    pub failed: u32,
    pub rollout: Option<Progress>,
    /// When it goes back to `min`, unless it is used first.
    pub sleeps_at: Option<Time>,
    /// Soonest first.
    pub forecast: Box<[ScheduledChange]>,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Asleep => "asleep",
            Self::Waking => "waking",
            Self::Awake => "awake",
            Self::Failing => "failing",
            Self::Paused => "paused",
        }
    }
}

impl InstanceState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
            Self::Frozen => "frozen",
        }
    }
}

impl Status {
    /// For the moment before the first decision.
    pub fn undecided(revision: RevisionNumber) -> Self {
        Self {
            state: State::Asleep,
            desired: 0,
            actual: None,
            revision,
            reason: Reason::EngineUnheard,
            conditions: Vec::new(),
            votes: Box::default(),
            read_at: Box::default(),
            uses: Vec::new(),
            instances: Vec::new(),
            failed: 0,
            rollout: None,
            sleeps_at: None,
            forecast: Box::default(),
        }
    }

    pub fn count(&self, standing: InstanceState) -> usize {
        self.instances.iter().filter(|instance| instance.standing == standing).count()
    }

    /// One line: what is wrong, if anything, and why the count is what it is.
    pub fn summary(&self) -> String {
        let conditions = self.conditions.iter().map(ToString::to_string);
        conditions.chain([self.reason.to_string()]).collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Asleep,
    Waking,
    Awake,
    Failing,
    Paused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceStatus {
    pub id: InstanceId,
    pub revision: RevisionNumber,
    pub trigger: Option<Ident>,
    pub address: Option<SocketAddr>,
    pub standing: InstanceState,
    pub busy: bool,
    pub miss: Option<ProbeFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    Starting,
    Ready,
    /// Out of the routes, and finishing its work.
    Draining,
    /// It has had the stop signal.
    Stopping,
    Frozen,
}

/// A rollout that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub revision: RevisionNumber,
    pub proven: u32,
    pub wanted: u32,
    /// Instances of other revisions that have not ended.
    pub old: u32,
}
