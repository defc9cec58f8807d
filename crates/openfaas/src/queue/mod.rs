//! Async calls: taken in once they are on disk, and delivered at least once.

mod budget;
mod delivery;
mod function_queue;
mod handover;
mod jetstream;
mod records;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wakeline_controller::Controller;
use wakeline_gateway::RequestHandle;
use wakeline_model::WorkloadId;
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{StoreError, clock};
use wakeline_sqlite::Database;

use self::budget::{Budget, BudgetPermit, Sender};
use self::function_queue::{Inbox, QueueCommand};
use self::jetstream::JetStream;
pub use self::jetstream::Nats;
use self::records::{Cancel, Record, Records, Row, Stage};
use crate::call::{self, Address, CALL_ID, CANCEL_TOKEN, CallId, Message};
use crate::callback::Guard;
use crate::error::{Answer, ApiError};
use crate::function_index::FunctionIndex;
use crate::system::is_logged_in;
use crate::{Login, Settings};

const MAX_PAYLOAD: usize = 1 << 20;
/// Calls and callbacks that are out at once, besides each function's first. Each has its message in memory.
const MAX_OUT: usize = 512;

pub(crate) struct Queue {
    controller: Arc<Controller>,
    function_index: Arc<FunctionIndex>,
    records: Records,
    jetstream: Option<JetStream>,
    guard: Guard,
    logins: Vec<Login>,
    /// The rows that are being tried, or given to another replica.
    claimed: Mutex<HashSet<Row>>,
    /// For each function that has calls, the task that sends them out.
    lines: Mutex<HashMap<WorkloadId, (Arc<Budget>, Inbox)>>,
    most_calls: u64,
    bytes_in_all: Arc<AtomicU64>,
    out: Arc<Semaphore>,
}

/// A call's place in its function's line, before it is on disk.
struct Reservation {
    id: WorkloadId,
    charge: BudgetPermit,
    inbox: Inbox,
}

impl Queue {
    pub(crate) fn resume(
        controller: &Arc<Controller>,
        function_index: &Arc<FunctionIndex>,
        database: Arc<Database>,
        settings: &Settings,
    ) -> Result<Arc<Self>, StoreError> {
        let queue = Arc::new(Self {
            controller: Arc::clone(controller),
            function_index: Arc::clone(function_index),
            records: Records(database),
            jetstream: settings.nats.clone().map(JetStream::new),
            guard: Guard { listed: settings.callback_hosts.clone(), listen: settings.listen },
            logins: settings.logins.clone(),
            claimed: Mutex::default(),
            lines: Mutex::default(),
            most_calls: settings.backlog,
            bytes_in_all: Arc::default(),
            out: Arc::new(Semaphore::new(MAX_OUT)),
        });
        let metas = queue.records.metas()?;
        if !metas.is_empty() {
            tracing::info!("async calls left from the last run: {}", metas.len());
        }
        for (id, meta) in metas {
            let Reservation { charge, inbox, .. } = queue.place(id);
            let _ = inbox.send(QueueCommand::Add(meta, charge));
        }
        settings.replicas.iter().for_each(|replicas| queue.take_handovers(replicas));
        spawn_essential("takes calls from NATS", Arc::clone(&queue).consume());
        Ok(queue)
    }

    pub(crate) async fn answer(
        self: &Arc<Self>,
        address: Address,
        request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> Answer<Response> {
        match *request.method() {
            Method::POST => self.take_in(address, request, handle).await,
            Method::DELETE => {
                let key = percent_encoding::percent_decode_str(&address.called)
                    .decode_utf8_lossy()
                    .into_owned();
                let is_operator = is_logged_in(&self.logins, request.headers());
                let cancel = if is_operator { Cancel::TokenOrId(key) } else { Cancel::Token(key) };
                self.cancel(cancel).await.map(IntoResponse::into_response)
            }
            _ => {
                let problem =
                    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "An async call is a POST.");
                Ok(([(header::ALLOW, "POST, DELETE")], problem).into_response())
            }
        }
    }

