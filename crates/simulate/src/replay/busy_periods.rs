//! When traffic has to be sampled.
//!
//! A real Wakeline samples it four times a second, which makes millions of decisions in a week. The
//! trace tells beforehand when there is too little of it to raise the count.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use wakeline_core::QuietBounds;
use wakeline_model::Time;

use crate::Request;

pub(super) struct BusyPeriods {
    /// In order, and with room for the samples that the votes look back on.
    spans: VecDeque<Range<Time>>,
    memory: Duration,
}

impl BusyPeriods {
    pub(super) fn find(requests: &[Request], usual: Duration, calm: &QuietBounds) -> Self {
        let mut spans = VecDeque::<Range<Time>>::new();
        let mut ends = BinaryHeap::new();
        for (place, request) in requests.iter().enumerate() {
            let end = request.at + request.duration().unwrap_or(usual);
            while ends.peek().is_some_and(|Reverse(at)| *at <= request.at) {
                ends.pop();
            }
            ends.push(Reverse(end));
            let is_quick = |&(window, most): &(Duration, f64)| {
                place
                    .checked_sub(most as usize)
                    .is_some_and(|earlier| request.at.since(requests[earlier].at) <= window)
            };
            let until = match ends.len() as f64 > calm.open {
                true => end,
                false if calm.arrivals.iter().any(is_quick) => request.at,
                false => continue,
            };
            let span = request.at - calm.memory..until + calm.memory;
            match spans.back_mut() {
                Some(last) if last.end >= span.start => last.end = last.end.max(span.end),
                _ => spans.push_back(span),
            }
        }
        Self { spans, memory: calm.memory }
    }

    /// The first moment from `due` on at which a sample matters. Up to `disturbed`, the traffic is not the trace's.
    pub(super) fn next_sample(&mut self, due: Time, disturbed: Time) -> Option<Time> {
        if due <= disturbed + self.memory {
            return Some(due);
        }
        while self.spans.pop_front_if(|span| span.end < due).is_some() {}
        Some(self.spans.front()?.start.max(due))
    }
}
