//! The recorded load of one workload.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{Ident, Time};

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// The requests or messages, oldest first.
    pub requests: Vec<Request>,
    /// Each trigger's readings, oldest first. `None` means no data.
    pub series: BTreeMap<Ident, Vec<(Time, Option<f64>)>>,
    /// The time that its instances took to start, if the trace shows that.
    pub start_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub at: Time,
    /// The duration, or `u64::MAX` if the trace has none. An `Option` would make each request
    /// larger.
    micros: u64,
}

impl Request {
    pub fn new(at: Time, duration: Option<Duration>) -> Self {
        Self {
            at,
            micros: duration
                .and_then(|duration| duration.as_micros().try_into().ok())
                .unwrap_or(u64::MAX),
        }
    }

    pub fn duration(self) -> Option<Duration> {
        (self.micros < u64::MAX).then(|| Duration::from_micros(self.micros))
    }
}