    async fn take_in(
        self: &Arc<Self>,
        address: Address,
        request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> Answer<Response> {
        let (mut head, body) = request.into_parts();
        let callback = self.guard.asked_for(&head.headers)?;
        let mut place = self.reserve(&address.called, body.size_hint().lower(), Sender::Client)?;
        let whole = tokio::time::timeout(RequestHandle::PATIENCE, read(body, &mut place.charge));
        let body = whole.await.unwrap_or_else(|_| Err(broken_body()))?.freeze();
        handle.add_forwarded_headers(&mut head);
        // An id that a caller has chosen may be guessed. One that is made here is its own token.
        let token = call::random_id();
        if call::given_id(&head.headers).is_none() {
            head.headers.insert(CALL_ID, token.clone());
        }
        head.headers.insert(CANCEL_TOKEN, token.clone());
        let message = Message { target: address.target, headers: head.headers, body };
        let mut accepted = (StatusCode::ACCEPTED, [(CANCEL_TOKEN, token)]).into_response();
        self.commit(
            place,
            Record { stage: Stage::Call, message, called: address.called, callback, failures: 0 },
            Sender::Client,
        )
        .await?
        .mark(accepted.headers_mut());
        Ok(accepted)
    }

    /// For the callback of another call.
    async fn take_over(
        self: &Arc<Self>,
        Address { called, target }: Address,
        mut message: Message,
    ) -> Answer<()> {
        if message.body.len() > MAX_PAYLOAD {
            message.body.clear();
            call::mark_too_large(&mut message.headers);
        }
        let place = self.reserve(&called, 0, Sender::Callback)?;
        let record = Record {
            stage: Stage::Call,
            message: Message { target, ..message },
            called,
            callback: None,
            failures: 0,
        };
        self.commit(place, record, Sender::Callback).await.map(drop)
    }

    fn reserve(
        self: &Arc<Self>,
        called: &str,
        announced: u64,
        sender: Sender,
    ) -> Answer<Reservation> {
        let id = self.function_index.find(called)?.workload().id.clone();
        if announced > MAX_PAYLOAD as u64 {
            return Err(too_large());
        }
        let mut place = self.place(id);
        if place.charge.fits(0, sender) { Ok(place) } else { Err(full()) }
    }

    fn place(self: &Arc<Self>, id: WorkloadId) -> Reservation {
        let mut lines = self.lines.lock();
        let (budget, inbox) = lines.entry(id.clone()).or_insert_with(|| {
            let budget = Budget::new(self.most_calls, &self.bytes_in_all);
            (Arc::clone(&budget), function_queue::start(self, id.clone(), budget))
        });
        Reservation { id, charge: budget.charge(), inbox: inbox.clone() }
    }

    /// Says whether the line has been given up, which it is only when no call has a place in it.
    fn give_up_line(&self, id: &WorkloadId) -> bool {
        let mut lines = self.lines.lock();
        lines.get(id).is_some_and(|(budget, _)| budget.is_unused()) && lines.remove(id).is_some()
    }

    async fn commit(
        self: &Arc<Self>,
        place: Reservation,
        mut record: Record,
        sender: Sender,
    ) -> Answer<CallId> {
        let (Reservation { id, mut charge, inbox }, stamp) =
            (place, CallId::on(&mut record.message.headers));
        if !charge.fits(records::size(&record.message), sender) {
            return Err(full());
        }
        if let Some(jetstream) = &self.jetstream {
            return jetstream.publish(&id, &record).await.map(|()| stamp);
        }
        let queue = Arc::clone(self);
        // In a task of its own, so that a client that hangs up cannot leave a row that nobody knows of.
        let stored = self.function_index.background.spawn(async move {
            let meta = queue.records.add(id, record, clock::wall(), false).await?;
            // If the line has closed for a shutdown, the next run finds the row.
            let _ = inbox.send(QueueCommand::Add(meta, charge));
            Ok(())
        });
        stored.await.map_err(ApiError::internal)?.map_err(unstored).map(|()| stamp)
    }

    async fn cancel(&self, cancel: Cancel) -> Answer<StatusCode> {
        let is_here = self.cancel_here(cancel.clone()).await.map_err(unstored)?;
        let is_elsewhere = match &self.jetstream {
            Some(jetstream) => jetstream.cancel(&cancel, is_here).await,
            None => false,
        };
        if is_here || is_elsewhere {
            Ok(StatusCode::ACCEPTED)
        } else {
            Err(ApiError::missing("No such call is queued or running. Without the login, name it by its X-Cancel-Token.").coded("no-call"))
        }
    }

    /// Says whether there was such a call.
    async fn cancel_here(&self, cancel: Cancel) -> Result<bool, StoreError> {
        let rows = self.records.cancel(cancel).await?;
        for (id, row) in &rows {
            if let Some((_, inbox)) = self.lines.lock().get(id) {
                let _ = inbox.send(QueueCommand::Cancel(*row));
            }
            self.nack(*row).await;
        }
        Ok(!rows.is_empty())
    }
}

/// The bytes are charged for as they come, so that uploads that never end are bounded too.
async fn read(mut body: Incoming, charge: &mut BudgetPermit) -> Answer<BytesMut> {
    let mut whole = BytesMut::new();
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(&frame.map_err(|_| broken_body())?.into_data().unwrap_or_default());
        if whole.len() > MAX_PAYLOAD {
            return Err(too_large());
        }
        if !charge.fits(whole.len() as u64, Sender::Client) {
            return Err(full());
        }
    }
    Ok(whole)
}

fn broken_body() -> ApiError {
    ApiError::bad("The body broke off.").coded("bad-request")
}

fn too_large() -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "An async call's body is at most 1 MiB.")
        .coded("too-large")
}

fn full() -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "Too many async calls are waiting.")
        .coded("queue-full")
}

/// The cause names a path, which is not for strangers.
fn unstored(error: StoreError) -> ApiError {
    tracing::error!("{error}");
    ApiError::internal("The queue cannot be written to.").coded("store-failed")
}
