//! Someone else who writes the count, and how long to let them have their way.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{Condition, Time};

use crate::deadlines::Deadlines;

const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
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
    pub(crate) fn note(&mut self, writer: &Arc<str>, now: Time) {
        let before = self.0.take().filter(|series| now < series.last + FORGOTTEN_AFTER);
        let times = before.map_or(1, |series| series.times.saturating_add(1));
        self.0 = Some(Series { writer: Arc::clone(writer), times, last: now });
    }

    pub(crate) fn forget_old(&mut self, now: &mut Deadlines) {
        self.0.take_if(|series| now.passed(series.last + FORGOTTEN_AFTER));
    }

    /// Each correction of a tool that insists would start and stop instances for nothing.
    pub(crate) fn is_yielding(&self, now: &mut Deadlines) -> bool {
        self.0.as_ref().filter(|series| series.times >= Condition::WRITE_CONFLICT).is_some_and(
            |series| {
                let pause = FIRST_PAUSE
                    .saturating_mul(series.times - Condition::WRITE_CONFLICT + 1)
                    .min(MAX_PAUSE);
                !now.passed(series.last + pause)
            },
        )
    }

    pub(crate) fn condition(&self) -> Option<Condition> {
        let Series { writer, times, .. } = self.0.as_ref()?;
        Some(Condition::Overwritten { writer: Arc::clone(writer), times: *times })
    }
}
