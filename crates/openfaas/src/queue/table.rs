//! The table of calls on disk. Each row is a POST that is still to be made: first the call, and
//! then its callback.

use std::sync::Arc;

use rusqlite::{OptionalExtension, params};
use wakeline_model::{Time, WorkloadId};
use wakeline_platform::StoreError;
use wakeline_sqlite::{Database, Fallible};

use super::codec::{decode_headers, encode_headers};
use super::record::{Cancel, Loaded, NextStep, Record, Row, RowMeta, Stage, budgeted_size};
use crate::call::{CALL_ID, CANCEL_TOKEN, Message};

pub(super) struct CallTable(pub(super) Arc<Database>);

impl CallTable {
    /// Returns the rows that the last run left, oldest first.
    pub(super) fn recover(&self) -> Result<Vec<(WorkloadId, RowMeta)>, StoreError> {
        self.0.read_at_start(|connection| {
            // NATS still has these calls, and has given them to a peer by now.
            connection.execute("DELETE FROM calls WHERE is_borrowed", [])?;
            own_rows(connection)
        })
    }

    /// Returns the rows that NATS has no copy of, oldest first.
    pub(super) async fn own_rows(&self) -> Result<Vec<(WorkloadId, RowMeta)>, StoreError> {
        self.0.run(own_rows).await
    }

    pub(super) async fn find(
        &self,
        Row(row): Row,
    ) -> Result<Option<(WorkloadId, RowMeta)>, StoreError> {
        let find = move |connection: &rusqlite::Connection| {
            let sql = "SELECT namespace, name, row, stage, due, size FROM calls WHERE row = ?";
            connection.prepare_cached(sql)?.query_and_then([row], read_meta)?.next().transpose()
        };
        self.0.run(find).await
    }

    pub(super) async fn insert(
        &self,
        id: WorkloadId,
        record: Record,
        due: Time,
        is_from_nats: bool,
    ) -> Result<RowMeta, StoreError> {
        let Record { stage, message, called, callback, failures } = record;
        let size = budgeted_size(&message);
        let insert = self.0.run(move |connection| {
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
                encode_headers(&message.headers),
                &*message.body,
                is_from_nats,
            ];
            Ok(connection
                .prepare_cached(
                    "INSERT INTO calls (namespace, name, call_id, cancel_token, stage, due, failures, size, called, callback, target, headers, body, is_borrowed)
                     VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                )?
                .insert(values)?)
        });
        Ok(RowMeta { row: Row(insert.await?), stage, due, size })
    }

    pub(super) async fn load(&self, Row(row): Row) -> Result<Loaded, StoreError> {
        let load = move |connection: &rusqlite::Connection| {
            let sql = "SELECT target, headers, body, called, callback, failures, stage FROM calls WHERE row = ?";
            Ok(connection
                .prepare_cached(sql)?
                .query_row([row], |row| {
                    Ok(read_record(row)
                        .map_or(Loaded::Damaged, |record| Loaded::Found(record.into())))
                })
                .optional()?
                .unwrap_or(Loaded::Cancelled))
        };
        self.0.run(load).await
    }

    /// Writes the result of an attempt, and returns what is left of the row.
    pub(super) async fn apply(
        &self,
        meta: RowMeta,
        next_step: NextStep,
    ) -> Result<Option<RowMeta>, StoreError> {
        let apply = move |connection: &rusqlite::Connection| {
            let Row(row) = meta.row;
            let run = |sql, values: &[&dyn rusqlite::ToSql]| {
                connection.prepare_cached(sql)?.execute(values)
            };
            Ok(match next_step {
                NextStep::Delete => {
                    run("DELETE FROM calls WHERE row = ?", params![row])?;
                    None
                }
                NextStep::Retry { failures, due } => {
                    run(
                        "UPDATE calls SET failures = ?, due = ? WHERE row = ?",
                        params![failures, due.as_micros(), row],
                    )?;
                    Some(RowMeta { due, ..meta })
                }
                NextStep::CallBack(message) => {
                    let stage = Stage::Callback;
                    let size = budgeted_size(&message);
                    run(
                        "UPDATE calls SET stage = ?, failures = 0, size = ?, callback = NULL, target = ?, headers = ?, body = ? WHERE row = ?",
                        params![
                            stage.name(),
                            size as i64,
                            message.target.to_string(),
                            encode_headers(&message.headers),
                            &*message.body,
                            row
                        ],
                    )?;
                    Some(RowMeta { stage, size, ..meta })
                }
            })
        };
        self.0.run(apply).await
    }

    /// Deletes the matching rows, and returns them.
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
            statement
                .query_and_then(keys, |row| Ok((read_function(row)?, Row(row.get(2)?))))?
                .collect()
        };
        self.0.run(cancel).await
    }
}

fn own_rows(connection: &rusqlite::Connection) -> Fallible<Vec<(WorkloadId, RowMeta)>> {
    let mut statement = connection.prepare_cached(
        "SELECT namespace, name, row, stage, due, size FROM calls WHERE NOT is_borrowed ORDER BY row",
    )?;
    statement.query_and_then([], read_meta)?.collect()
}

fn read_meta(row: &rusqlite::Row<'_>) -> Fallible<(WorkloadId, RowMeta)> {
    let stage = Stage::from_name(row.get_ref(3)?.as_str()?);
    let due = Time::from_micros(row.get(4)?);
    let size = row.get::<_, i64>(5)?.unsigned_abs();
    Ok((read_function(row)?, RowMeta { row: Row(row.get(2)?), stage, due, size }))
}

fn read_function(row: &rusqlite::Row<'_>) -> Fallible<WorkloadId> {
    Ok(WorkloadId {
        namespace: row.get_ref(0)?.as_str()?.parse()?,
        name: row.get_ref(1)?.as_str()?.parse()?,
    })
}

fn read_record(row: &rusqlite::Row<'_>) -> Fallible<Record> {
    let message = Message {
        target: row.get_ref(0)?.as_str()?.parse()?,
        headers: decode_headers(row.get_ref(1)?.as_blob()?)?,
        body: row.get::<_, Vec<u8>>(2)?.into(),
    };
    let callback = row.get_ref(4)?.as_str_or_null()?.map(str::parse).transpose()?;
    let stage = Stage::from_name(row.get_ref(6)?.as_str()?);
    Ok(Record { stage, message, called: row.get(3)?, callback, failures: row.get(5)? })
}
