//! The `com.openfaas.*` labels and annotations.

use std::num::NonZeroU64;
use std::time::Duration;

use wakeline_model::{Diagnostic, Level, Rate, Resource, Run, Scale, Signal};

use super::calls::RETRY_KEYS;
use crate::draft::SourceMap;
use crate::field::{Field, Keys, closest, unknown_key};
use crate::tree::Value;
use crate::triggers::{TriggerPlace, Triggers};
use crate::values;

const SCALE: &str = "com.openfaas.scale.";
const SCALE_KEYS: &[&str] = &[
    "min",
    "max",
    "factor",
    "zero",
    "zero-duration",
    "type",
    "target",
    "target-proportion",
    "down.window",
];
const PROBE_KEYS: &[&str] = &[
    "path",
    "initialDelay",
    "initialDelaySeconds",
    "periodSeconds",
    "timeoutSeconds",
    "successThreshold",
    "failureThreshold",
];
/// OpenFaaS's alert fires above this many requests a second.
const ALERT_RATE: f64 = 5.0;
const STEP_EVERY: Duration = Duration::from_secs(5);
/// OpenFaaS averages over its scrapes. Wakeline sees every second, and would flap with no window.
const TARGET_DOWN_WINDOW: Duration = Duration::from_secs(30);

/// An empty value is what an unset variable leaves, and OpenFaaS takes it for none.
pub(super) fn entry<'a>(function: Field<'a>, heading: &str, key: &str) -> Option<Field<'a>> {
    let field =
        function.get(heading)?.get(key).filter(|field| !matches!(field.value(), Value::Null(_)))?;
    field.text().filter(|text| !text.is_empty()).and(Some(field))
}

pub(super) fn scale<'a>(
    function: Field<'a>,
    places: &mut SourceMap<'a>,
    triggers: &mut Triggers<'a>,
) -> Scale {
    let label = |key: &str| entry(function, "labels", &format!("{SCALE}{key}"));
    let least = places.note("scale.min", label("min")).and_then(|field| field.parse(values::count));
    if let (Some(field), Some(0), None) = (label("min"), least, label("zero")) {
        let diagnostic = Diagnostic::warning("not-applicable", "", "a minimum of 0 counts as 1");
        field.object(diagnostic.help(format!("to scale to zero, write `{SCALE}zero: true`")));
    }
    let least = least.unwrap_or(1).max(1);
    let max = places
        .note("scale.max", label("max"))
        .and_then(|field| field.parse(values::positive_count))
        .unwrap_or(20.max(least));
    let mut scale = Scale { min: least, max, down_window: Duration::ZERO, ..Scale::default() };
    let idle = label("zero-duration").and_then(|field| field.parse(values::duration));
    if label("zero").and_then(|field| field.parse(values::boolean)) == Some(true) {
        places.note("scale.wake", label("min"));
        scale.min = 0;
        scale.wake = least;
        scale.idle = idle.unwrap_or(Duration::from_mins(15));
    } else if let Some(field) = label("zero-duration") {
        field.object(Diagnostic::warning(
            "not-applicable",
            "",
            format!("this has no effect without `{SCALE}zero: true`"),
        ));
    }

    let factor = label("factor").and_then(|field| {
        field.parse(|text| {
            values::count(text)
                .ok()
                .filter(|percent| *percent <= 100)
                .ok_or("expected a whole number from 0 to 100")
        })
    });
    let by_load = label("type").or(label("target"));
    match by_load {
        Some(written) => {
            scale.down_window = TARGET_DOWN_WINDOW;
            let target =
                label("target").and_then(|field| field.parse(values::target)).unwrap_or(50.0);
            let proportion = label("target-proportion")
                .and_then(|field| field.parse(values::target))
                .unwrap_or(0.9);
            let signal = by_target(label("type"), (target * proportion).clamp(1e-6, 1e12));
            scale.always_awake = scale.min > 0 && matches!(signal, Some(Signal::Resource { .. }));
            triggers.add(None, signal.map(|signal| (signal, TriggerPlace::new(written, written))));
        }
        None if factor == Some(0) || least >= max => scale.max = max.min(least),
        None => {
            let add = (max * factor.unwrap_or(20)).div_ceil(100);
            triggers.add_unwritten(Signal::Steps { above: ALERT_RATE, add, every: STEP_EVERY });
        }
    }

    let (unused, cause) = match by_load {
        Some(_) => (label("factor"), "with"),
        None => (label("target-proportion"), "without"),
    };
    if let Some(field) = unused {
        let message = format!("this has no effect {cause} a `type` or `target` label");
        field.object(Diagnostic::warning("not-applicable", "", message));
    }
    if let Some(window) = label("down.window").and_then(|field| field.parse(values::duration)) {
        scale.down_window = window;
    }
    scale
}

