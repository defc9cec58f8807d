//! The periods in which traffic has to be sampled.
//!
//! A real Wakeline samples traffic four times a second, which makes millions of decisions in a
//! week. The trace shows in advance when there is too little traffic to raise the count.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use wakeline_core::QuietBounds;
use wakeline_model::Time;

use crate::load::Request;

pub(super) struct BusyPeriods {
    /// The periods in order, each with a margin for the samples that the votes look back on.
    spans: VecDeque<Range<Time>>,
    margin: Duration,
}

impl BusyPeriods {
    pub(super) fn find(
        requests: &[Request],
        default_duration: Duration,
        bounds: &QuietBounds,
    ) -> Self {
        let mut spans = VecDeque::<Range<Time>>::new();
        let mut ends = BinaryHeap::new();
        for (index, request) in requests.iter().enumerate() {
            let end = request.at + request.duration().unwrap_or(default_duration);
            while ends.peek().is_some_and(|Reverse(at)| *at <= request.at) {
                ends.pop();
            }
            ends.push(Reverse(end));
            let exceeds_rate = |&(window, limit): &(Duration, f64)| {
                index
                    .checked_sub(limit as usize)
                    .is_some_and(|earlier| request.at.since(requests[earlier].at) <= window)
            };
            let until = if ends.len() as f64 > bounds.open {
                end
            } else if bounds.arrivals.iter().any(exceeds_rate) {
                request.at
            } else {
                continue;
            };
            let span = request.at - bounds.memory..until + bounds.memory;
            match spans.back_mut() {
                Some(last) if last.end >= span.start => last.end = last.end.max(span.end),
                _ => spans.push_back(span),
            }
        }
        Self { spans, margin: bounds.memory }
    }

    /// Returns the first time from `due` on at which a sample matters. Until `shifted_until`, held
    /// requests make the traffic differ from the trace.
    pub(super) fn next_sample(&mut self, due: Time, shifted_until: Time) -> Option<Time> {
        if due <= shifted_until + self.margin {
            return Some(due);
        }
        while self.spans.pop_front_if(|span| span.end < due).is_some() {}
        Some(self.spans.front()?.start.max(due))
    }
}
