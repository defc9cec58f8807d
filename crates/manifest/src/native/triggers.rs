//! `triggers:`

use std::collections::BTreeSet;

use wakeline_core::{
    Label, Objection, Polled, Resource, Schedule, Setting, Settings, Signal, Trigger, TriggerType,
};

use super::keys;
use crate::field::{Field, closest};
use crate::tree::Value;
use crate::values;

pub(super) const HTTP: &[&str] = &["concurrency", "rate"];
const BUILT_IN: [&str; 4] = ["http", "cron", "cpu", "memory"];
const MOST_TRIGGERS: usize = 64;
/// As in KEDA, `passwordFromEnv: NAME` takes `password` from that variable.
const FROM_ENV: &str = "FromEnv";

/// The triggers that could be read, and the path at which each of them stands.
pub(super) fn read(
    workload: Field<'_>,
    routed: bool,
    types: &[TriggerType],
) -> (Vec<Trigger>, Vec<String>) {
    let mut items = workload.get("triggers").map(Field::items).unwrap_or_default();
    if items.is_empty() && routed {
        return (vec![Trigger::default_http()], vec!["triggers.0".to_owned()]);
    }
    if let Some(extra) = items.get(MOST_TRIGGERS) {
        extra.invalid(format!("a workload has at most {MOST_TRIGGERS}"));
        items.truncate(MOST_TRIGGERS);
    }

    let mut taken = BTreeSet::new();
    let mut written_name = |item: &Field<'_>| {
        let field = item.get("name")?;
        let name: Label = field.parse(str::parse)?;
        if !taken.insert(name.clone()) {
            field.invalid("another trigger has this name");
        }
        Some(name)
    };
    let names: Vec<_> = items.iter().map(&mut written_name).collect();
    let trigger = |(index, (item, name)): (usize, (Field<'_>, Option<Label>))| {
        let (kind, signal) = signal(item, types)?;
        let numbered = (2..).filter_map(|number| format!("{kind}-{number}").parse().ok());
        let mut candidates = [Label::built_in(kind)].into_iter().chain(numbered);
        let name = name.or_else(|| candidates.find(|name| taken.insert(name.clone())))?;
        Some((Trigger { name, signal }, format!("triggers.{index}")))
    };
    items.into_iter().zip(names).enumerate().filter_map(trigger).unzip()
}

fn signal(item: Field<'_>, types: &[TriggerType]) -> Option<(&'static str, Signal)> {
    if !matches!(item.value(), Value::Map(_)) {
        item.invalid("expected a map with a type, such as {type: http}");
        return None;
    }
    let type_field = item.require("type")?;
    let written = type_field.text()?;
    let known: Vec<_> = BUILT_IN.into_iter().chain(types.iter().map(|known| known.kind)).collect();
    let Some(&kind) = known.iter().find(|kind| **kind == written) else {
        let help = closest(written, &known).map_or_else(
            || format!("the types are {}", known.join(", ")),
            |kind| format!("did you mean `{kind}`?"),
        );
        type_field.object(
            Objection::error("unknown-trigger", "", format!("unknown trigger type `{written}`"))
                .help(help),
        );
        return None;
    };
    let with_keys = |own: &[&str]| item.with_keys(keys(&[&["type", "name"], own].concat(), &[]));
    let resource = |resource| {
        Some(Signal::Resource {
            resource,
            percent: with_keys(&["value"]).require("value")?.parse(values::percent)?,
        })
    };
    let signal = match kind {
        "http" => Some(http(with_keys(HTTP))),
        "cron" => cron(with_keys(&["timezone", "start", "end", "desiredReplicas"])),
        "cpu" => resource(Resource::Cpu),
        "memory" => resource(Resource::Memory),
        _ => {
            let polled_type = types.iter().find(|known| known.kind == kind)?;
            let from_env = item.entries().map(|field| field.key).filter(|key| {
                key.strip_suffix(FROM_ENV).is_some_and(|key| polled_type.keys.contains(&key))
            });
            let own: Vec<_> = polled_type
                .keys
                .iter()
                .copied()
                .chain(["includesInProgress"])
                .chain(from_env)
                .collect();
            polled(with_keys(&own), polled_type)
        }
    };
    Some((kind, signal?))
}

fn http(item: Field<'_>) -> Signal {
    match (item.read("concurrency", values::target), item.read("rate", values::target)) {
        (None, None) => Signal::DEFAULT_HTTP,
        (concurrency, rate) => Signal::Http { concurrency, rate },
    }
}

fn cron(item: Field<'_>) -> Option<Signal> {
    let zone =
        item.require("timezone").and_then(|field| field.parse(|text| text.to_owned().try_into()));
    let [start, end] =
        ["start", "end"].map(|key| item.require(key)?.parse(|text| text.to_owned().try_into()));
    let replicas =
        item.require("desiredReplicas").and_then(|field| field.parse(values::positive_count));
    let schedule = Schedule { zone: zone?, start: start?, end: end? };
    if schedule.start == schedule.end {
        item.get("end")?.invalid("it equals `start`, so the window would never be open");
    }
    Some(Signal::Cron { schedule: Box::new(schedule), replicas: replicas? })
}

fn polled(item: Field<'_>, polled_type: &TriggerType) -> Option<Signal> {
    let mut settings = Settings::new();
    for &key in polled_type.keys {
        let setting = match (item.get(key), item.get(&format!("{key}{FROM_ENV}"))) {
            (None, None) => continue,
            (Some(field), None) => setting(field),
            (None, Some(field)) => field.parse(variable),
            (Some(_), Some(field)) => {
                field.invalid(format!("`{key}` is written too; keep one of them"));
                None
            }
        };
        settings.insert(key.to_owned(), setting?);
    }
    let overridden = item.read("includesInProgress", values::boolean);
    let checked = (polled_type.check)(&settings).map_err(|errors| {
        for error in errors {
            match item.get(error.key).or_else(|| item.get(&format!("{}{FROM_ENV}", error.key))) {
                Some(field) => field.invalid(error.message),
                None => drop(item.require(error.key)),
            }
        }
    });
    let checked = checked.ok()?;
    Some(Signal::Polled(Box::new(Polled {
        kind: Label::built_in(polled_type.kind),
        settings,
        rule: checked.rule,
        includes_in_progress: overridden.unwrap_or(checked.includes_in_progress),
    })))
}

/// Text, `{secret: NAME}` or `{env: NAME}`.
fn setting(field: Field<'_>) -> Option<Setting> {
    if !matches!(field.value(), Value::Map(_)) {
        return field.text().map(|text| Setting::Text(text.trim().to_owned()));
    }
    match (field.get("secret"), field.get("env"), field.entries().count()) {
        (Some(secret), None, 1) => secret.parse(str::parse).map(Setting::Secret),
        (None, Some(name), 1) => name.parse(variable),
        _ => {
            field.invalid("expected a value, {secret: NAME} or {env: NAME}");
            None
        }
    }
}

fn variable(name: &str) -> values::Parsed<Setting> {
    let valid = !name.is_empty() && !name.contains(['=', '$', ' ']);
    valid.then(|| Setting::Variable(name.to_owned())).ok_or("expected the name of a variable")
}
