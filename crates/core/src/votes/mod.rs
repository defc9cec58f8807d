//! Turns what each trigger sees into its vote. No trigger knows of another, unless the workload
//! joins them by a formula or in a group.

mod formula_trigger;
mod polled;
mod resources;
mod rule;
mod rule_evaluator;
mod traffic;

use std::time::Duration;

use wakeline_model::{
    ChangeKind, Condition, CronWindow, Demand, Event, Evidence, Ident, Inputs, NotifyThreshold,
    PollRequest, Signal, Time, Trigger, Vote, Window, Workload,
};

use self::polled::PolledState;
use self::resources::Resources;
pub use self::traffic::QuietBounds;
use self::traffic::Traffic;
use crate::deadlines::Deadlines;
use crate::instances::InstanceSet;

/// The calendar can jump, as when a laptop resumes, so no schedule is trusted for longer.
const CALENDAR_CHECK: Duration = Duration::from_mins(1);

/// What the triggers remember between decisions.
#[derive(Debug, Default)]
pub(crate) struct TriggerStates {
    traffic: Traffic,
    resources: Option<Box<Resources>>,
    feeds: Vec<PolledState>,
    windows: Vec<KnownWindow>,
    formula: Option<Box<formula_trigger::State>>,
}

/// The state of the workload that a vote may depend on.
pub(crate) struct VoteContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) instances: &'a InstanceSet,
    pub(crate) count: u32,
}

#[derive(Default)]
pub(crate) struct Votes {
    pub(crate) all: Vec<Vote>,
    pub(crate) read_at: Vec<(Ident, Time)>,
    pub(crate) outage_ended: bool,
    pub(crate) measure: bool,
}

impl TriggerStates {
    /// For a gateway that has been serving already.
    pub(crate) fn after(so_far: &Demand) -> Self {
        Self { traffic: Traffic::after(so_far), ..Self::default() }
    }

    pub(crate) fn poll(
        &mut self,
        context: &VoteContext<'_>,
        now: &mut Deadlines,
        events: &mut Vec<Event>,
    ) -> Votes {
        let VoteContext { workload, inputs, .. } = context;
        let mut votes = Votes::default();
        if workload.route.is_some() {
            self.traffic.vote(context, now, &mut votes.all);
        }
        let uses =
            |wanted: fn(&Signal) -> bool| workload.triggers.iter().any(|t| wanted(&t.signal));
        if uses(|signal| matches!(signal, Signal::Resource { .. })) {
            let resources = self.resources.get_or_insert_default();
            let was_failing = resources.is_failing();
            votes.measure = resources.update(context, now);
            votes.outage_ended = was_failing && !resources.is_failing();
        }

        let mut feeds = Vec::new();
        let mut windows = Vec::new();
        for Trigger { name, signal } in &workload.triggers {
            votes.all.push(match signal {
                Signal::Http { .. } | Signal::Steps { .. } | Signal::Formula(_) => continue,
                Signal::Resource { resource, target } => {
                    let resources = self.resources.get_or_insert_default();
                    votes.read_at.extend(resources.sampled_at().map(|at| (name.clone(), at)));
                    resources.vote(name, *resource, *target, context, now)
                }
                Signal::Cron { schedule, replicas } => {
                    let known = take(&mut self.windows, |known| known.holds(schedule, inputs.wall));
                    let known = known.unwrap_or_else(|| KnownWindow::new(schedule, inputs.wall));
                    windows.push_mut(known).vote(name, *replicas, inputs.wall, now)
                }
                Signal::Polled(polled) => {
                    let feed = take(&mut self.feeds, |feed| feed.is_for(name, polled));
                    let feed =
                        feeds.push_mut(feed.unwrap_or_else(|| PolledState::new(name, polled, now)));
                    votes.outage_ended |= feed.update(context, events);
                    votes
                        .read_at
                        .extend(feed.latest.as_ref().map(|reading| (name.clone(), reading.began)));
                    feed.vote(context)
                }
            });
        }
        self.feeds = feeds;
        self.windows = windows;

        self.withhold_within_groups(context.count, &mut votes.all);
        match workload.formula() {
            Some((name, composite)) => {
                let state = self.formula.get_or_insert_default();
                state.replace_votes(name, composite, &self.feeds, context, &mut votes.all);
            }
            None => self.formula = None,
        }
        votes
    }

    /// Otherwise a rule for high load would, by staying, veto the rule for low load.
    fn withhold_within_groups(&self, count: u32, votes: &mut [Vote]) {
        let group_of =
            |vote: &Vote| self.feeds.iter().find_map(|feed| feed.group_of(&vote.trigger));
        let moving = votes.iter().filter(|vote| vote.wants.is_some_and(|wants| wants != count));
        let moving: Vec<_> = moving.filter_map(group_of).collect();
        for vote in votes.iter_mut().filter(|vote| vote.wants == Some(count)) {
            if group_of(vote).is_some_and(|group| moving.contains(&group)) {
                vote.evidence = Evidence::Abstained;
                vote.wants = Some(0);
                vote.active = false;
            }
        }
    }

    /// The reads that are due `every` so often, or sooner for a reading that is `newer_than`.
    pub(crate) fn reads(
        &self,
        every: Duration,
        newer_than: Time,
        now: &mut Deadlines,
    ) -> Vec<PollRequest> {
        self.feeds.iter().filter_map(|feed| feed.read(every, newer_than, now)).collect()
    }

    pub(crate) fn next_sample(&self, now: Time) -> Option<Time> {
        self.traffic.next_sample(now)
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.feeds.iter().filter_map(PolledState::condition)
    }

    pub(crate) fn threshold(&self, context: &VoteContext<'_>) -> Option<NotifyThreshold> {
        context.workload.route.as_ref()?;
        self.traffic.threshold(context)
    }
}

/// The votes that `workload` would get if it had no instances and no past. `now` is no later than the readings.
pub fn first_votes(workload: &Workload, inputs: &Inputs, now: Time) -> Vec<Vote> {
    let context = VoteContext { workload, inputs, instances: &InstanceSet::default(), count: 0 };
    TriggerStates::default().poll(&context, &mut Deadlines::new(now), &mut Vec::new()).all
}

fn take<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|index| items.swap_remove(index))
}

/// A schedule's state, kept until its next edge because searching the calendar is slow.
#[derive(Debug)]
struct KnownWindow {
    schedule: CronWindow,
    from: Time,
    window: Window,
}

impl KnownWindow {
    fn new(schedule: &CronWindow, wall: Time) -> Self {
        Self { schedule: schedule.clone(), from: wall, window: schedule.window(wall) }
    }

    fn holds(&self, schedule: &CronWindow, wall: Time) -> bool {
        self.schedule == *schedule
            && self.from <= wall
            && self.window.edge.is_none_or(|edge| wall < edge.at)
    }

    fn vote(&self, name: &Ident, replicas: u32, wall: Time, now: &mut Deadlines) -> Vote {
        let Window { open, edge } = self.window;
        let left = edge.map_or(Duration::MAX, |edge| edge.at.since(wall));
        now.requeue_after(left.min(CALENDAR_CHECK));
        if edge.is_some() {
            let trigger = name.clone();
            let what = if open {
                ChangeKind::Closes(trigger)
            } else {
                ChangeKind::Opens { trigger, wants: replicas }
            };
            now.announce(now.time + left, what);
        }
        let until = edge.map(|edge| edge.local);
        let within_a_day = left < Duration::from_hours(24);
        Vote {
            trigger: name.clone(),
            evidence: Evidence::Window { open, until, within_a_day },
            wants: Some(if open { replicas } else { 0 }),
            active: open,
        }
    }
}
