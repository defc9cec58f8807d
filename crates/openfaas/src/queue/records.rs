//! The calls on disk. Each row is a POST that is still to be made: first the call, and then its callback.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};
use wakeline_model::{Time, WorkloadId};
use wakeline_platform::StoreError;
use wakeline_sqlite::{Database, Fallible};

use crate::call::{CALL_ID, CANCEL_TOKEN, Message};

pub(super) struct Records(pub(super) Arc<Database>);

/// Never used twice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Row(i64);

/// What a request to cancel has shown.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Cancel {
    /// It matches only the call that it was given for.
    Token(String),
    /// From someone who has logged in. Callers may choose their ids, so it may match several.
    TokenOrId(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    Call,
    Callback,
}

impl Stage {
    fn named(name: &str) -> Self {
        if name == Self::Call.name() { Self::Call } else { Self::Callback }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Callback => "callback",
        }
    }
}

/// What is kept of a row in memory.
#[derive(Clone, Copy)]
pub(super) struct RowMeta {
    pub(super) row: Row,
    pub(super) stage: Stage,
    /// By the calendar.
    pub(super) due: Time,
    pub(super) size: u64,
}

pub(super) struct Record {
    pub(super) stage: Stage,
    pub(super) message: Message,
    /// The function as the caller wrote it.
    pub(super) called: String,
    pub(super) callback: Option<Uri>,
    /// In this stage.
    pub(super) failures: u32,
}

pub(super) enum Loaded {
    Whole(Box<Record>),
    Damaged,
    Cancelled,
}

/// What a try leaves to be done.
#[derive(Clone)]
pub(super) enum NextStep {
    Over,
    Again { failures: u32, due: Time },
    CallBack(Message),
}

/// A row counts for this much besides its message, so that the bound on bytes bounds the rows too.
const OVERHEAD: usize = 1024;

pub(super) fn size(Message { target, headers, body }: &Message) -> u64 {
    let headers: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    (OVERHEAD
        + target.path_and_query().map_or(0, |path| path.as_str().len())
        + headers
        + body.len()) as u64
}

impl Records {
    /// Oldest first.
    pub(super) fn metas(&self) -> Result<Vec<(WorkloadId, RowMeta)>, StoreError> {
        self.0.read_at_start(|connection| {
            // NATS still has these, and has given them to another replica by now.
            connection.execute("DELETE FROM calls WHERE is_borrowed", [])?;
            own_metas(connection)
        })
    }

    /// Those that no one else has a copy of, oldest first.
    pub(super) async fn own_metas(&self) -> Result<Vec<(WorkloadId, RowMeta)>, StoreError> {
        self.0.run(own_metas).await
    }

    pub(super) async fn add(
        &self,
        id: WorkloadId,
        record: Record,
        due: Time,
        is_borrowed: bool,
    ) -> Result<RowMeta, StoreError> {
        let Record { stage, message, called, callback, failures } = record;
        let size = size(&message);
        let add = self.0.run(move |connection| {
            let header = |name| message.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
            let values = params![
                id.namespace.as_str(),
                id.name.as_str(),
                header(CALL_ID).unwrap_or_default(),
                header(CANCEL_TOKEN),
                stage.name(),
                due.as_micros(),
                failures,
                size as i64,
                called,
                callback.map(|url| url.to_string()),
                message.target.to_string(),
                encode(&message.headers),
                &*message.body,
                is_borrowed,
            ];
            Ok(connection
                .prepare_cached(
                    "INSERT INTO calls (namespace, name, call_id, cancel_token, stage, due, failures, size, called, callback, target, headers, body, is_borrowed)
                     VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                )?
                .insert(values)?)
        });
        Ok(RowMeta { row: Row(add.await?), stage, due, size })
    }

    pub(super) async fn load(&self, Row(row): Row) -> Result<Loaded, StoreError> {
        let load = move |connection: &rusqlite::Connection| {
            let sql = "SELECT target, headers, body, called, callback, failures, stage FROM calls WHERE row = ?";
            Ok(connection
                .prepare_cached(sql)?
                .query_row([row], |row| {
                    Ok(record(row).map_or(Loaded::Damaged, |record| Loaded::Whole(record.into())))
                })
                .optional()?
                .unwrap_or(Loaded::Cancelled))
        };
        self.0.run(load).await
    }

