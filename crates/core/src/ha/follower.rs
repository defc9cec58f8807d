//! The follower's side: how often it reports traffic, and how often it wakes a workload by itself.

use std::time::Duration;

use wakeline_model::{Demand, NotifyThreshold, Time};

use crate::deadlines::Deadlines;

/// While there is traffic, it is reported this often.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const WAKE_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct FollowerState {
    last_wake: Time,
    interval_ends: Time,
    /// The most requests that were held within this interval.
    max_held: u32,
    /// The gateway's total when this interval began.
    arrivals: u64,
}

impl FollowerState {
    /// Returns what is worth reporting before the interval ends: the first request after a quiet
    /// time, and each doubling of the requests that are held.
    pub(crate) fn next_threshold(
        &mut self,
        demand: &Demand,
        now: &mut Deadlines,
    ) -> NotifyThreshold {
        if now.passed(self.interval_ends) {
            let has_open_requests = demand.held + demand.queued + demand.in_flight() > 0;
            if self.arrivals == demand.arrivals && !has_open_requests {
                return NotifyThreshold::ArrivalsAbove(demand.arrivals);
            }
            self.arrivals = demand.arrivals;
            self.interval_ends = now.time + REPORT_INTERVAL;
            self.max_held = 0;
            now.requeue_after(REPORT_INTERVAL);
        }
        self.max_held = self.max_held.max(demand.held);
        NotifyThreshold::HeldAbove(self.max_held.saturating_mul(2))
    }

    /// Returns whether enough time has passed since the last wake for another, and records it if so.
    pub(crate) fn try_wake(&mut self, now: &mut Deadlines) -> bool {
        if !now.passed(self.last_wake + WAKE_RETRY) {
            return false;
        }
        self.last_wake = now.time;
        now.requeue_after(WAKE_RETRY);
        true
    }
}
