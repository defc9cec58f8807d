//! Where the keys and defaults of KEDA's triggers differ from the native ones.

use wakeline_model::{Diagnostic, Setting, Settings, TriggerType, parse_boolean};

use crate::field::{Field, Keys, unknown_key};
use crate::native;
use crate::triggers::FROM_ENV;

/// KEDA has ignored it for years, and many files still have it.
const LEFTOVER: &str = "metricName";
/// Of keys that Wakeline lacks, the values that ask for nothing.
const DEFAULTS: [&str; 2] = ["bearer", "average"];
/// The types in which KEDA prefers a parameter to the metadata, so that a shared password goes only to its own server.
pub(super) const PARAMETERS_WIN: [&str; 3] = ["azure-queue", "nats-jetstream", "postgresql"];
/// The only keys of an open type that KEDA reads from the metadata.
const NOT_ONLY_PASSED_ON: [&str; 3] = ["scalerAddress", "enableTLS", "unsafeSsl"];
/// KEDA's other names for some keys, which count where a type has the second and not the first.
const ALIASES: [(&str, &str); 5] = [
    ("tls", "enableTLS"),
    ("addresses", "address"),
    ("hosts", "host"),
    ("ports", "port"),
    ("Cert", "cert"),
];

/// Each of `given` is a key, its setting, and where it is written.
pub(super) fn translate<'a>(
    kind: &TriggerType,
    given: impl Iterator<Item = (&'a str, Setting, Field<'a>)>,
) -> Settings {
    let mut settings = Settings::new();
    for (key, setting, field) in given {
        match renamed(kind, key, setting) {
            (LEFTOVER | "includesInProgress", _) => {}
            (key, setting) if kind.keys.contains(&key) => {
                drop(settings.insert(key.to_owned(), setting))
            }
            (key, _) if !kind.unsupported_keys.contains(&key) => {
                field.object(stray(key, kind.keys))
            }
            _ if field.as_str().is_some_and(|text| {
                parse_boolean(text) == Some(false) || DEFAULTS.contains(&text)
            }) => {}
            (key, _) => field.known_as(key, field).unsupported(),
        }
    }
    if kind.keys.contains(&"ignoreNullValues") {
        settings.entry("ignoreNullValues".into()).or_insert(Setting::Text("true".into()));
    }
    settings
}

/// KEDA sends no credential whose mode is not listed, where a native trigger with no list sends all.
pub(super) fn as_keda_reads(kind: &TriggerType, settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    if kind.keys.contains(&"authModes") && !settings.contains_key("authMode") {
        settings.entry("authModes".into()).or_insert(Setting::Text("none".into()));
    }
    settings
}

/// The native key of an entry in the metadata, if the type only passes that on.
pub(super) fn with_new_owner(kind: &TriggerType, key: &str) -> Option<String> {
    let stem = key.strip_suffix(FROM_ENV).unwrap_or(key);
    let clashes = kind.keys.contains(&stem)
        || native::is_reserved(key)
        || key.starts_with(TriggerType::FORWARDED_PREFIX);
    let prefix = if clashes { TriggerType::FORWARDED_PREFIX } else { "" };
    let is_ours = NOT_ONLY_PASSED_ON.contains(&stem) || key == "includesInProgress";
    (kind.accepts_any_key && !is_ours).then(|| format!("{prefix}{key}"))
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

/// Only a warning, since KEDA passes over a key that it does not know.
fn stray(key: &str, known: &[&str]) -> Diagnostic {
    let elsewhere = &[("the trigger itself, beside `type`", super::triggers::KEYS)];
    unknown_key(key, Keys { elsewhere, ..Keys::only(known) }).softened()
}

pub(super) fn warn_of_unknown_keys<'a>(metadata: Field<'a>, known: &[&str]) -> Field<'a> {
    for field in
        metadata.entries().filter(|entry| !known.contains(&entry.key) && entry.key != LEFTOVER)
    {
        field.object_to_key(stray(field.key, known));
    }
    metadata
}
