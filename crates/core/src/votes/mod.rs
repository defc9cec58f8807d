//! Turns what each trigger sees into its vote. No trigger knows of another.

mod polled;
mod resources;
mod traffic;

use std::time::Duration;

use self::polled::Feed;
use self::resources::Resources;
use self::traffic::Traffic;
use crate::fleet::Fleet;
use crate::time::Now;
use crate::{
    Alarm, Event, Evidence, Inputs, Label, Read, Schedule, Signal, Time, Trigger, Vote, Window,
    Workload,
};

/// The calendar can jump, as when a laptop resumes, so no schedule is trusted for longer.
const CALENDAR_CHECK: Duration = Duration::from_mins(1);

/// What the triggers remember between decisions.
#[derive(Debug, Default)]
pub(crate) struct Voters {
    traffic: Traffic,
    resources: Option<Box<Resources>>,
    feeds: Vec<Feed>,
    windows: Vec<KnownWindow>,
}

/// The state of the workload that a vote may depend on.
pub(crate) struct Situation<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) fleet: &'a Fleet,
    pub(crate) count: u32,
}

#[derive(Default)]
pub(crate) struct Ballot {
    pub(crate) votes: Vec<Vote>,
    pub(crate) outage_ended: bool,
    pub(crate) measure: bool,
}

impl Voters {
    pub(crate) fn poll(
        &mut self,
        situation: &Situation<'_>,
        now: &mut Now,
        events: &mut Vec<Event>,
    ) -> Ballot {
        let Situation { workload, inputs, .. } = situation;
        let mut ballot = Ballot::default();
        if workload.route.is_some() {
            self.traffic.vote(workload, &inputs.demand, now, &mut ballot.votes);
        }
        let uses =
            |wanted: fn(&Signal) -> bool| workload.triggers.iter().any(|t| wanted(&t.signal));
        if uses(|signal| matches!(signal, Signal::Resource { .. })) {
            let resources = self.resources.get_or_insert_default();
            let was_failing = resources.is_failing();
            ballot.measure = resources.update(situation, now);
            ballot.outage_ended = was_failing && !resources.is_failing();
        }

        let (mut feeds, mut windows) = (Vec::new(), Vec::new());
        for Trigger { name, signal } in &workload.triggers {
            ballot.votes.push(match signal {
                Signal::Http { .. } => continue,
                Signal::Resource { resource, percent } => {
                    let resources = self.resources.get_or_insert_default();
                    resources.vote(name, *resource, *percent, situation, now)
                }
                Signal::Cron { schedule, replicas } => {
                    let known = take(&mut self.windows, |known| known.holds(schedule, inputs.wall));
                    let known = known.unwrap_or_else(|| KnownWindow::new(schedule, inputs.wall));
                    windows.push_mut(known).vote(name, *replicas, inputs.wall, now)
                }
                Signal::Polled(polled) => {
                    let feed = take(&mut self.feeds, |feed| feed.is_for(name, polled));
                    let feed = feeds.push_mut(feed.unwrap_or_else(|| Feed::new(name, polled, now)));
                    ballot.outage_ended |= feed.update(situation, events);
                    feed.vote(situation)
                }
            });
        }
        (self.feeds, self.windows) = (feeds, windows);
        ballot
    }

    /// The reads that are due `every` so often, or sooner for a reading that is `newer_than`.
    pub(crate) fn reads(&self, every: Duration, newer_than: Time, now: &mut Now) -> Vec<Read> {
        self.feeds.iter().filter_map(|feed| feed.read(every, newer_than, now)).collect()
    }

    pub(crate) fn alarm(&self, situation: &Situation<'_>) -> Option<Alarm> {
        situation.workload.route.as_ref()?;
        self.traffic.alarm(situation)
    }
}

fn take<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|index| items.swap_remove(index))
}

/// `ceil(value / target)`, forgiving the rounding error of the division.
fn instances_for(value: f64, target: f64) -> u32 {
    (value / target - 1e-9).ceil() as u32
}

/// A schedule's state, kept until its next edge because searching the calendar is slow.
#[derive(Debug)]
struct KnownWindow {
    schedule: Schedule,
    from: Time,
    window: Window,
}

impl KnownWindow {
    fn new(schedule: &Schedule, wall: Time) -> Self {
        Self { schedule: schedule.clone(), from: wall, window: schedule.window(wall) }
    }

    fn holds(&self, schedule: &Schedule, wall: Time) -> bool {
        self.schedule == *schedule
            && self.from <= wall
            && self.window.edge.is_none_or(|edge| wall < edge.at)
    }

    fn vote(&self, name: &Label, replicas: u32, wall: Time, now: &mut Now) -> Vote {
        let Window { open, edge } = self.window;
        let left = edge.map_or(Duration::MAX, |edge| edge.at.since(wall));
        now.look_again_in(left.min(CALENDAR_CHECK));
        let (until, within_a_day) = (edge.map(|edge| edge.local), left < Duration::from_hours(24));
        Vote {
            trigger: name.clone(),
            evidence: Evidence::Window { open, until, within_a_day },
            wants: Some(if open { replicas } else { 0 }),
            active: open,
        }
    }
}