    /// Returns what is left of the row.
    pub(super) async fn settle(
        &self,
        meta: RowMeta,
        next_step: NextStep,
    ) -> Result<Option<RowMeta>, StoreError> {
        let settle = move |connection: &rusqlite::Connection| {
            let (Row(row), run) = (meta.row, |sql, values: &[&dyn rusqlite::ToSql]| {
                connection.prepare_cached(sql)?.execute(values)
            });
            Ok(match next_step {
                NextStep::Over => {
                    run("DELETE FROM calls WHERE row = ?", params![row]).map(|_| None)?
                }
                NextStep::Again { failures, due } => {
                    run(
                        "UPDATE calls SET failures = ?, due = ? WHERE row = ?",
                        params![failures, due.as_micros(), row],
                    )?;
                    Some(RowMeta { due, ..meta })
                }
                NextStep::CallBack(message) => {
                    let stage = Stage::Callback;
                    let size = size(&message);
                    run(
                        "UPDATE calls SET stage = ?, failures = 0, size = ?, callback = NULL, target = ?, headers = ?, body = ? WHERE row = ?",
                        params![
                            stage.name(),
                            size as i64,
                            message.target.to_string(),
                            encode(&message.headers),
                            &*message.body,
                            row
                        ],
                    )?;
                    Some(RowMeta { stage, size, ..meta })
                }
            })
        };
        self.0.run(settle).await
    }

    pub(super) async fn cancel(
        &self,
        cancel: Cancel,
    ) -> Result<Vec<(WorkloadId, Row)>, StoreError> {
        let cancel = move |connection: &rusqlite::Connection| {
            let mut statement = connection.prepare_cached(
                "DELETE FROM calls WHERE cancel_token = ? OR call_id = ? RETURNING namespace, name, row",
)?;
            let keys = match &cancel {
                Cancel::Token(token) => [Some(token), None],
                Cancel::TokenOrId(key) => [Some(key), Some(key)],
            };
            statement.query_and_then(keys, |row| Ok((function(row)?, Row(row.get(2)?))))?.collect()
        };
        self.0.run(cancel).await
    }
}

fn own_metas(connection: &rusqlite::Connection) -> Fallible<Vec<(WorkloadId, RowMeta)>> {
    let mut statement = connection.prepare_cached(
        "SELECT namespace, name, row, stage, due, size FROM calls WHERE NOT is_borrowed ORDER BY row",
    )?;
    let metas = statement.query_and_then([], |row| {
        let stage = Stage::named(row.get_ref(3)?.as_str()?);
        let (due, size) = (Time::from_micros(row.get(4)?), row.get::<_, i64>(5)?.unsigned_abs());
        Ok((function(row)?, RowMeta { row: Row(row.get(2)?), stage, due, size }))
    })?;
    metas.collect()
}

fn function(row: &rusqlite::Row<'_>) -> Fallible<WorkloadId> {
    Ok(WorkloadId {
        namespace: row.get_ref(0)?.as_str()?.parse()?,
        name: row.get_ref(1)?.as_str()?.parse()?,
    })
}

fn record(row: &rusqlite::Row<'_>) -> Fallible<Record> {
    let message = Message {
        target: row.get_ref(0)?.as_str()?.parse()?,
        headers: decode(row.get_ref(1)?.as_blob()?)?,
        body: row.get::<_, Vec<u8>>(2)?.into(),
    };
    let callback = row.get_ref(4)?.as_str_or_null()?.map(str::parse).transpose()?;
    let stage = Stage::named(row.get_ref(6)?.as_str()?);
    Ok(Record { stage, message, called: row.get(3)?, callback, failures: row.get(5)? })
}

/// A line for each name and for each value. Neither can hold a line break.
pub(super) fn encode(headers: &HeaderMap) -> Vec<u8> {
    headers
        .iter()
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b"\n", value.as_bytes(), b"\n"])
        .collect::<Vec<&[u8]>>()
        .concat()
}

pub(super) fn decode(lines: &[u8]) -> Fallible<HeaderMap> {
    let lines: Vec<_> = lines.split(|byte| *byte == b'\n').collect();
    let pairs = lines.as_chunks().0.iter();
    pairs
        .map(|[name, value]| Ok((HeaderName::from_bytes(name)?, HeaderValue::from_bytes(value)?)))
        .collect()
}
