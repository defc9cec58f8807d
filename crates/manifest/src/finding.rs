//! An error, a warning or a note, with its location. `check --json` prints this form.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakeline_model::{Diagnostic, Severity};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub code: String,
    pub severity: Severity,
    #[serde(flatten)]
    pub place: Location,
    pub message: String,
    pub help: Option<String>,
}

/// A range within one line of a file. Lines and columns count from 1, and columns and lengths are
/// in characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
    pub length: usize,
}

/// The worst that a finding with some code can be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MaxSeverity {
    Note,
    Warning,
    /// An error that may be suppressed, because the file still has only one meaning.
    Allowable,
    Error,
}

impl Finding {
    pub fn new(place: Location, diagnostic: Diagnostic) -> Self {
        let Diagnostic { code, severity, message, help, .. } = diagnostic;
        Self { code: code.to_owned(), severity, place, message, help }
    }

    /// Returns the finding on one line and without its location, for a generated document.
    pub fn unplaced(&self) -> String {
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        format!("{}{help} [{}]", self.message, self.code)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Formats the finding on one line, for logs.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} [{}]", self.place, self.message, self.code)?;
        if let Some(help) = &self.help {
            write!(f, " ({help})")?;
        }
        Ok(())
    }
}
