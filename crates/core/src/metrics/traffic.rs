//! The votes of HTTP traffic, averaged from the gateway's running totals.

use std::collections::VecDeque;
use std::time::Duration;

use wakeline_model::{
    Demand, Evidence, Ident, NotifyThreshold, Rate, Signal, Time, Trigger, Vote, Workload,
};

use super::context::VoteContext;
use super::rule::instances_for;
use crate::deadlines::Deadlines;

pub(super) const CONCURRENCY_WINDOW: Duration = Duration::from_secs(1);

/// This also bounds the history, at one sample for each such interval of the longest window.
pub(super) const SAMPLE_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Traffic {
    /// The samples, oldest first. There are none without traffic, so a sleeping workload needs no timer.
    samples: VecDeque<Totals>,
    /// The totals when the traffic last stopped.
    at_rest: Totals,
    /// The last step of each `Steps` trigger whose rate is exceeded.
    steps: Vec<Step>,
}

#[derive(Debug)]
struct Step {
    trigger: Ident,
    at: Time,
    count: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    at: Time,
    arrivals: u64,
    request_micros: u64,
}

impl Traffic {
    pub(super) fn with_baseline(baseline: &Demand) -> Self {
        Self { at_rest: Totals::of(baseline), ..Self::default() }
    }

    pub(super) fn vote(
        &mut self,
        context: &VoteContext<'_>,
        now: &mut Deadlines,
        votes: &mut Vec<Vote>,
    ) {
        let workload = context.workload;
        let demand = &context.inputs.demand;
        let windows = workload.triggers.iter().filter_map(|trigger| match trigger.signal {
            Signal::Http { rate, .. } => Some(rate?.window),
            _ => None,
        });
        self.sample(demand, windows.fold(Rate::DEFAULT_WINDOW, Duration::max));
        let mut cast = |trigger: &Ident, evidence, wants| {
            // Requests are use in themselves, whatever the averages say.
            votes.push(Vote {
                trigger: trigger.clone(),
                evidence,
                wants: Some(wants),
                active: false,
            });
        };

        let (name, target) = concurrency_target(workload);
        let held = demand.held.saturating_add(demand.queued);
        let in_flight = self.mean_in_flight(demand);
        let load = f64::from(held) + in_flight;
        let wants = target.map_or(u32::from(load > 0.0), |target| instances_for(load, target));
        cast(&name, Evidence::Concurrency { held, in_flight, target }, wants);

        let steps = std::mem::take(&mut self.steps);
        for Trigger { name, signal } in &workload.triggers {
            let rate = |window| self.per_second(demand, window, |totals| totals.arrivals);
            match *signal {
                Signal::Http { rate: Some(Rate { target, window }), .. } => {
                    let per_second = rate(window);
                    cast(
                        name,
                        Evidence::Rate { per_second, target },
                        instances_for(per_second, target),
                    );
                }
                Signal::Steps { above, add, every: interval } => {
                    let per_second = rate(Rate::DEFAULT_WINDOW);
                    let mut wants = 0;
                    if per_second > above {
                        let last = steps.iter().find(|step| step.trigger == *name);
                        let mut at = last.map_or(now.time, |step| step.at);
                        wants = last.map_or(0, |step| step.count);
                        if now.passed(at + interval) {
                            at = now.time;
                            wants = context.count.saturating_add(add);
                        }
                        self.steps.push(Step { trigger: name.clone(), at, count: wants });
                    }
                    cast(name, Evidence::Steps { per_second, above }, wants);
                }
                _ => {}
            }
        }
    }

    /// Returns the traffic that is worth an early decision. At rest that is the next request, and
    /// otherwise it is as many held requests as would raise the count.
    pub(super) fn threshold(&self, context: &VoteContext<'_>) -> Option<NotifyThreshold> {
        let VoteContext { workload, inputs, count, .. } = *context;
        if self.samples.is_empty() {
            return Some(NotifyThreshold::ArrivalsAbove(inputs.demand.arrivals));
        }
        let held = inputs.demand.held;
        if count == 0 {
            return (held == 0).then_some(NotifyThreshold::HeldAbove(0));
        }
        if count >= workload.scale.max {
            return None;
        }
        let target = concurrency_target(workload).1?;
        let room = f64::from(count) * target
            - self.mean_in_flight(&inputs.demand)
            - f64::from(inputs.demand.queued);
        // If the load is over the target and the count was not raised, the workload is paused, and a
        // threshold would only cause one decision after another.
        (room >= f64::from(held)).then_some(NotifyThreshold::HeldAbove(room as u32))
    }

    fn sample(&mut self, demand: &Demand, kept: Duration) {
        let totals = Totals::of(demand);
        let open = demand.held + demand.queued + demand.in_flight() > 0;
        let oldest = self.samples.front().unwrap_or(&self.at_rest);
        if !open
            && (oldest.arrivals, oldest.request_micros) == (totals.arrivals, totals.request_micros)
        {
            self.samples = VecDeque::new();
            self.at_rest = totals;
            return;
        }
        match self.samples.back() {
            None => self.samples.push_back(Totals { at: demand.at, ..self.at_rest }),
            Some(last) if demand.at >= last.at + SAMPLE_EVERY => self.samples.push_back(totals),
            Some(_) => {}
        }
        while self.samples.get(1).is_some_and(|second| second.at + kept <= demand.at) {
            self.samples.pop_front();
        }
    }

    pub(super) fn next_sample(&self, now: Time) -> Option<Time> {
        (!self.samples.is_empty()).then(|| now + SAMPLE_EVERY)
    }

    fn mean_in_flight(&self, demand: &Demand) -> f64 {
        let mean = self.per_second(demand, CONCURRENCY_WINDOW, |totals| totals.request_micros);
        mean / 1e6
    }

    /// Returns how fast `total` grew over the last `window`, counting the time before any traffic as quiet.
    fn per_second(&self, demand: &Demand, window: Duration, total: fn(&Totals) -> u64) -> f64 {
        let old_enough = self.samples.partition_point(|sample| sample.at + window <= demand.at);
        self.samples.get(old_enough.saturating_sub(1)).map_or(0.0, |from| {
            let growth = total(&Totals::of(demand)).saturating_sub(total(from));
            growth as f64 / demand.at.since(from.at).max(window).as_secs_f64()
        })
    }
}

impl Totals {
    fn of(demand: &Demand) -> Self {
        Self { at: demand.at, arrivals: demand.arrivals, request_micros: demand.request_micros }
    }
}

/// Returns the name of the concurrency vote, and the smallest of the written targets and `maxInFlight`.
pub(super) fn concurrency_target(workload: &Workload) -> (Ident, Option<f64>) {
    let written = workload.triggers.iter().filter_map(|trigger| match trigger.signal {
        Signal::Http { concurrency, .. } => Some((&trigger.name, concurrency?)),
        _ => None,
    });
    let smallest = written.min_by(|(_, one), (_, other)| one.total_cmp(other));
    let limit = workload.route.as_ref().and_then(|route| route.max_in_flight);
    let targets = smallest.map(|(_, target)| target).into_iter();
    let target = targets.chain(limit.map(|limit| f64::from(limit.get()))).reduce(f64::min);
    (smallest.map_or_else(|| Ident::built_in("http"), |(name, _)| name.clone()), target)
}
