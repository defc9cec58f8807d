//! The handover, in which a peer that stops gives its async calls to the leader, since its disk may
//! go with it.
//!
//! A row is deleted here only once the leader has stored it, so a kill in between repeats a call
//! and loses none.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};
use wakeline_ha::{Replicas, Service};
use wakeline_model::{Time, WorkloadId};
use wakeline_sqlite::Fallible;

use super::codec;
use super::record::{Loaded, NextStep, Record, Stage};
use super::store::CallStore;
use crate::error::{ApiError, ApiResult};

/// A batch is closed once it has this much, in the sizes that the budget counts.
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ROWS: usize = 256;
/// The largest request, which is a full batch and one largest response, in Base64.
const MAX_BODY: usize = 32 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// The time for the calls that are still under way at the deadline.
const FINAL_SWEEP_TIMEOUT: Duration = Duration::from_secs(4);

/// One row on its way to the leader.
#[derive(Serialize, Deserialize)]
struct Transfer {
    function: WorkloadId,
    stage: Stage,
    due: Time,
    failures: u32,
    /// The record in the format that NATS stores, in Base64.
    record: String,
}

impl Transfer {
    fn new(function: WorkloadId, due: Time, record: &Record) -> Self {
        let Record { stage, failures, .. } = *record;
        let record = STANDARD.encode(codec::encode_record(record));
        Self { function, stage, due, failures, record }
    }

    fn to_record(&self) -> Fallible<Record> {
        let record = codec::decode_record(STANDARD.decode(&self.record)?.into())?;
        Ok(Record { stage: self.stage, failures: self.failures, ..record })
    }
}

/// Lets the peers hand their calls over to `store`.
pub(super) fn serve(store: &Arc<CallStore>, replicas: &Replicas) {
    let router = Router::new().route("/", post(receive)).layer(DefaultBodyLimit::max(MAX_BODY));
    replicas.offer(Service::Calls, &router.with_state(Arc::clone(store)));
}

/// Gives rows to the leader until `drained` has returned and none is left, or until `deadline`.
pub(super) async fn hand_over(
    store: &CallStore,
    replicas: &Replicas,
    drained: impl Future<Output = ()>,
    deadline: Instant,
) {
    let mut drained = pin!(drained);
    let mut is_drained = false;
    loop {
        let is_final = Instant::now() >= deadline;
        let sweep = sweep(store, replicas, is_final);
        let limit = if is_final { Instant::now() + FINAL_SWEEP_TIMEOUT } else { deadline };
        match timeout_at(limit, sweep).await.unwrap_or(Err("no replica took them in time".into())) {
            Ok(()) if is_drained || is_final => return,
            Err(cause) if is_final => {
                return tracing::error!(
                    "async calls are left in this replica's data folder: {cause}"
                );
            }
            Ok(()) | Err(_) => {}
        }
        tokio::select! {
            () = &mut drained, if !is_drained => is_drained = true,
            () = sleep(SWEEP_INTERVAL) => {}
        }
    }
}

/// Sends every row that is not being delivered or, with `include_claimed`, every row.
async fn sweep(
    store: &CallStore,
    replicas: &Replicas,
    include_claimed: bool,
) -> Result<(), String> {
    let rows = store.table.own_rows().await.map_err(|error| error.0)?;
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let mut batch = Vec::new();
        let mut sent = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && batch.len() < BATCH_ROWS
            && let Some((function, meta)) = rows.next()
        {
            let claim = store.claims.try_claim(meta.row);
            if claim.is_none() && !include_claimed {
                continue;
            }
            let loaded = store.table.load(meta.row).await.map_err(|error| error.0)?;
            let Loaded::Found(record) = loaded else { continue };
            batch.push(Transfer::new(function, meta.due, &record));
            bytes += meta.size;
            sent.push((meta, claim));
        }
        if !batch.is_empty() {
            replicas.post(Service::Calls, &batch).await?;
            let removals = sent.iter().map(|(meta, _)| store.table.apply(*meta, NextStep::Delete));
            try_join_all(removals).await.map_err(|error| error.0)?;
            tracing::info!("gave {} async calls to the leader", batch.len());
        }
    }
    Ok(())
}

/// Stores a peer's calls. They have had their 202, so no budget refuses them.
async fn receive(
    State(store): State<Arc<CallStore>>,
    Json(batch): Json<Vec<Transfer>>,
) -> ApiResult<()> {
    let background = store.background().clone();
    if background.closing.is_cancelled() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "This replica is stopping too.",
        ));
    }
    let stored = background.spawn(async move {
        try_join_all(batch.into_iter().map(|transfer| store_transfer(&store, transfer))).await
    });
    stored.await.map_err(ApiError::internal)?.map(drop)
}

async fn store_transfer(store: &CallStore, transfer: Transfer) -> ApiResult<()> {
    let record = transfer.to_record().map_err(ApiError::internal)?;
    let reservation = store.backlog.reserve(transfer.function.clone());
    let insert = store.table.insert(transfer.function, record, transfer.due, false);
    reservation.enqueue(insert.await.map_err(ApiError::store_failed)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Peers of different releases exchange this during an upgrade, and `record` is what NATS
    /// stores.
    const SAMPLE: &str = r#"{
        "function": {"namespace": "fn", "name": "echo"},
        "stage": "Call",
        "due": 1700000000000000,
        "failures": 2,
        "record": "AAAAB2VjaG8uZm4AAAASaHR0cHM6Ly9ob29rLnRlc3QvAAAABC9hP2IAAAAMeC1jYWxsLWlkCjcKaGk="
    }"#;

    #[test]
    fn a_transfer_is_read_and_written_in_its_released_format() {
        for (name, stage) in [("Call", Stage::Call), ("Callback", Stage::Callback)] {
            let mut json: serde_json::Value = serde_json::from_str(SAMPLE).unwrap();
            json["stage"] = name.into();
            let transfer = Transfer::deserialize(&json).unwrap();
            let record = transfer.to_record().unwrap();
            assert!(record.stage == stage);
            assert_eq!(record.failures, 2);
            assert_eq!(record.called, "echo.fn");
            assert_eq!(record.callback.as_ref().unwrap(), "https://hook.test/");
            assert_eq!(record.message.target, "/a?b");
            assert_eq!(record.message.headers["x-call-id"], "7");
            assert_eq!(record.message.body, "hi");

            let written = Transfer::new(transfer.function, transfer.due, &record);
            assert_eq!(serde_json::to_value(written).unwrap(), json);
        }
    }
}
