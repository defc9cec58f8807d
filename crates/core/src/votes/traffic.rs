//! The votes of HTTP traffic, averaged from the gateway's running totals.

use std::collections::VecDeque;
use std::time::Duration;

use wakeline_model::{
    Demand, Evidence, Ident, NotifyThreshold, Rate, Signal, Time, Trigger, Vote, Workload,
};

use super::VoteContext;
use super::rule::instances_for;
use crate::deadlines::Deadlines;

const CONCURRENCY_WINDOW: Duration = Duration::from_secs(1);

/// Also bounds the history, at one sample for each such step of the longest window.
const SAMPLE_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Traffic {
    /// Oldest first. Empty while there is no traffic, so that a sleeping workload needs no timer.
    samples: VecDeque<Totals>,
    /// The totals when the traffic last stopped.
    resting: Totals,
    /// For each `Steps` trigger whose rate is exceeded: when it last stepped, and to what count.
    climbs: Vec<(Ident, Time, u32)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    at: Time,
    arrivals: u64,
    request_micros: u64,
}

impl Traffic {
    pub(super) fn after(so_far: &Demand) -> Self {
        Self { resting: Totals::of(so_far), ..Self::default() }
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

        let climbs = std::mem::take(&mut self.climbs);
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
                Signal::Steps { above, add, every } => {
                    let per_second = rate(Rate::DEFAULT_WINDOW);
                    let mut wants = 0;
                    if per_second > above {
                        let mut since = now.time;
                        if let Some(climb) = climbs.iter().find(|climb| climb.0 == *name) {
                            (_, since, wants) = *climb;
                        }
                        if now.passed(since + every) {
                            since = now.time;
                            wants = context.count.saturating_add(add);
                        }
                        self.climbs.push((name.clone(), since, wants));
                    }
                    cast(name, Evidence::Steps { per_second, above }, wants);
                }
                _ => {}
            }
        }
    }

    /// At rest, the next request. Otherwise as many held requests as would raise the count.
    pub(super) fn threshold(&self, context: &VoteContext<'_>) -> Option<NotifyThreshold> {
        let VoteContext { workload, inputs, count, .. } = *context;
        if self.samples.is_empty() {
            return Some(NotifyThreshold::ArrivalsAbove(inputs.demand.arrivals));
        }
        let held = inputs.demand.held;
        if count == 0 {
            return (held == 0).then_some(NotifyThreshold::HeldAbove(0));
        }
        let target = concurrency_target(workload).1.filter(|_| count < workload.scale.max)?;
        let room = f64::from(count) * target
            - self.mean_in_flight(&inputs.demand)
            - f64::from(inputs.demand.queued);
        // Already over, and not raised: the workload is paused, and an alarm would only spin.
        (room >= f64::from(held)).then_some(NotifyThreshold::HeldAbove(room as u32))
    }

    fn sample(&mut self, demand: &Demand, kept: Duration) {
        let totals = Totals::of(demand);
        let open = demand.held + demand.queued + demand.in_flight() > 0;
        let oldest = self.samples.front().unwrap_or(&self.resting);
        if !open
            && (oldest.arrivals, oldest.request_micros) == (totals.arrivals, totals.request_micros)
        {
            self.samples = VecDeque::new();
            self.resting = totals;
            return;
        }
        match self.samples.back() {
            None => self.samples.push_back(Totals { at: demand.at, ..self.resting }),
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

    /// How fast `total` grew over the last `window`, counting the time before any traffic as quiet.
    fn per_second(&self, demand: &Demand, window: Duration, total: fn(&Totals) -> u64) -> f64 {
        let old_enough = self.samples.partition_point(|sample| sample.at + window <= demand.at);
        self.samples.get(old_enough.saturating_sub(1)).map_or(0.0, |from| {
            let growth = total(&Totals::of(demand)).saturating_sub(total(from));
            growth as f64 / demand.at.since(from.at).max(window).as_secs_f64()
        })
    }
}

/// The traffic up to which a workload that is awake gets no vote above its floor.
#[derive(Debug)]
pub struct QuietBounds {
    /// Requests held and in flight.
    pub open: f64,
    /// The most that may arrive within each window.
    pub arrivals: Vec<(Duration, f64)>,
    /// How far back any vote looks.
    pub memory: Duration,
}

impl QuietBounds {
    pub const SAMPLE_EVERY: Duration = SAMPLE_EVERY;

    /// `None` if any traffic can matter, or if its end has to be seen at once.
    pub fn of(workload: &Workload) -> Option<Self> {
        let scale = &workload.scale;
        if workload.formula().is_some() || scale.idle < CONCURRENCY_WINDOW {
            return None;
        }
        let floor =
            if scale.max > scale.floor() { f64::from(scale.floor()) } else { f64::INFINITY };
        let rates = workload.triggers.iter().filter_map(|trigger| match trigger.signal {
            Signal::Http { rate: Some(Rate { target, window }), .. } => {
                Some((window, target * floor))
            }
            Signal::Steps { above, .. } => Some((Rate::DEFAULT_WINDOW, above)),
            _ => None,
        });
        // A window reaches back to the sample before it.
        let arrivals = Vec::from_iter(
            rates.map(|(window, rate)| (window + SAMPLE_EVERY, rate * window.as_secs_f64())),
        );
        Some(Self {
            open: concurrency_target(workload).1.map_or(f64::INFINITY, |target| target * floor),
            memory: arrivals
                .iter()
                .map(|(window, _)| *window)
                .fold(CONCURRENCY_WINDOW, Duration::max)
                + 2 * SAMPLE_EVERY,
            arrivals,
        })
    }
}

impl Totals {
    fn of(demand: &Demand) -> Self {
        Self { at: demand.at, arrivals: demand.arrivals, request_micros: demand.request_micros }
    }
}

/// The smallest of the written concurrency targets and `maxInFlight`, and whose vote that is.
fn concurrency_target(workload: &Workload) -> (Ident, Option<f64>) {
    let written = workload.triggers.iter().filter_map(|trigger| match trigger.signal {
        Signal::Http { concurrency, .. } => Some((&trigger.name, concurrency?)),
        _ => None,
    });
    let smallest = written.min_by(|a, b| a.1.total_cmp(&b.1));
    let limit = workload.route.as_ref().and_then(|route| route.max_in_flight);
    let targets = smallest.map(|(_, target)| target).into_iter();
    let target = targets.chain(limit.map(|limit| f64::from(limit.get()))).reduce(f64::min);
    (smallest.map_or_else(|| Ident::built_in("http"), |(name, _)| name.clone()), target)
}
