//! The `behavior` of a HorizontalPodAutoscaler, and the annotations that pause one direction.

use std::time::Duration;

use wakeline_model::{Limit, Scale, ScalingPolicy, Select, Step, StepLimits};

use super::{Object, is_flagged, section};
use crate::field::{Field, Keys};
use crate::values::{self, one_of};

const DOWN_WINDOW: Duration = Duration::from_mins(5);
const TOLERANCE: f64 = 0.1;
/// What a `scaleUp` with no policies has. The one default for `scaleDown` limits nothing.
const UP_LIMITS: [Limit; 2] = [
    Limit { step: Step::Instances(4), per: Duration::from_secs(15) },
    Limit { step: Step::Percent(100), per: Duration::from_secs(15) },
];

/// Returns what restrains each polled trigger.
pub(super) fn read(object: Object<'_>, config: Option<Field<'_>>, scale: &mut Scale) -> StepLimits {
    let behavior = config.and_then(|config| section(config, "behavior", &["scaleUp", "scaleDown"]));
    let [up, down] = ["scaleUp", "scaleDown"].map(|key| {
        section(
            behavior?,
            key,
            &["stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance"],
        )
    });
    let window = |rules: Option<Field<'_>>| {
        rules?.pick("stabilizationWindowSeconds", seconds_within(0, 3600))
    };
    scale.up_window = window(up).unwrap_or_default();
    scale.down_window = window(down).unwrap_or(DOWN_WINDOW);
    scale.up = pace(up, &UP_LIMITS, is_flagged(object, "paused-scale-out"));
    scale.down = pace(down, &[], is_flagged(object, "paused-scale-in"));
    let [tolerance_up, tolerance_down] = [up, down].map(|rules| {
        rules.and_then(|rules| rules.pick("tolerance", values::share)).unwrap_or(TOLERANCE)
    });
    StepLimits { tolerance_up, tolerance_down, ..StepLimits::default() }
}

fn pace(
    rules: Option<Field<'_>>,
    default_limits: &[Limit],
    is_paused: bool,
) -> Option<Box<ScalingPolicy>> {
    let mut pace = ScalingPolicy::default();
    if let Some(rules) = rules {
        pace.limits = rules.list("policies").into_iter().filter_map(limit).collect();
        if pace.limits.is_empty() {
            pace.limits = default_limits.to_vec();
        }
        let selects = [("Max", Select::Max), ("Min", Select::Min), ("Disabled", Select::Disabled)];
        pace.select = rules.pick("selectPolicy", one_of(&selects)).unwrap_or_default();
    }
    if is_paused {
        pace.select = Select::Paused;
    }
    pace.unless_default()
}

fn limit(policy: Field<'_>) -> Option<Limit> {
    let policy = policy.with_keys(Keys::only(&["type", "value", "periodSeconds"]));
    let [kind, value, period] = ["type", "value", "periodSeconds"].map(|key| policy.require(key));
    let steps = [("Pods", Step::Instances as fn(_) -> _), ("Percent", Step::Percent)];
    let step = kind?.parse(one_of(&steps))?(value?.parse(values::positive)?.get());
    Some(Limit { step, per: period?.parse(seconds_within(1, 1800))? })
}

fn seconds_within(least: u64, most: u64) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let seconds = values::seconds(text)
            .ok()
            .filter(|duration| (least..=most).contains(&duration.as_secs()));
        seconds.ok_or(format!("expected a whole number of seconds from {least} to {most}"))
    }
}
