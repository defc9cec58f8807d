//! The errors of reading a trace.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {0}: {1}")]
    Line(u64, String),
    #[error("{0}")]
    Whole(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Quotes the start of a piece of the user's file, for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(60)))
}
