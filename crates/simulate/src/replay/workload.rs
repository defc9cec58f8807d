//! One workload in a replay: what its controller would gather, and do with each plan.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use wakeline_core::{QuietBounds, WorkloadState, decide};
use wakeline_model::{
    Availability, Cause, DependencyState, Ident, Inputs, InstanceId, Kind, Level, MetricValue,
    PersistedState, Plan, Reading, Resource, Signal, Time, Trigger, Usage, UsageSample, Workload,
};

use super::busy_periods::BusyPeriods;
use super::platform::Platform;
use super::service::SimService;
use super::{Pace, Period, Role, Sampling};
use crate::report::Tally;
use crate::{Load, Report, Request};

const NEVER: Time = Time::from_micros(i64::MAX);
/// So that the clock moves on, whatever a plan says.
const TICK: Duration = Duration::from_micros(1);

pub(super) struct SimWorkload<'w> {
    workload: &'w Workload,
    role: Role,
    load: &'w Load,
    pace: Pace,
    period: Period,
    to_come: &'w [Request],
    memory: WorkloadState,
    inputs: Inputs,
    service: SimService,
    platform: Platform,
    /// The platform's next event.
    platform_due: Time,
    restless: Option<BusyPeriods>,
    look: Time,
    /// A sample that was skipped, and at which a request would be found to have made it awake.
    look_if_used: Time,
    pub(super) availability: Availability,
    tally: Tally,
}

impl<'w> SimWorkload<'w> {
    pub(super) fn new(
        workload: &'w Workload,
        load: &'w Load,
        pace: Pace,
        period: Period,
        sampling: Sampling,
    ) -> Self {
        let role = Role::of(workload);
        let is_job = workload.kind == Kind::Job;
        let to_come = match role {
            Role::Neither => &[],
            _ => {
                &load.requests[load.requests.partition_point(|request| request.at < period.from)..]
            }
        };
        let calm = QuietBounds::of(workload)
            .filter(|_| role == Role::Server && sampling == Sampling::WhereItMatters);
        Self {
            workload,
            role,
            load,
            pace,
            period,
            to_come,
            memory: WorkloadState::new(PersistedState::new(
                workload.run.clone(),
                Cause::File,
                period.from,
            )),
            inputs: Inputs::default(),
            service: SimService::new(workload.route.as_ref().map(|route| route.hold), is_job),
            platform: Platform::default(),
            platform_due: NEVER,
            restless: calm.map(|calm| BusyPeriods::find(to_come, pace.work, &calm)),
            look: period.from,
            look_if_used: NEVER,
            availability: Availability::default(),
            tally: Tally::new(period),
        }
    }

    pub(super) fn ring(&mut self, now: Time) {
        self.look = now;
    }

    pub(super) fn next_event(&self) -> Time {
        let arrival = self.to_come.first().map_or(NEVER, |request| request.at);
        self.look
            .min(self.platform_due)
            .min(arrival)
            .min(self.service.next_event().unwrap_or(NEVER))
    }

    /// Plays what happens at `now`, and says whether a decision is due.
    pub(super) fn advance(&mut self, now: Time) -> bool {
        self.service.advance(now);
        if self.platform_due <= now {
            self.platform.advance(now);
            self.ring(now);
        }
        // What is due is decided first, so that the replay begins with `min` in place.
        while self.look > now
            && let Some(request) = self.to_come.first().filter(|request| request.at <= now)
        {
            self.to_come = &self.to_come[1..];
            self.service.arrive(request.duration().unwrap_or(self.pace.work));
            self.tally.note_arrival(now);
            self.look = self.look.min(self.look_if_used.max(now));
            if self.role == Role::Consumer {
                self.run_jobs(now);
            } else if self.service.held() > 0 && self.restless.is_some() {
                self.look = self.look.min(now + QuietBounds::SAMPLE_EVERY);
            }
        }
        (std::mem::take(&mut self.service.has_rung) && self.role == Role::Server)
            || self.look <= now
    }

    /// Says whether its neighbours would hear of it.
    pub(super) fn decide(&mut self, dependencies: DependencyState, now: Time) -> bool {
        if self.role == Role::Consumer {
            self.service.serve_from(&Vec::from_iter(self.platform.ready()), 1);
            self.run_jobs(now);
        }
        let has_busy = self.role == Role::Consumer && self.workload.run.busy.is_some();
        let (observed, probes) =
            self.platform.show(|id| has_busy && self.service.busy_until(id) > Some(now), now);
        self.inputs.observed = Some(observed);
        self.inputs.probes = probes;
        self.inputs.wall = now;
        self.inputs.dependencies = dependencies;
        if self.role == Role::Server {
            self.inputs.demand = self.service.demand();
        }
        let mut plan = decide(self.workload, &mut self.memory, &self.inputs, now);

        if self.role == Role::Server {
            let serving = Vec::from_iter(plan.routes.endpoints().map(|(id, _)| id));
            self.service.serve_from(&serving, plan.routes.max_in_flight.unwrap_or(u32::MAX));
            self.service.obey(plan.routes.reject_policy, plan.routes.threshold);
        }
        for action in std::mem::take(&mut plan.actions) {
            let is_standing = now == self.period.from
                && self.platform.running().count() < self.workload.scale.min as usize;
            let limit = now + self.workload.run.stop_timeout;
            let stops_at = |id| self.service.cut_off(id, limit);
            self.platform.act(
                action,
                if is_standing { Duration::ZERO } else { self.pace.start },
                stops_at,
                now,
            );
        }
        for read in &plan.reads {
            let reading = Reading { began: now, result: self.read(&read.trigger, now) };
            self.inputs.readings.insert(read.trigger.clone(), reading);
        }
        if plan.measure {
            self.inputs.usage = Some(UsageSample { at: now, usage: Ok(self.measure(now)) });
        }
        self.tally.note_decision(self.workload, &plan, self.platform.running().count(), now);
        self.book_look(&plan, now);
        std::mem::replace(&mut self.availability, plan.availability) != plan.availability
    }

