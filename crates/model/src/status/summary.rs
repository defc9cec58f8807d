//! A workload's condition, as of one decision.

use std::fmt;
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
            reason: Reason::EngineUnavailable,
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

    pub fn count(&self, state: InstanceState) -> usize {
        self.instances.iter().filter(|instance| instance.state == state).count()
    }

    /// What keeps the workload from being as it is wanted, with so many requests `held`.
    pub fn blockers(&self, held: u32) -> Vec<Blocker<'_>> {
        let some = |state| Some(self.count(state)).filter(|count| *count > 0);
        let waiting = match some(InstanceState::Starting) {
            Some(instances) => Some(Blocker::Starting { instances, held }),
            None => some(InstanceState::Ready).filter(|_| held > 0).map(|_| Blocker::Full { held }),
        };
        let capped = match self.reason {
            Reason::Capped { max, .. } => Some(Blocker::Max(max)),
            _ => None,
        };
        let leaving = [
            some(InstanceState::Draining).map(Blocker::Draining),
            some(InstanceState::Stopping).map(Blocker::Stopping),
        ];
        let mut starting =
            self.instances.iter().filter(|instance| instance.state == InstanceState::Starting);
        let failure = starting.find_map(|instance| instance.failure).map(Blocker::ProbeFailed);
        let others = [waiting, failure, capped].into_iter().chain(leaving).flatten();
        self.conditions.iter().map(Blocker::Condition).chain(others).collect()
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
    pub state: InstanceState,
    pub busy: bool,
    pub failure: Option<ProbeFailure>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker<'s> {
    Condition(&'s Condition),
    Starting {
        instances: usize,
        held: u32,
    },
    /// That of the oldest instance that is starting.
    ProbeFailed(ProbeFailure),
    /// Every ready instance has all that it may have.
    Full {
        held: u32,
    },
    Draining(usize),
    Stopping(usize),
    Max(u32),
}

impl fmt::Display for Blocker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let so_many = |count: usize, one, several| match count {
            1 => format!("1 {one}"),
            _ => format!("{count} {several}"),
        };
        let are = |count| so_many(count, "instance is", "instances are");
        let wait = |held: u32| so_many(held as usize, "request waits", "requests wait");
        match *self {
            Self::Condition(condition) => condition.fmt(f),
            Self::Starting { instances, held: 0 } => write!(f, "{} not ready yet", are(instances)),
            Self::Starting { instances, held } => {
                write!(f, "{} not ready yet, and {} for that", are(instances), wait(held))
            }
            Self::ProbeFailed(failure) => failure.fmt(f),
            Self::Full { held } => write!(f, "{} for room within route.maxInFlight", wait(held)),
            Self::Draining(count) => write!(f, "{} finishing work before a stop", are(count)),
            Self::Stopping(count) => {
                write!(f, "{} still running after the stop signal", are(count))
            }
            Self::Max(max) => write!(f, "more are wanted than scale.max, which is {max}"),
        }
    }
}
