//! A mistake or a doubt, and where it stands. This is also the form that `check --json` prints.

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

/// Lines and columns count from 1. Columns and lengths are in characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
    pub length: usize,
}

impl Finding {
    pub fn new(place: Location, diagnostic: Diagnostic) -> Self {
        let Diagnostic { code, severity, message, help, .. } = diagnostic;
        Self { code: code.to_owned(), severity, place, message, help }
    }

    /// On one line, for a document that nobody wrote.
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

/// On one line, for logs.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} [{}]", self.place, self.message, self.code)?;
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}