    fn book_look(&mut self, plan: &Plan, now: Time) {
        self.platform_due = self.platform.next_event().unwrap_or(NEVER);
        let next = plan.next.unwrap_or(NEVER);
        let is_holding = self.service.held() > 0;
        let look = match &mut self.restless {
            Some(restless) => {
                let disturbed = if is_holding { now } else { self.service.shifted_until };
                let sample =
                    restless.next_sample(next.min(now + QuietBounds::SAMPLE_EVERY), disturbed);
                sample
                    .map_or(NEVER, |sample| sample.max(next))
                    .min(plan.next_if_quiet.unwrap_or(NEVER))
            }
            None => next,
        };
        let is_awake =
            plan.availability.is_awake_itself && plan.status.desired >= self.workload.scale.floor();
        self.look_if_used = if is_awake || self.role != Role::Server { NEVER } else { next };
        let has_rung = std::mem::take(&mut self.service.has_rung) && self.role == Role::Server;
        self.look = match () {
            () if self.platform.has_news || has_rung => now,
            () if plan.measure || !plan.reads.is_empty() => now + TICK,
            () => look.max(now + TICK),
        };
    }

    /// A job ends with its message. With none, it waits if it is of the pool, and else exits.
    fn run_jobs(&mut self, now: Time) {
        if self.workload.kind != Kind::Job {
            return;
        }
        let mut pool = self.workload.scale.min;
        let has_messages = !self.load.requests.is_empty();
        for id in Vec::from_iter(self.platform.ready()) {
            match self.service.busy_until(id) {
                Some(end) => self.platform.end(id, end),
                None if pool > 0 => pool -= 1,
                // A recorded depth does not say which job got a message, so each is taken to have one.
                None => {
                    self.platform.end(id, if has_messages { now } else { now + self.pace.work })
                }
            }
        }
        self.platform_due = self.platform.next_event().unwrap_or(NEVER);
    }

    /// `None` if the trace has no column for it. Before its first reading, a trigger reads 0.
    fn recorded(&self, trigger: &Ident, now: Time) -> Option<Option<f64>> {
        let series = self.load.series.get(trigger)?;
        Some(
            series[..series.partition_point(|(at, _)| *at <= now)]
                .last()
                .map_or(Some(0.0), |(_, value)| *value),
        )
    }

    fn read(&self, trigger: &Ident, now: Time) -> MetricValue {
        // Messages go to the first queue that has no column.
        let mut queues =
            self.workload.triggers.iter().filter_map(|trigger| match &trigger.signal {
                Signal::Polled(polled) if !self.load.series.contains_key(&trigger.name) => {
                    Some((&trigger.name, polled))
                }
                _ => None,
            });
        let depth = match queues.next() {
            Some((name, polled)) if name == trigger && self.role == Role::Consumer => {
                self.service.held()
                    + if polled.includes_in_progress { self.service.in_flight() } else { 0 }
            }
            _ => 0,
        };
        self.recorded(trigger, now)
            .unwrap_or(Some(depth.into()))
            .map_or(MetricValue::NoData, MetricValue::Value)
    }

    /// A column has the sum over all instances, in percent of what one may use. They share it evenly.
    fn measure(&self, now: Time) -> BTreeMap<InstanceId, Usage> {
        let run = &self.workload.run;
        let mut each = Usage::default();
        let before = self.inputs.usage.as_ref();
        let elapsed = before.map_or(Duration::ZERO, |before| now.since(before.at));
        for Trigger { name, signal } in &self.workload.triggers {
            let Signal::Resource { resource, target } = *signal else { continue };
            let Some(percent) = self.recorded(name, now).unwrap_or(Some(0.0)) else {
                return BTreeMap::new();
            };
            let share =
                percent.clamp(0.0, 1e9) / 100.0 / self.platform.running().count().max(1) as f64;
            let whole = |usual: Option<NonZeroU64>| {
                if let Level::Amount(amount) = target { Some(amount) } else { usual }
            };
            match resource {
                Resource::Cpu => {
                    let cores = whole(run.millicores.map(Into::into))
                        .map_or(1.0, |millicores| millicores.get() as f64 / 1000.0);
                    each.cpu = Duration::try_from_secs_f64(elapsed.as_secs_f64() * share * cores)
                        .unwrap_or(Duration::MAX);
                }
                Resource::Memory => {
                    each.memory_bytes =
                        (share * whole(run.memory_bytes).map_or(0, NonZeroU64::get) as f64) as u64
                }
            }
        }
        let spent = |id| Some(before?.usage.as_ref().ok()?.get(&id)?.cpu);
        let usage = |id| {
            (id, Usage { cpu: spent(id).unwrap_or_default().saturating_add(each.cpu), ..each })
        };
        self.platform.running().map(usage).collect()
    }

    pub(super) fn finish(self) -> Report {
        let SimService { arrivals, refused, interrupted, .. } = self.service;
        let unserved = self.service.held().into();
        let report = self.tally.finish(self.service.all_waits(self.period.to));
        Report { requests: arrivals, refused, interrupted, unserved, ..report }
    }
}
