//! What stands in a workload's way, and what will happen to it if nothing changes.

use std::fmt;

use crate::{
    Condition, Ident, InstanceId, InstanceState, LimitedBy, ProbeFailure, Reason, RevisionNumber,
    Status, Time,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledChange {
    pub at: Time,
    pub what: ChangeKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// Back to `min`.
    Rest(u32),
    FallBelow(u32),
    Opens {
        trigger: Ident,
        wants: u32,
    },
    Closes(Ident),
    Release(LimitedBy),
    Retry,
    StartTimeout(InstanceId),
    JobTimeout(InstanceId),
    DrainTimeout(InstanceId),
    Kill(InstanceId),
    Deadline(RevisionNumber),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker<'s> {
    Trouble(&'s Condition),
    Starting {
        instances: usize,
        held: u32,
    },
    /// That of the oldest instance that is starting.
    Miss(ProbeFailure),
    /// Every ready instance has all that it may have.
    Full {
        held: u32,
    },
    Draining(usize),
    Stopping(usize),
    Max(u32),
}

impl Status {
    /// What keeps the workload from being as it is wanted, with so many requests `held`.
    pub fn obstacles(&self, held: u32) -> Vec<Blocker<'_>> {
        let some = |standing| Some(self.count(standing)).filter(|count| *count > 0);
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
            self.instances.iter().filter(|instance| instance.standing == InstanceState::Starting);
        let miss = starting.find_map(|instance| instance.miss).map(Blocker::Miss);
        let others = [waiting, miss, capped].into_iter().chain(leaving).flatten();
        self.conditions.iter().map(Blocker::Trouble).chain(others).collect()
    }
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rest(0) => f.write_str("it sleeps, unless it is used"),
            Self::Rest(min) => write!(f, "it goes down to {min}, unless it is used"),
            Self::FallBelow(count) => write!(f, "scale.downWindow lets it fall below {count}"),
            Self::Opens { trigger, wants } => write!(f, "{trigger} opens, and wants {wants}"),
            Self::Closes(trigger) => write!(f, "{trigger} closes"),
            Self::Release(brake) => write!(f, "{brake} may let the count move"),
            Self::Retry => f.write_str("the next instance is tried"),
            Self::StartTimeout(id) => write!(f, "instance {id} fails, unless it gets ready"),
            Self::JobTimeout(id) => write!(f, "job {id} is stopped, unless it ends"),
            Self::DrainTimeout(id) => write!(f, "instance {id} is stopped, busy or not"),
            Self::Kill(id) => write!(f, "instance {id} is killed, unless it exits"),
            Self::Deadline(revision) => {
                write!(f, "revision {revision} fails, unless its rollout makes progress")
            }
        }
    }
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
            Self::Trouble(condition) => condition.fmt(f),
            Self::Starting { instances, held: 0 } => write!(f, "{} not ready yet", are(instances)),
            Self::Starting { instances, held } => {
                write!(f, "{} not ready yet, and {} for that", are(instances), wait(held))
            }
            Self::Miss(miss) => miss.fmt(f),
            Self::Full { held } => write!(f, "{} for room within route.maxInFlight", wait(held)),
            Self::Draining(count) => write!(f, "{} finishing work before a stop", are(count)),
            Self::Stopping(count) => {
                write!(f, "{} still running after the stop signal", are(count))
            }
            Self::Max(max) => write!(f, "more are wanted than scale.max, which is {max}"),
        }
    }
}
