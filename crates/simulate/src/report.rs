//! What a replay comes to, for one workload.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use wakeline_model::{Event, Plan, Time, Workload};

use crate::Period;

const CHANGES_KEPT: usize = 1000;
/// Those of the chart.
pub(crate) const STEPS: usize = 420;

/// Its JSON is that of `simulate --json`. Fields may be added, and never changed or removed.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Or messages.
    pub requests: u64,
    /// Wakes from zero, or jobs started.
    pub cold_starts: u64,
    /// Requests that had to wait.
    pub held: u64,
    pub wait_seconds: Waits,
    pub refused: u64,
    /// Requests whose instance was stopped under them.
    pub interrupted: u64,
    /// Requests that were still waiting at the end.
    pub unserved: u64,
    pub instance_seconds: f64,
    pub instance_hours: f64,
    pub asleep_seconds: f64,
    pub peak: u32,
    pub count_changes: u64,
    /// The first thousand.
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub(crate) chart: Vec<Step>,
}

/// Over the requests that had to wait.
#[derive(Debug, Default, Serialize)]
pub struct Waits {
    pub total: f64,
    pub median: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub time: Timestamp,
    pub from: u32,
    pub to: u32,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Step {
    pub(crate) requests: u32,
    /// The most at once.
    pub(crate) instances: u32,
    pub(crate) has_wake: bool,
}

pub(crate) struct Tally {
    report: Report,
    period: Period,
    /// How many instances have been running, and since when.
    level: (u32, Time),
}

impl Tally {
    pub(crate) fn new(period: Period) -> Self {
        let report = Report { chart: vec![Step::default(); STEPS], ..Report::default() };
        Self { report, period, level: (0, period.from) }
    }

    fn step(&self, time: Time) -> usize {
        ((time.since(self.period.from).div_duration_f64(self.period.length()) * STEPS as f64)
            as usize)
            .min(STEPS - 1)
    }

    pub(crate) fn note_arrival(&mut self, now: Time) {
        let step = self.step(now);
        self.report.chart[step].requests += 1;
    }

    pub(crate) fn note_decision(
        &mut self,
        workload: &Workload,
        plan: &Plan,
        running: usize,
        now: Time,
    ) {
        let before = self.level.0;
        if before as usize != running {
            self.close_level(now);
            self.level = (running as u32, now);
        }
        for event in &plan.events {
            let (from, to, starts, reason) = match event {
                Event::Scaled { from, to, reason } => (*from, *to, u32::from(*from == 0), reason),
                Event::JobsStarted { count, reason } => (before, before + count, *count, reason),
                _ => continue,
            };
            // `min` was there before the replay began.
            let standing =
                if now == self.period.from && from == 0 { workload.scale.min } else { 0 };
            let step = self.step(now);
            let report = &mut self.report;
            report.cold_starts += u64::from(starts.saturating_sub(standing));
            report.chart[step].has_wake |= from.max(standing) == 0;
            report.count_changes += u64::from(standing == 0 || to > standing);
            if report.changes.len() < CHANGES_KEPT {
                report.changes.push(Change {
                    time: now.timestamp(),
                    from,
                    to,
                    reason: reason.to_string(),
                });
            }
        }
    }

    fn close_level(&mut self, now: Time) {
        let (count, since) = self.level;
        let steps = self.step(since)..=self.step(now);
        let seconds = now.since(since).as_secs_f64();
        let report = &mut self.report;
        report.instance_seconds += seconds * f64::from(count);
        report.asleep_seconds += if count == 0 { seconds } else { 0.0 };
        report.peak = report.peak.max(count);
        report.chart[steps].iter_mut().for_each(|step| step.instances = step.instances.max(count));
    }

    pub(crate) fn finish(mut self, mut waits: Vec<Duration>) -> Report {
        self.close_level(self.period.to);
        waits.retain(|wait| !wait.is_zero());
        waits.sort_unstable();
        let rounded = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
        let at = |percent: usize| {
            waits
                .get((waits.len() * percent).div_ceil(100).saturating_sub(1))
                .map_or(0.0, |wait| rounded(wait.as_secs_f64()))
        };
        let total = rounded(waits.iter().fold(0.0, |sum, wait| sum + wait.as_secs_f64()));
        let Report { instance_seconds, asleep_seconds, .. } = self.report;
        Report {
            held: waits.len() as u64,
            wait_seconds: Waits { total, median: at(50), p99: at(99), max: at(100) },
            instance_seconds: rounded(instance_seconds),
            instance_hours: rounded(instance_seconds / 3.6) / 1000.0,
            asleep_seconds: rounded(asleep_seconds),
            ..self.report
        }
    }
}
