//! The annotations about calls that nobody waits for: retries and schedules.

use std::fmt::Display;

use wakeline_model::{Diagnostic, Function, Retry};

use super::labels::entry;
use crate::field::Field;
use crate::values;

pub(super) const RETRY_KEYS: &[&str] = &["attempts", "codes", "min_wait", "max_wait"];
const CRON_TOPIC: &str = "cron-function";

pub(super) fn read(function: Field<'_>) -> Function {
    let is_written =
        |key| entry(function, "annotations", &format!("com.openfaas.retry.{key}")).is_some();
    let mut retry = Retry { is_requested: RETRY_KEYS.iter().any(is_written), ..Retry::default() };
    set(function, "attempts", &mut retry.attempts, values::positive);
    set(function, "min_wait", &mut retry.min_wait, values::retry_wait);
    set(function, "max_wait", &mut retry.max_wait, values::retry_wait);
    set(function, "codes", &mut retry.codes, |text| {
        text.split(',').map(|code| values::status(code.trim())).collect()
    });

    let topic = entry(function, "annotations", "topic");
    let topic = topic.filter(|field| {
        field.as_str().is_some_and(|all| all.split(',').any(|topic| topic.trim() == CRON_TOPIC))
    });
    let schedule = entry(function, "annotations", "schedule");
    let schedules = schedule.and_then(|field| {
        field.parse_as("bad-schedule", |text| {
            text.split(';').filter(|part| !part.trim().is_empty()).map(str::parse).collect()
        })
    });
    let lacking = match (topic, schedule) {
        (None, Some(field)) => Some((field, format!("`topic: {CRON_TOPIC}`"))),
        (Some(field), None) => Some((field, "a `schedule`".to_owned())),
        _ => None,
    };
    if let Some((field, other)) = lacking {
        field.object(Diagnostic::warning(
            "not-applicable",
            "",
            format!("this has no effect without {other}"),
        ));
    }
    let schedules = schedules.filter(|_| topic.is_some()).unwrap_or_default();
    Function { retry, schedules: crate::native::bounded_schedules(schedule, schedules) }
}

/// OpenFaaS takes a bad value for the default, so that is no more than a warning.
fn set<T, E: Display>(
    function: Field<'_>,
    key: &str,
    setting: &mut T,
    parse: impl Fn(&str) -> Result<T, E>,
) {
    let Some(field) = entry(function, "annotations", &format!("com.openfaas.retry.{key}")) else {
        return;
    };
    match parse(field.as_str().unwrap_or_default().trim()) {
        Ok(value) => *setting = value,
        Err(problem) => {
            let diagnostic =
                Diagnostic::warning("invalid-value", "", format!("`{}`: {problem}", field.key));
            field.object(diagnostic.help("the default is used"));
        }
    }
}
