//! Reads a trigger's settings, both when a file is checked and when secrets have been filled in.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{
    KeyError, KeyErrorKind, Setting, Settings, Target, parse_boolean, parse_duration,
};
use wakeline_platform::Query;

use crate::Identity;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) type Parsed<T> = Result<T, &'static str>;

pub(crate) struct SettingsParser<'a> {
    values: BTreeMap<&'a str, Value<'a>>,
    /// Who asks, and what they may use. `None` while a file is only checked.
    pub(crate) asker: Option<(&'a Query, &'a Identity)>,
    pub(crate) errors: Vec<KeyError>,
    /// What no message may repeat.
    pub(crate) hidden: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value<'a> {
    Known(&'a str),
    /// A platform's secret. A mistake in it fails the reads, and not the definition.
    Resolved(&'a str),
    /// A secret or a variable, which is looked up at each read.
    Later,
}

/// A number that can be part of a scaler's key.
#[derive(Clone, Copy, Default)]
pub(crate) struct HashableF64(pub(crate) f64);

impl std::hash::Hash for HashableF64 {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl<'a> SettingsParser<'a> {
    pub(crate) fn written(settings: &'a Settings) -> Self {
        Self::new(settings.iter().map(|(key, setting)| match setting {
            Setting::Text(text) => (key, Value::Known(text)),
            Setting::Resolved(text) => (key, Value::Resolved(text.trim())),
            Setting::Secret(_) | Setting::Variable(_) | Setting::Missing(_) => (key, Value::Later),
        }))
    }

    pub(crate) fn resolved(query: &'a Query, identity: &'a Identity) -> Self {
        let values = query.settings.iter().map(|(key, value)| (key, Value::Known(value.trim())));
        Self { asker: Some((query, identity)), hidden: query.hidden.clone(), ..Self::new(values) }
    }

    /// As in KEDA, empty means absent.
    fn new(values: impl Iterator<Item = (&'a String, Value<'a>)>) -> Self {
        let values = values.filter(|(_, value)| *value != Value::Known(""));
        let values = values.map(|(key, value)| (key.as_str(), value)).collect();
        Self { values, asker: None, errors: Vec::new(), hidden: Vec::new() }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Whether it is set, to a value that is not known yet.
    pub(crate) fn awaits(&self, key: &str) -> bool {
        self.has(key) && self.known(key).is_none()
    }

    fn known(&self, key: &str) -> Option<&'a str> {
        if let Value::Known(text) = *self.values.get(key)? { Some(text) } else { None }
    }

    /// The value, if there is any way to tell it yet.
    pub(crate) fn peek(&self, key: &str) -> Option<&'a str> {
        match *self.values.get(key)? {
            Value::Known(text) | Value::Resolved(text) => Some(text),
            Value::Later => None,
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.values.keys().filter_map(|key| Some((*key, self.known(key)?)))
    }

    /// The one that is set, of several names for one setting, or else the first.
    pub(crate) fn spelling(&mut self, keys: &[&'static str]) -> &'static str {
        let chosen = keys.iter().copied().find(|key| self.has(key)).unwrap_or(keys[0]);
        self.displace(keys, chosen);
        chosen
    }

    /// Reports those of `keys` that have no effect beside `winner`.
    pub(crate) fn displace(&mut self, keys: &[&'static str], winner: &str) {
        for key in keys.iter().filter(|key| **key != winner) {
            self.surplus(key, format!("`{winner}` is written too; keep one of them"));
        }
    }

    pub(crate) fn object(&mut self, key: &'static str, message: impl Into<String>) {
        self.errors.push(KeyError { key, message: message.into(), kind: KeyErrorKind::Invalid });
    }

    pub(crate) fn lack(&mut self, key: &'static str, message: impl Into<String>) {
        self.errors.push(KeyError {
            key,
            message: message.into(),
            kind: KeyErrorKind::Unsupported,
        });
    }

    /// Reports `key`, if it is set, as having no effect.
    pub(crate) fn surplus(&mut self, key: &'static str, message: impl Into<String>) {
        if self.values.remove(key).is_some() {
            self.errors.push(KeyError { key, message: message.into(), kind: KeyErrorKind::Unused });
        }
    }

    pub(crate) fn flag(&mut self, key: &'static str) -> bool {
        self.get(key, boolean).unwrap_or(false)
    }

    pub(crate) fn secret(&mut self, key: &'static str) -> Option<String> {
        self.get(key, text).inspect(|value| self.hidden.push(value.clone()))
    }

    pub(crate) fn require_secret(&mut self, key: &'static str) -> String {
        self.require(key, |_| Ok(()));
        self.secret(key).unwrap_or_default()
    }

    /// One of `choices`, by its name in any letter case.
    pub(crate) fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let written = self.known(key)?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(written));
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.object(key, format!("expected one of {}", names.join(", ")));
        }
        chosen.map(|(_, value)| *value)
    }

    pub(crate) fn get<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Option<T> {
        parse(self.known(key)?).map_err(|problem| self.object(key, problem)).ok()
    }

    pub(crate) fn require<T: Default>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> T {
        if !self.has(key) {
            self.object(key, "a value is required");
        }
        self.get(key, parse).unwrap_or_default()
    }

    /// For a value that shapes the trigger itself, and so has to be known when the file is read.
    pub(crate) fn literal<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Option<T> {
        if self.awaits(key) {
            self.object(key, "this must be written out, not taken from a secret or a variable");
        }
        self.get(key, parse)
    }

    pub(crate) fn target(
        &mut self,
        key: &'static str,
        default: Option<f64>,
        activation: &'static str,
    ) -> Target {
        let positive =
            |text| number(text).ok().filter(|n| *n > 0.0).ok_or("expected a number above 0");
        Target {
            key,
            value: self.literal(key, positive).or(default),
            activation: self.literal(activation, number).unwrap_or(0.0),
        }
    }

    /// KEDA reads a bare number here as milliseconds, and the rest of the file means seconds by
    /// one, so the unit is required.
    pub(crate) fn timeout(&mut self) -> Duration {
        let parse = |text: &str| match parse_duration(text)? {
            _ if text.parse::<f64>().is_ok() => Err("write the unit, as in 500ms or 3s"),
            timeout if timeout.is_zero() || timeout > MAX_TIMEOUT => Err("expected 1ms to 5m"),
            timeout => Ok(timeout),
        };
        self.get("timeout", parse).unwrap_or(DEFAULT_TIMEOUT)
    }
}

pub(crate) fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

fn number(text: &str) -> Parsed<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    parse_boolean(text).ok_or("expected true or false")
}

/// `name=value,name=value`
pub(crate) fn pairs(text: &str) -> Parsed<Vec<(String, String)>> {
    let pair = |pair: &str| {
        pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()))
    };
    text.split(',')
        .map(pair)
        .collect::<Option<_>>()
        .ok_or("expected name=value, with commas between")
}

/// `one,another`
pub(crate) fn list<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    let items = text.split(',').map(str::trim).filter(|text| !text.is_empty());
    let items: Vec<_> = items.map(item).collect::<Parsed<_>>()?;
    if items.is_empty() { Err("expected a list, with commas between") } else { Ok(items) }
}

/// How the values of several queues become one.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) enum Operation {
    #[default]
    Sum,
    Mean,
    Most,
}

impl Operation {
    pub(crate) fn parse(reader: &mut SettingsParser<'_>) -> Self {
        let choices = [("sum", Self::Sum), ("avg", Self::Mean), ("max", Self::Most)];
        if !reader.has("useRegex") {
            reader.surplus("operation", "it has no effect without `useRegex`");
        }
        reader.choice("operation", &choices).unwrap_or_default()
    }

    /// 0 for none, as in KEDA: such queues come and go.
    pub(crate) fn apply(self, values: impl ExactSizeIterator<Item = f64>) -> f64 {
        let count = values.len().max(1) as f64;
        match self {
            Self::Sum => values.fold(0.0, |sum, value| sum + value),
            Self::Mean => Self::Sum.apply(values) / count,
            Self::Most => values.fold(0.0, f64::max),
        }
    }
}
