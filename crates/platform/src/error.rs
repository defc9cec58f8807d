//! The error of an engine.

use std::fmt;

/// The failure of a call to an engine. Its message is shown in `status`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct EngineError {
    pub kind: EngineErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineErrorKind {
    /// The same call may succeed later: the platform did not respond, or another write came first.
    /// The error says nothing about the revision that was to run.
    Transient,
    /// The platform has refused, and will again until something is changed.
    Permanent,
}

impl EngineError {
    pub fn transient(message: impl fmt::Display) -> Self {
        Self { kind: EngineErrorKind::Transient, message: message.to_string() }
    }

    pub fn permanent(message: impl fmt::Display) -> Self {
        Self { kind: EngineErrorKind::Permanent, message: message.to_string() }
    }

    pub fn keeps_no_count() -> Self {
        Self::permanent("this engine starts and stops only single instances")
    }
}
