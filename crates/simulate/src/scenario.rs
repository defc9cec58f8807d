//! The parameters of a replay.

use std::time::Duration;

use wakeline_model::{Kind, Signal, Time, Workload};

/// The span of time that is replayed.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub from: Time,
    pub to: Time,
}

/// The time that a workload takes to start and to work.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub start: Duration,
    /// The duration of a request for which the trace has none.
    pub work: Duration,
}

/// The way in which a workload receives the rows of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The rows are requests.
    Server,
    /// The rows are messages in the queue that its triggers read. An instance takes one at a time.
    Consumer,
    Neither,
}

/// The times at which traffic is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// Traffic is sampled as often as a real Wakeline does.
    Always,
    /// Traffic is not sampled while it cannot change the count, which is most of the time.
    WhereItMatters,
}

impl Role {
    pub fn of(workload: &Workload) -> Self {
        let is_polled =
            workload.triggers.iter().any(|trigger| matches!(trigger.signal, Signal::Polled(_)));
        if workload.route.is_some() {
            Self::Server
        } else if is_polled || workload.kind == Kind::Job {
            Self::Consumer
        } else {
            Self::Neither
        }
    }
}

impl Period {
    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }
}
