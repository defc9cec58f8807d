//! Triggers as a workload declares them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Label, Schedule};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// Unique within the workload.
    pub name: Label,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Targets for each instance: requests at once, and requests a second.
    Http {
        concurrency: Option<f64>,
        rate: Option<f64>,
    },
    Cron {
        schedule: Box<Schedule>,
        replicas: u32,
    },
    Resource {
        resource: Resource,
        percent: f64,
    },
    Polled(Box<Polled>),
}

impl Trigger {
    /// What a workload with a route and no triggers gets.
    pub fn default_http() -> Self {
        Self { name: Label::built_in("http"), signal: Signal::DEFAULT_HTTP }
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
    pub kind: Label,
    pub settings: Settings,
    pub rule: Rule,
    /// Whether the value counts messages that a job is already working on.
    pub includes_in_progress: bool,
}

/// How a value becomes a vote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// One instance for each `target`, and active above `activation`.
    PerInstance { target: f64, activation: f64 },
}

pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Text(String),
    Secret(Label),
    /// A variable in the environment that the workload's instances get.
    Variable(String),
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // It may be a password.
            Self::Text(_) => f.write_str("Text(..)"),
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
    pub check: fn(&Settings) -> Result<Checked, Vec<KeyError>>,
}

#[derive(Debug, PartialEq)]
pub struct Checked {
    pub rule: Rule,
    pub includes_in_progress: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KeyError {
    pub key: &'static str,
    pub message: String,
}
