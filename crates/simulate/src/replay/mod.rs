//! The gateway and the engine, as `core` would meet them, moved from one event to the next.

mod busy_periods;
mod platform;
mod service;
mod workload;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use wakeline_core::DependencyGraph;
use wakeline_model::{Kind, Signal, Time, Workload, WorkloadId};

use self::workload::SimWorkload;
use crate::{Load, Report};

/// Events between two reports of progress.
const STRIDE: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub from: Time,
    pub to: Time,
}

/// How fast a workload is.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub start: Duration,
    /// For a request whose own time is not known.
    pub work: Duration,
}

/// What the rows of a trace are to a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Requests.
    Server,
    /// Messages in the queue that its triggers read. An instance takes one at a time.
    Consumer,
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// As often as a real Wakeline does.
    Always,
    /// Not while it cannot change the count, which is most of the time.
    WhereItMatters,
}

impl Role {
    pub fn of(workload: &Workload) -> Self {
        let is_polled =
            workload.triggers.iter().any(|trigger| matches!(trigger.signal, Signal::Polled(_)));
        match workload.route {
            Some(_) => Self::Server,
            None if is_polled || workload.kind == Kind::Job => Self::Consumer,
            None => Self::Neither,
        }
    }
}

impl Period {
    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }
}

/// Gives a report for each workload. `progress` hears, now and then, of the share that is done.
pub fn replay(
    cases: &[(&Workload, &Load, Pace)],
    period: Period,
    sampling: Sampling,
    progress: &mut dyn FnMut(f64),
) -> Vec<Report> {
    let mut neighbours = DependencyGraph::default();
    cases.iter().for_each(|(workload, ..)| neighbours.replace(None, Some(workload)));
    let places: HashMap<&WorkloadId, usize> =
        cases.iter().zip(0..).map(|(case, place)| (&case.0.id, place)).collect();
    let around = |workload| {
        Vec::from_iter(neighbours.affected_by(workload).filter_map(|id| places.get(&id).copied()))
    };
    let around = Vec::from_iter(cases.iter().map(|(workload, ..)| around(workload)));
    let mut subjects =
        Vec::from_iter(cases.iter().map(|&(workload, load, pace)| {
            SimWorkload::new(workload, load, pace, period, sampling)
        }));

    let mut agenda = BTreeSet::from_iter((0..cases.len()).map(|place| (period.from, place)));
    let mut events = 0_u64;
    while let Some((mut now, place)) = agenda.pop_first() {
        // It runs on for as long as no neighbour could have something to say.
        let mut until = if around[place].is_empty() {
            period.to
        } else {
            agenda.first().map_or(period.to, |(at, _)| *at)
        };
        while now < period.to && now <= until {
            if subjects[place].advance(now) {
                let look = |id: &WorkloadId| {
                    places.get(id).map(|&place| (cases[place].0.kind, subjects[place].availability))
                };
                let dependencies = neighbours.dependencies(cases[place].0, look);
                if subjects[place].decide(dependencies, now) {
                    for &other in &around[place] {
                        agenda.remove(&(subjects[other].next_event(), other));
                        subjects[other].ring(now);
                        agenda.insert((now, other));
                        until = now;
                    }
                }
            }
            events += 1;
            if events.is_multiple_of(STRIDE) {
                let own = now.since(period.from).div_duration_f64(period.length());
                progress(if around[place].is_empty() {
                    (place as f64 + own) / cases.len() as f64
                } else {
                    own
                });
            }
            now = subjects[place].next_event();
        }
        if now < period.to {
            agenda.insert((now, place));
        }
    }
    subjects.into_iter().map(SimWorkload::finish).collect()
}