fn by_target(kind: Option<Field<'_>>, target: f64) -> Option<Signal> {
    match kind.and_then(Field::as_str).unwrap_or("rps") {
        "rps" => Some(Signal::Http {
            concurrency: None,
            rate: Some(Rate { target, window: Rate::DEFAULT_WINDOW }),
        }),
        // Queued calls count as held.
        "capacity" | "queue" => Some(Signal::Http { concurrency: Some(target), rate: None }),
        "cpu" => {
            let millicores = NonZeroU64::new((target.round() as u64).clamp(1, u32::MAX.into()))?;
            Some(Signal::Resource { resource: Resource::Cpu, target: Level::Amount(millicores) })
        }
        _ => {
            kind?.report_unsupported(
                "unsupported",
                "of the types, only rps, capacity, queue and cpu are supported",
            );
            None
        }
    }
}

/// Reads the probe's path, and reports what is misspelt, misplaced or beyond Wakeline.
pub(super) fn others(function: Field<'_>, run: &mut Run) {
    let annotation = |key| entry(function, "annotations", key);
    let path =
        annotation("com.openfaas.ready.http.path").or(annotation("com.openfaas.health.http.path"));
    run.ready = Some(
        path.and_then(|field| field.parse(values::request_path)).unwrap_or("/_/health".into()),
    );

    let each = |heading| function.get(heading).into_iter().flat_map(Field::entries);
    let ignored = |field: Field<'_>, message: &str, help: String| {
        field.object_to_key(
            Diagnostic::warning("unknown-key", "", format!("`{}` {message}", field.key)).help(help),
        );
    };
    let scale_keys: Vec<_> = SCALE_KEYS.iter().map(|key| format!("{SCALE}{key}")).collect();
    for field in each("labels").filter(|field| !scale_keys.iter().any(|key| key == field.key)) {
        let ending = field.key.strip_prefix(SCALE);
        let meant = scale_keys
            .iter()
            .find(|key| strsim::osa_distance(key, field.key.get(..64).unwrap_or(field.key)) <= 2);
        match ending
            .and_then(|ending| closest(ending, SCALE_KEYS))
            .map(|key| format!("{SCALE}{key}"))
            .or(meant.cloned())
        {
            Some(key) => {
                ignored(field, "is not a label of OpenFaaS", format!("did you mean `{key}`?"))
            }
            None if ending.is_some() => ignored(
                field,
                "is not a label of OpenFaaS",
                format!("after {SCALE} there are {}", SCALE_KEYS.join(", ")),
            ),
            None if is_annotation(field.key) => {
                ignored(field, "has no effect as a label", "move it to `annotations`".into());
            }
            None => {}
        }
    }
    for field in each("environment").filter(|field| field.key.starts_with("com.openfaas.")) {
        ignored(
            field,
            "has no effect as a variable",
            "move it to `labels` or `annotations`".into(),
        );
    }
    for field in each("annotations") {
        let probe = ["ready", "health"]
            .into_iter()
            .find_map(|probe| field.key.strip_prefix(&format!("com.openfaas.{probe}.http.")));
        match (field.key.strip_prefix("com.openfaas."), probe) {
            (_, Some("path")) => {}
            (_, Some(key)) if !PROBE_KEYS.contains(&key) => {
                field.object_to_key(unknown_key(key, Keys::only(PROBE_KEYS)).softened())
            }
            (Some(key), _) if key.starts_with("scale.") => {
                ignored(field, "has effect only as a label", "move it to `labels`".into())
            }
            (Some(key), _)
                if key.strip_prefix("retry.").is_some_and(|key| RETRY_KEYS.contains(&key)) => {}
            (Some(key), _) if let Some(key) = key.strip_prefix("retry.") => {
                field.object_to_key(unknown_key(key, Keys::only(RETRY_KEYS)).softened())
            }
            // Each function has a queue of its own, which is all that a named one is for.
            (Some(key), _) if key != "queue" && !key.starts_with("git-") => {
                field.leave_to_platform()
            }
            _ => {}
        }
    }
}

fn is_annotation(key: &str) -> bool {
    let families = ["health.", "ready.", "retry.", "queue"];
    key == "schedule"
        || key
            .strip_prefix("com.openfaas.")
            .is_some_and(|key| families.iter().any(|family| key.starts_with(family)))
}
