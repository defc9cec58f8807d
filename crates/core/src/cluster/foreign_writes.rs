//! Another tool that writes the platform's count, and how long Wakeline lets that count stand.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{Condition, Time};

use crate::deadlines::Deadlines;

const FORGET_AFTER: Duration = Duration::from_mins(10);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct ForeignWrites(Option<Series>);

#[derive(Debug)]
struct Series {
    writer: Arc<str>,
    times: u32,
    last: Time,
}

impl ForeignWrites {
    pub(super) fn record(&mut self, writer: &Arc<str>, now: Time) {
        let before = self.0.take().filter(|series| now < series.last + FORGET_AFTER);
        let times = before.map_or(1, |series| series.times.saturating_add(1));
        self.0 = Some(Series { writer: Arc::clone(writer), times, last: now });
    }

    pub(super) fn expire(&mut self, now: &mut Deadlines) {
        self.0.take_if(|series| now.passed(series.last + FORGET_AFTER));
    }

    pub(crate) fn clear(&mut self) {
        self.0 = None;
    }

    /// Returns whether the other tool's count stands for now. Correcting a tool that insists would
    /// start and stop instances for nothing.
    pub(super) fn is_yielding(&self, now: &mut Deadlines) -> bool {
        let Some(series) = &self.0 else { return false };
        let Some(repeats) = series.times.checked_sub(Condition::WRITE_CONFLICT) else {
            return false;
        };
        !now.passed(series.last + FIRST_PAUSE.saturating_mul(repeats + 1).min(MAX_PAUSE))
    }

    pub(crate) fn condition(&self) -> Option<Condition> {
        let Series { writer, times, .. } = self.0.as_ref()?;
        Some(Condition::Overwritten { writer: Arc::clone(writer), times: *times })
    }
}
