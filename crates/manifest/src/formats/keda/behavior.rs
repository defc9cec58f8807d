//! Reads the `behavior` of a HorizontalPodAutoscaler, and the annotations that pause one direction.

use std::time::Duration;

use wakeline_model::{Limit, Scale, ScalingPolicy, Select, Step, StepLimits};

use super::object::{Object, is_flagged, section};
use crate::syntax::field::Field;
use crate::syntax::keys::Keys;
use crate::syntax::values::{self, one_of};

const DOWN_WINDOW: Duration = Duration::from_mins(5);
const TOLERANCE: f64 = 0.1;
/// The limits of a `scaleUp` with no policies. The one default for `scaleDown` limits nothing.
const UP_LIMITS: [Limit; 2] = [
    Limit { step: Step::Instances(4), per: Duration::from_secs(15) },
    Limit { step: Step::Percent(100), per: Duration::from_secs(15) },
];

/// Applies the behavior to `scale`, and returns the step limits of each polled trigger.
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
    scale.up = scaling_policy(up, &UP_LIMITS, is_flagged(object, "paused-scale-out"));
    scale.down = scaling_policy(down, &[], is_flagged(object, "paused-scale-in"));
    let [tolerance_up, tolerance_down] = [up, down].map(|rules| {
        rules.and_then(|rules| rules.pick("tolerance", values::share)).unwrap_or(TOLERANCE)
    });
    StepLimits { tolerance_up, tolerance_down, ..StepLimits::default() }
}

fn scaling_policy(
    rules: Option<Field<'_>>,
    default_limits: &[Limit],
    is_paused: bool,
) -> Option<Box<ScalingPolicy>> {
    let mut policy = ScalingPolicy::default();
    if let Some(rules) = rules {
        policy.limits = rules.list("policies").into_iter().filter_map(limit).collect();
        if policy.limits.is_empty() {
            policy.limits = default_limits.to_vec();
        }
        let selects = [("Max", Select::Max), ("Min", Select::Min), ("Disabled", Select::Disabled)];
        policy.select = rules.pick("selectPolicy", one_of(&selects)).unwrap_or_default();
    }
    if is_paused {
        policy.select = Select::Paused;
    }
    policy.unless_default()
}

fn limit(policy: Field<'_>) -> Option<Limit> {
    let policy = policy.with_keys(Keys::only(&["type", "value", "periodSeconds"]));
    let [kind, value, period] = ["type", "value", "periodSeconds"].map(|key| policy.require(key));
    let steps = [("Pods", Step::Instances as fn(_) -> _), ("Percent", Step::Percent)];
    let step = kind?.parse(one_of(&steps))?(value?.parse(values::positive)?.get());
    Some(Limit { step, per: period?.parse(seconds_within(1, 1800))? })
}

fn seconds_within(min: u64, max: u64) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let seconds =
            values::seconds(text).ok().filter(|duration| (min..=max).contains(&duration.as_secs()));
        seconds.ok_or(format!("expected a whole number of seconds from {min} to {max}"))
    }
}
