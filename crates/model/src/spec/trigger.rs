//! Triggers as a workload declares them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CronWindow, Formula, Ident, Rule, StepLimits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// Unique within the workload.
    pub name: Ident,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Targets for each instance: requests at once, and requests a second.
    Http {
        concurrency: Option<f64>,
        rate: Option<Rate>,
    },
    /// Adds instances, `every` so often, for as long as requests come faster than `above` a second.
    Steps {
        above: f64,
        add: u32,
        every: Duration,
    },
    Cron {
        schedule: Box<CronWindow>,
        replicas: u32,
    },
    Resource {
        resource: Resource,
        target: Level,
    },
    Polled(Box<Polled>),
    /// Votes in place of the workload's polled and cron triggers. A workload has at most one.
    Formula(Box<FormulaTrigger>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub target: f64,
    pub window: Duration,
}

impl Rate {
    pub const DEFAULT_WINDOW: Duration = Duration::from_secs(5);
    /// Bounds the history that is kept.
    pub const MAX_WINDOW: Duration = Duration::from_mins(10);
}

/// How much of a resource one instance should use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Of what `run` names.
    Percent(f64),
    /// Thousandths of a core, or bytes.
    Amount(NonZeroU64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormulaTrigger {
    pub formula: Formula,
    pub rule: Rule,
    #[serde(rename = "restraint")]
    pub step_limits: StepLimits,
}

impl Trigger {
    /// What a workload with a route and no triggers gets.
    pub fn default_http() -> Self {
        Self { name: Ident::built_in("http"), signal: Signal::DEFAULT_HTTP }
    }
}

impl Signal {
    pub const DEFAULT_HTTP: Self = Self::Http { concurrency: Some(10.0), rate: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Cpu,
    Memory,
}

/// A trigger whose value has to be fetched. Only its [`TriggerType`] understands the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Polled {
    pub kind: Ident,
    pub settings: Settings,
    pub rule: Rule,
    #[serde(rename = "restraint")]
    pub step_limits: StepLimits,
    /// Whether the value counts messages that a job is already working on.
    pub includes_in_progress: bool,
}

pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Text(String),
    Secret(Ident),
    /// A variable in the environment that the workload's instances get.
    Variable(String),
    /// A secret's value, which a platform has handed over with the definition. It is never stored.
    #[serde(rename(serialize = "missing"), serialize_with = "withhold", skip_deserializing)]
    Resolved(String),
    /// Why the platform has not.
    Missing(String),
}

fn withhold<S: serde::Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("its credentials have not been read again yet")
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // It may be a password.
            Self::Text(_) => f.write_str("Text(..)"),
            Self::Resolved(_) => f.write_str("Resolved(..)"),
            Self::Missing(why) => write!(f, "Missing({why})"),
            Self::Secret(name) => write!(f, "Secret({name})"),
            Self::Variable(name) => write!(f, "Variable({name})"),
        }
    }
}

/// What a reader of files needs to know about one type of polled trigger.
#[derive(Clone, Copy)]
pub struct TriggerType {
    pub kind: &'static str,
    pub keys: &'static [&'static str],
    /// Keys that KEDA's trigger of this type has, and this one lacks.
    pub unsupported_keys: &'static [&'static str],
    /// Whether it takes keys of any name, to pass them on.
    pub accepts_any_key: bool,
    /// Whether its source tells of changes, besides being asked.
    pub is_pushed: bool,
    pub check: fn(&Settings) -> Result<ValidatedTrigger, Vec<KeyError>>,
}

impl TriggerType {
    /// Before a key that an open type passes on, and that would otherwise mean something to Wakeline.
    pub const FORWARDED_PREFIX: &str = "metadata.";
}

#[derive(Debug, PartialEq)]
pub struct ValidatedTrigger {
    pub target: Target,
    pub includes_in_progress: bool,
    /// False for a value that only running instances can raise.
    pub works_at_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub key: &'static str,
    /// Not every rule needs one, so `None` is no mistake in itself.
    pub value: Option<f64>,
    pub activation: f64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KeyError {
    pub key: &'static str,
    pub message: String,
    pub kind: KeyErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyErrorKind {
    Invalid,
    /// The key merely has no effect, and the settings are sound without it.
    Unused,
    /// KEDA would take it.
    Unsupported,
}
