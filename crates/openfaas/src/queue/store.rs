//! Adds and cancels async calls, and keeps the table, NATS and the backlog in step as it does.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use wakeline_platform::{StoreError, clock};

use super::backlog::{Backlog, Reservation};
use super::budget::Source;
use super::claims::Claims;
use super::jetstream::JetStream;
use super::record::{Cancel, Record, Row, RowMeta, Stage, budgeted_size};
use super::table::CallTable;
use crate::background::Background;
use crate::call::{self, Address, CallId, Message};
use crate::error::{ApiError, ApiResult};
use crate::function_index::FunctionIndex;

/// The largest body of an async call.
pub(super) const MAX_PAYLOAD: usize = 1 << 20;

pub(super) struct CallStore {
    pub(super) function_index: Arc<FunctionIndex>,
    pub(super) table: CallTable,
    pub(super) jetstream: Option<JetStream>,
    pub(super) backlog: Backlog,
    pub(super) claims: Claims,
    /// The rows that the Wakeline which this one replaces still has out.
    pub(super) awaited: Mutex<BTreeSet<Row>>,
    /// The rows that have come since deliveries stopped.
    pub(super) undelivered: Mutex<Vec<Row>>,
}

impl CallStore {
    pub(super) fn background(&self) -> &Background {
        &self.function_index.background
    }

    /// Adds a stored row to its queue. During a shutdown it is left for the next Wakeline.
    pub(super) fn enqueue(&self, reservation: Reservation, meta: RowMeta) {
        if self.background().closing.is_cancelled() {
            self.undelivered.lock().push(meta.row);
        }
        reservation.enqueue(meta);
    }

    /// Reserves a place for a call to the function named `called`, before its body is read.
    pub(super) fn reserve(
        &self,
        called: &str,
        announced_size: u64,
        source: Source,
    ) -> ApiResult<Reservation> {
        let id = self.function_index.find(called)?.workload().id.clone();
        if announced_size > MAX_PAYLOAD as u64 {
            return Err(ApiError::payload_too_large());
        }
        let mut reservation = self.backlog.reserve(id);
        if !reservation.permit.resize_call(0, source) {
            return Err(ApiError::queue_full());
        }
        Ok(reservation)
    }

    /// Stores a call, in NATS or on disk, and returns its id once it is safe there.
    pub(super) async fn add(
        self: &Arc<Self>,
        mut reservation: Reservation,
        mut record: Record,
        source: Source,
    ) -> ApiResult<CallId> {
        let call_id = CallId::assign(&mut record.message.headers);
        if !reservation.permit.resize_call(budgeted_size(&record.message), source) {
            return Err(ApiError::queue_full());
        }
        if let Some(jetstream) = &self.jetstream {
            jetstream.publish(&reservation.id, &record).await?;
            return Ok(call_id);
        }
        let store = Arc::clone(self);
        // The write has a task of its own, so that a client that hangs up cannot leave a row that
        // is in no queue.
        let write = self.background().spawn(async move {
            let id = reservation.id.clone();
            store.enqueue(reservation, store.table.insert(id, record, clock::wall(), false).await?);
            Ok(())
        });
        write.await.map_err(ApiError::internal)?.map_err(ApiError::store_failed)?;
        Ok(call_id)
    }

    /// Stores the callback of another call as an async call.
    pub(super) async fn add_callback(
        self: &Arc<Self>,
        Address { called, target }: Address,
        mut message: Message,
    ) -> ApiResult<()> {
        if message.body.len() > MAX_PAYLOAD {
            message.body.clear();
            call::mark_too_large(&mut message.headers);
        }
        let reservation = self.reserve(&called, 0, Source::Internal)?;
        let message = Message { target, ..message };
        let record = Record { stage: Stage::Call, message, called, callback: None, failures: 0 };
        self.add(reservation, record, Source::Internal).await.map(drop)
    }

    /// Cancels the matching calls, here and at the peers, and returns whether there were any.
    pub(super) async fn cancel(&self, cancel: Cancel) -> Result<bool, StoreError> {
        let was_here = self.cancel_local(cancel.clone()).await?;
        let was_at_peer = match &self.jetstream {
            Some(jetstream) => jetstream.cancel(&cancel, was_here).await,
            None => false,
        };
        Ok(was_here || was_at_peer)
    }

    /// Cancels the matching calls on this peer's disk, and returns whether there were any.
    pub(super) async fn cancel_local(&self, cancel: Cancel) -> Result<bool, StoreError> {
        let rows = self.table.cancel(cancel).await?;
        for (id, row) in &rows {
            self.backlog.cancel(id, *row);
            self.ack(*row).await;
        }
        Ok(!rows.is_empty())
    }

    /// Acknowledges a deleted row to NATS, if it came from there.
    pub(super) async fn ack(&self, row: Row) {
        if let Some(jetstream) = &self.jetstream {
            jetstream.ack(row).await;
        }
    }
}
