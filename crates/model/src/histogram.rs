//! A histogram of waiting times, in the buckets that `/metrics` shows.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The count in each bucket. The last bucket is for waits above every bound.
    counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    /// The upper bounds of the buckets, in seconds.
    const BOUNDS: [f64; 10] = [0.01, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

    pub fn add(&mut self, wait: Duration) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < wait.as_secs_f64())] += 1;
        self.sum = self.sum.saturating_add(wait);
    }

    /// Returns each upper bound, with the number of waits between it and the one before.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        Self::BOUNDS.into_iter().chain([f64::MAX]).zip(self.counts)
    }
}
