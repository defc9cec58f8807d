//! A replica that stops gives its async calls to the leader, since its disk may go with it.
//!
//! A row is deleted here only once the leader has stored it, so a kill in between repeats a call and
//! loses none.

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

use super::function_queue::QueueCommand;
use super::records::{Loaded, NextStep, Record, Row, RowMeta, Stage};
use super::{Queue, Reservation, jetstream, unstored};
use crate::error::{Answer, ApiError};

/// A batch is closed once it has this much, in the sizes that the budget counts.
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ROWS: usize = 256;
/// A full batch and one largest answer, in Base64.
const MAX_BATCH: usize = 32 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For the calls that are still under way at the deadline.
const LAST_BATCHES: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
struct Transfer {
    function: WorkloadId,
    stage: Stage,
    due: Time,
    failures: u32,
    /// As NATS would have it, in Base64.
    record: String,
}

/// The right to act on a row: to try it, or to give it away.
pub(super) struct Claim<'q>(&'q Queue, Row);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.claimed.lock().remove(&self.1);
    }
}

impl Queue {
    pub(super) fn claim(&self, row: Row) -> Option<Claim<'_>> {
        let is_free = self.claimed.lock().insert(row);
        is_free.then(|| Claim(self, row))
    }

    pub(super) fn take_handovers(self: &Arc<Self>, replicas: &Replicas) {
        let router =
            Router::new().route("/", post(receive)).layer(DefaultBodyLimit::max(MAX_BATCH));
        replicas.offer(Service::Calls, &router.with_state(Arc::clone(self)));
    }

    pub(crate) async fn hand_over(
        &self,
        replicas: &Replicas,
        drained: impl Future<Output = ()>,
        deadline: Instant,
    ) {
        let mut drained = pin!(drained);
        let mut is_drained = false;
        loop {
            let is_last_try = Instant::now() >= deadline;
            let sweep = self.sweep(replicas, is_last_try);
            let limit = if is_last_try { Instant::now() + LAST_BATCHES } else { deadline };
            match timeout_at(limit, sweep)
                .await
                .unwrap_or(Err("no replica took them in time".into()))
            {
                Ok(()) if is_drained || is_last_try => return,
                Err(cause) if is_last_try => {
                    return tracing::error!(
                        "async calls are left in this replica's data folder: {cause}"
                    );
                }
                Ok(()) | Err(_) => {}
            }
            tokio::select! {
                () = &mut drained, if !is_drained => is_drained = true,
                () = sleep(LOOK_EVERY) => {}
            }
        }
    }

    /// Sends every row that is not being tried or, `with_busy`, every row.
    async fn sweep(&self, replicas: &Replicas, with_busy: bool) -> Result<(), String> {
        let metas = self.records.own_metas().await.map_err(|error| error.0)?;
        let mut metas = metas.into_iter().peekable();
        while metas.peek().is_some() {
            let mut batch = Vec::new();
            let mut sent = Vec::new();
            let mut bytes = 0;
            while bytes < BATCH_BYTES
                && batch.len() < BATCH_ROWS
                && let Some((function, meta)) = metas.next()
            {
                let claim = self.claim(meta.row);
                if claim.is_none() && !with_busy {
                    continue;
                }
                let loaded = self.records.load(meta.row).await.map_err(|error| error.0)?;
                let Loaded::Whole(record) = loaded else { continue };
                batch.push(Transfer::new(function, meta, &record));
                bytes += meta.size;
                sent.push((meta, claim));
            }
            if !batch.is_empty() {
                replicas.post(Service::Calls, &batch).await?;
                let removals =
                    sent.iter().map(|(meta, _)| self.records.settle(*meta, NextStep::Over));
                try_join_all(removals).await.map_err(|error| error.0)?;
                tracing::info!("gave {} async calls to the leader", batch.len());
            }
        }
        Ok(())
    }
}

impl Transfer {
    fn new(function: WorkloadId, meta: RowMeta, record: &Record) -> Self {
        let Record { stage, failures, .. } = *record;
        let record = STANDARD.encode(jetstream::encode(record));
        Self { function, stage, due: meta.due, failures, record }
    }
}

/// These calls have had their 202, so no budget refuses them.
async fn receive(State(queue): State<Arc<Queue>>, Json(batch): Json<Vec<Transfer>>) -> Answer<()> {
    let background = queue.function_index.background.clone();
    if background.closing.is_cancelled() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "This replica is stopping too.",
        ));
    }
    let stored = background.spawn(async move {
        let each =
            batch.into_iter().map(async |Transfer { function, stage, due, failures, record }| {
                let bytes = STANDARD.decode(record).map_err(ApiError::internal)?;
                let record = Record {
                    stage,
                    failures,
                    ..jetstream::decode(bytes.into()).map_err(ApiError::internal)?
                };
                let Reservation { id, charge, inbox } = queue.place(function);
                let meta = queue.records.add(id, record, due, false).await.map_err(unstored)?;
                let _ = inbox.send(QueueCommand::Add(meta, charge));
                Ok(())
            });
        try_join_all(each).await.map(drop)
    });
    stored.await.map_err(ApiError::internal)?
}
