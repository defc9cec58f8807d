//! A problem with a workload, before its position in a file has been looked up.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{RouteKey, Workload, WorkloadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// A stable identifier, in kebab case.
    pub code: &'static str,
    pub severity: Severity,
    /// The setting at fault, by its dotted path in the native file. It is empty for the whole
    /// workload.
    pub key: String,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn error(code: &'static str, key: impl Into<String>, message: impl fmt::Display) -> Self {
        let key = key.into();
        let message = message.to_string();
        Self { code, severity: Severity::Error, key, message, help: None }
    }

    pub fn warning(code: &'static str, key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, key, message) }
    }

    pub fn note(code: &'static str, key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { severity: Severity::Note, ..Self::error(code, key, message) }
    }

    pub fn name_taken(id: &WorkloadId, owner: impl fmt::Display) -> Self {
        Self::error("name-taken", "", format!("the name {id} belongs to {owner}"))
            .help("change it there, or choose another name or namespace")
    }

    pub fn route_clash(route_key: RouteKey<'_>, owner: impl fmt::Display) -> Self {
        Self::error("route-clash", "route", format!("{route_key} is already routed to {owner}"))
            .help("give one of them other hosts or paths")
    }

    pub fn needs_cycle(workloads: &[&Workload], cycle: &[usize]) -> Self {
        let names: Vec<_> = cycle
            .iter()
            .chain(cycle.first())
            .take(20)
            .map(|index| workloads[*index].id.to_string())
            .collect();
        Self::error(
            "needs-cycle",
            "needs",
            format!("none of these could start first: {}", names.join(" needs ")),
        )
    }

    pub fn adoption_changed(id: &WorkloadId) -> Self {
        let message = format!("{id} is running, and what it adopts cannot change");
        Self::error("kind-changed", "run.adopt", message)
            .help("delete it first, or choose another name")
    }

    /// Turns an error into a warning.
    #[must_use]
    pub fn softened(self) -> Self {
        Self { severity: self.severity.min(Severity::Warning), ..self }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}
