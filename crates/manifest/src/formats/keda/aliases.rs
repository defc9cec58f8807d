//! Translates the keys and defaults of KEDA's triggers where they differ from the native ones.

use wakeline_model::{Diagnostic, Setting, Settings, TriggerType, parse_boolean};

use crate::formats::native;
use crate::syntax::field::Field;
use crate::syntax::keys::{Keys, unknown_key};
use crate::triggers::FROM_ENV;

/// The keys of a trigger itself, as opposed to those of its `metadata`.
pub(super) const TRIGGER_KEYS: &[&str] =
    &["type", "name", "metadata", "metricType", "useCachedMetrics", "authenticationRef"];
/// A key that KEDA has ignored for years, and that many files still have.
const OBSOLETE_KEY: &str = "metricName";
/// The values of unsupported keys that ask for nothing.
const DEFAULTS: [&str; 2] = ["bearer", "average"];
/// The types in which KEDA prefers a parameter to the metadata, so that a shared password goes only
/// to its own server.
pub(super) const PARAMETERS_WIN: [&str; 3] = ["azure-queue", "nats-jetstream", "postgresql"];
/// The only keys of an open type that KEDA reads from the metadata.
const NOT_FORWARDED: [&str; 3] = ["scalerAddress", "enableTLS", "unsafeSsl"];
/// KEDA's other names for some keys, which count where a type has the second and not the first.
const ALIASES: [(&str, &str); 5] = [
    ("tls", "enableTLS"),
    ("addresses", "address"),
    ("hosts", "host"),
    ("ports", "port"),
    ("Cert", "cert"),
];

/// Returns the native settings. Each item of `given` is a key, its setting, and the field where it
/// is written.
pub(super) fn translate<'a>(
    kind: &TriggerType,
    given: impl Iterator<Item = (&'a str, Setting, Field<'a>)>,
) -> Settings {
    let mut settings = Settings::new();
    for (key, setting, field) in given {
        let (key, setting) = renamed(kind, key, setting);
        if key == OBSOLETE_KEY || key == "includesInProgress" {
            continue;
        }
        let asks_nothing = |text| parse_boolean(text) == Some(false) || DEFAULTS.contains(&text);
        if kind.keys.contains(&key) {
            settings.insert(key.to_owned(), setting);
        } else if !kind.unsupported_keys.contains(&key) {
            field.report(unknown_setting(key, kind.keys));
        } else if !field.as_str().is_some_and(asks_nothing) {
            field.known_as(key, field).unsupported();
        }
    }
    if kind.keys.contains(&"ignoreNullValues") {
        settings.entry("ignoreNullValues".into()).or_insert(Setting::Text("true".into()));
    }
    settings
}

/// Returns the settings as KEDA reads them. KEDA sends no credential whose mode is not listed,
/// where a native trigger with no list sends all.
pub(super) fn as_keda_reads(kind: &TriggerType, settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    if kind.keys.contains(&"authModes") && !settings.contains_key("authMode") {
        settings.entry("authModes".into()).or_insert(Setting::Text("none".into()));
    }
    settings
}

/// Returns the native key of an entry in the metadata, if the type only forwards that entry.
pub(super) fn forwarded_key(kind: &TriggerType, key: &str) -> Option<String> {
    let stem = key.strip_suffix(FROM_ENV).unwrap_or(key);
    let clashes = kind.keys.contains(&stem)
        || native::is_reserved(key)
        || key.starts_with(TriggerType::FORWARDED_PREFIX);
    let prefix = if clashes { TriggerType::FORWARDED_PREFIX } else { "" };
    let is_read_here = NOT_FORWARDED.contains(&stem) || key == "includesInProgress";
    (kind.accepts_any_key && !is_read_here).then(|| format!("{prefix}{key}"))
}

fn renamed<'k>(kind: &TriggerType, key: &'k str, setting: Setting) -> (&'k str, Setting) {
    let text =
        if let Setting::Text(text) | Setting::Resolved(text) = &setting { text.trim() } else { "" };
    let applies = |(from, to): &&(&str, &str)| {
        *from == key && !kind.keys.contains(from) && kind.keys.contains(to)
    };
    match ALIASES.iter().find(applies).map_or(key, |(_, to)| to) {
        "timeout" if text.parse::<u32>().is_ok() => (key, Setting::Text(format!("{text}ms"))),
        key @ "enableTLS" if matches!(text, "enable" | "disable") => {
            (key, Setting::Text((text == "enable").to_string()))
        }
        key => (key, setting),
    }
}

/// Returns only a warning, since KEDA ignores a key that it does not know.
fn unknown_setting(key: &str, known: &[&str]) -> Diagnostic {
    let elsewhere = &[("the trigger itself, beside `type`", TRIGGER_KEYS)];
    unknown_key(key, Keys { elsewhere, ..Keys::only(known) }).softened()
}

pub(super) fn warn_of_unknown_keys<'a>(metadata: Field<'a>, known: &[&str]) -> Field<'a> {
    for field in
        metadata.entries().filter(|entry| !known.contains(&entry.key) && entry.key != OBSOLETE_KEY)
    {
        field.report_at_key(unknown_setting(field.key, known));
    }
    metadata
}
