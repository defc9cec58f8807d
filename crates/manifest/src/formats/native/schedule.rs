//! Reads a job's `schedule`.

use wakeline_model::CronSchedule;

use super::keys::{SCHEDULE, keys};
use crate::syntax::field::Field;
use crate::syntax::tree::Value;
use crate::triggers::owned;

/// Reads the schedule, which is written as `{cron, timezone}` or as the value of `cron` alone.
pub(super) fn read(workload: Field<'_>) -> Option<Box<CronSchedule>> {
    let field = workload.get("schedule")?;
    if !matches!(field.value(), Value::Map(_)) {
        return field.parse_as("bad-schedule", str::parse).map(Box::new);
    }
    let field = field.with_keys(keys(SCHEDULE, &[]));
    let schedule = field.require("cron")?.parse_as("bad-schedule", str::parse)?;
    let Some(timezone) = field.get("timezone") else { return Some(Box::new(schedule)) };
    match schedule {
        CronSchedule::Cron(_, expression) => {
            Some(CronSchedule::Cron(timezone.parse_as("bad-schedule", owned)?, expression).into())
        }
        CronSchedule::Every(_) => timezone.reject("an interval has no time zone"),
    }
}
