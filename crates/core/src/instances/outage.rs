//! The time for which an instance that had been ready has failed its check.

use std::time::Duration;

use wakeline_model::{InstanceId, ProbeFailure, Time, UsageSample};

use crate::deadlines::Deadlines;

/// How long an instance has to be out, with no work, before it is replaced. It is longer than a
/// check takes, so that a server which has just finished its work can pass one.
const REPLACE_AFTER: Duration = Duration::from_secs(10);
const REPLACE_CLOSED_AFTER: Duration = Duration::from_secs(5);
/// An instance that uses this share of a core is at work.
const WORKING_CPU: f64 = 0.2;

#[derive(Clone, Debug)]
pub(crate) struct Outage {
    pub(crate) failure: ProbeFailure,
    pub(super) since: Time,
    /// Whether its siblings have failed with it, so that the cause is unlikely to be its own.
    pub(crate) is_shared: bool,
    /// The last time that there was a reason not to replace it.
    pub(super) spared_at: Time,
    /// Its CPU time at the last measurement.
    cpu: Option<(Time, Duration)>,
}

impl Outage {
    pub(super) fn new(failure: ProbeFailure, now: Time) -> Self {
        Self { failure, since: now, is_shared: false, spared_at: now, cpu: None }
    }

    pub(super) fn restart(&mut self, now: Time) {
        self.since = now;
        self.spared_at = now;
    }

    /// Takes in a measurement, and returns whether it shows that the instance is computing.
    pub(super) fn record_cpu(&mut self, id: InstanceId, sample: Option<&UsageSample>) -> bool {
        let measured =
            sample.and_then(|sample| Some((sample.at, sample.usage.as_ref().ok()?.get(&id)?.cpu)));
        let Some((at, cpu)) = measured else { return false };
        self.cpu.replace((at, cpu)).is_some_and(|(before_at, before)| {
            cpu.saturating_sub(before) > at.since(before_at).mul_f64(WORKING_CPU)
        })
    }

    /// Returns whether it has lasted too long to be a hiccup.
    pub(super) fn is_lasting(&self, now: &mut Deadlines) -> bool {
        now.passed(self.since + self.patience())
    }

    pub(super) fn is_replacement_due(&self, now: &mut Deadlines) -> bool {
        now.passed(self.spared_at + self.patience())
    }

    fn patience(&self) -> Duration {
        if self.failure.is_refused() { REPLACE_CLOSED_AFTER } else { REPLACE_AFTER }
    }
}
