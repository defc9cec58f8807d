//! The types that describe a stored call.

use http::Uri;
use serde::{Deserialize, Serialize};
use wakeline_model::Time;

use crate::call::Message;

/// The id of a row, which is never used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Row(pub(super) i64);

/// The key in a request to cancel. Its JSON is sent to peers through NATS.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Cancel {
    /// A token matches only the call that it was given for.
    Token(String),
    /// The key is from someone who has logged in. Callers may choose their ids, so it may match
    /// several.
    TokenOrId(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    Call,
    Callback,
}

impl Stage {
    pub(super) fn from_name(name: &str) -> Self {
        if name == Self::Call.name() { Self::Call } else { Self::Callback }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Callback => "callback",
        }
    }
}

/// The part of a row that is kept in memory.
#[derive(Clone, Copy)]
pub(super) struct RowMeta {
    pub(super) row: Row,
    pub(super) stage: Stage,
    /// The wall-clock time of the next attempt.
    pub(super) due: Time,
    pub(super) size: u64,
}

pub(super) struct Record {
    pub(super) stage: Stage,
    pub(super) message: Message,
    /// The function's name as the caller wrote it.
    pub(super) called: String,
    pub(super) callback: Option<Uri>,
    /// The number of failed attempts in this stage.
    pub(super) failures: u32,
}

pub(super) enum Loaded {
    Found(Box<Record>),
    Damaged,
    Cancelled,
}

/// What is to be done with a row after an attempt.
#[derive(Clone)]
pub(super) enum NextStep {
    Delete,
    Retry { failures: u32, due: Time },
    CallBack(Message),
}

/// A row counts for this much besides its message, so that the bound on bytes bounds the rows too.
const OVERHEAD: usize = 1024;

/// Returns the number of bytes that a message counts for in a budget.
pub(super) fn budgeted_size(Message { target, headers, body }: &Message) -> u64 {
    let headers: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    (OVERHEAD
        + target.path_and_query().map_or(0, |path| path.as_str().len())
        + headers
        + body.len()) as u64
}
