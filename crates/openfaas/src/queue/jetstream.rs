//! Async calls in NATS JetStream, which outlasts any one replica.
//!
//! A replica borrows a call: it works on a copy in its own queue, tells NATS that it is still at it, and
//! acknowledges it when the call and its callback are over. If it falls silent, NATS lends the call to another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{self, AckKind, Context};
use async_nats::{Client, ConnectOptions, ServerAddr, Subject};
use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wakeline_model::{Name, WorkloadId};
use wakeline_platform::clock;
use wakeline_sqlite::Fallible;

use super::budget::{BYTES_IN_ALL, Sender};
use super::function_queue::QueueCommand;
use super::records::{self, Cancel, Record, Row, Stage};
use super::{Queue, Reservation};
use crate::call::Message;
use crate::error::{Answer, ApiError};

/// How long NATS waits for a word about a call that it has lent.
const LOAN: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(5);
/// For the replica that has a call to say that it has cancelled it.
const CANCEL_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
const BATCH: usize = 16;
const CONSUMER: &str = "replicas";

#[derive(Clone)]
pub struct Nats {
    /// They may hold a password.
    servers: Vec<ServerAddr>,
    stream: Name,
}

impl Nats {
    /// `urls` has commas between. The error does not repeat them.
    pub fn new(urls: &str, stream: Name) -> Result<Self, &'static str> {
        let servers = urls.split(',').map(|url| url.trim().parse().ok()).collect::<Option<_>>();
        Ok(Self { servers: servers.ok_or("expected nats://HOST:PORT or tls://HOST:PORT")?, stream })
    }
}

pub(super) struct JetStream {
    settings: Nats,
    /// From when the stream is known to exist.
    connection: watch::Sender<Option<(Client, Context)>>,
    loans: Mutex<InFlight>,
}

#[derive(Default)]
struct InFlight {
    /// By their place in the stream, where to acknowledge them.
    receipts: HashMap<u64, Subject>,
    places: HashMap<Row, u64>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl JetStream {
    pub(super) fn new(settings: Nats) -> Self {
        Self { settings, connection: watch::Sender::new(None), loans: Mutex::default() }
    }

    fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.settings.stream)
    }

    fn client(&self) -> Option<Client> {
        self.connection.borrow().as_ref().map(|(client, _)| client.clone())
    }

    /// Returns when NATS has stored it.
    pub(super) async fn publish(&self, id: &WorkloadId, record: &Record) -> Answer<()> {
        let away = || {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "The queue cannot be reached.")
                .coded("store-failed")
        };
        let mut connection = self.connection.subscribe();
        let _ = timeout(PATIENCE, connection.wait_for(Option::is_some)).await;
        let ((client, context), payload) =
            (connection.borrow().clone().ok_or_else(away)?, encode(record));
        if payload.len() > client.server_info().max_payload {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "The call is larger than NATS takes.",
            )
            .coded("too-large"));
        }
        let subject = self.subject(&format!("calls.{}.{}", id.namespace, id.name));
        match timeout(PATIENCE, async { context.publish(subject, payload).await?.await }).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.to_string().contains("maximum") => Err(super::full()),
            Ok(Err(_)) | Err(_) => Err(away()),
        }
    }

    /// Asks the other replicas, and unless the answer `is_known`, waits to hear if one had the call.
    pub(super) async fn cancel(&self, cancel: &Cancel, is_known: bool) -> bool {
        let (Some(client), Ok(payload)) = (self.client(), serde_json::to_vec(cancel)) else {
            return false;
        };
        let subject = self.subject("cancel");
        if is_known {
            client.publish(subject, payload.into()).await.is_ok()
        } else {
            matches!(
                timeout(CANCEL_PATIENCE, client.request(subject, payload.into())).await,
                Ok(Ok(_))
            )
        }
    }

    async fn connect(&self) -> Result<Client, Failure> {
        let mut options = ConnectOptions::new().name("wakeline");
        let decoded =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        match self.settings.servers.first().map(|server| (server.username(), server.password())) {
            Some((Some(user), Some(password))) => {
                options = options.user_and_password(decoded(user), decoded(password))
            }
            Some((Some(token), None)) => options = options.token(decoded(token)),
            _ => {}
        }
        Ok(options.connect(&self.settings.servers).await?)
    }

    /// A stream that exists is used as it is.
    async fn open(&self, context: &Context, backlog: u64) -> Result<stream::Stream, Failure> {
        let config = |num_replicas| stream::Config {
            name: self.settings.stream.to_string(),
            subjects: vec![self.subject("calls.>")],
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            discard_new_per_subject: true,
            max_messages_per_subject: backlog.try_into().unwrap_or(i64::MAX),
            max_bytes: BYTES_IN_ALL as i64,
            num_replicas,
            ..Default::default()
        };
        match context.get_or_create_stream(config(3)).await {
            Ok(stream) => Ok(stream),
            Err(error) if error.to_string().contains("non-clustered") => {
                Ok(context.get_or_create_stream(config(1)).await?)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn keep_renewing(&self, client: &Client) {
        loop {
            sleep(RENEW_EVERY).await;
            let receipts = Vec::from_iter(self.loans.lock().receipts.values().cloned());
            for receipt in receipts {
                let _ = client.publish(receipt, AckKind::Progress.into()).await;
            }
        }
    }
}

impl Queue {
    /// Loans are renewed until the process ends, since calls that are under way go on during a shutdown.
    pub(super) async fn consume(self: Arc<Self>) {
        let (Some(jetstream), closing) = (&self.jetstream, &self.function_index.background.closing)
        else {
            return;
        };
        let mut last = String::new();
        let mut complain = |error: Failure| {
            if std::mem::replace(&mut last, error.to_string()) != last {
                tracing::warn!("NATS: {last}");
            }
            sleep(RETRY)
        };
        // Once connected, the client reconnects by itself.
        let client = loop {
            match jetstream.connect().await {
                Ok(client) => break client,
                Err(error) => complain(error).await,
            }
        };
        let borrowing = closing.run_until_cancelled(async {
            loop {
                let ended = self.borrow_all(jetstream, &client).await;
                complain(ended.err().unwrap_or("the calls have stopped coming".into())).await;
            }
        });
        tokio::join!(
            borrowing,
            jetstream.keep_renewing(&client),
            self.keep_cancelling(jetstream, &client)
        );
    }

    async fn borrow_all(
        self: &Arc<Self>,
        jetstream: &JetStream,
        client: &Client,
    ) -> Result<(), Failure> {
        let context = jetstream::new(client.clone());
        let stream = jetstream.open(&context, self.most_calls).await?;
        jetstream.connection.send_replace(Some((client.clone(), context)));
        let config = pull::Config {
            durable_name: Some(CONSUMER.into()),
            ack_wait: LOAN,
            max_ack_pending: -1,
            ..Default::default()
        };
        let consumer = stream.get_or_create_consumer(CONSUMER, config).await?;
        let mut calls = consumer
            .stream()
            .max_messages_per_batch(BATCH)
            .expires(LOAN)
            .heartbeat(RENEW_EVERY)
            .messages()
            .await?;
        while let Some(call) = calls.next().await {
            self.borrow(jetstream, call?).await?;
        }
        Ok(())
    }

    async fn borrow(
        self: &Arc<Self>,
        jetstream: &JetStream,
        call: jetstream::Message,
    ) -> Result<(), Failure> {
        let place = call.info()?.stream_sequence;
        let receipt = call.reply.clone().ok_or("a call cannot be acknowledged")?;
        // It is lent again if NATS has not heard of the renewals.
        if let Some(known) = jetstream.loans.lock().receipts.get_mut(&place) {
            *known = receipt;
            return Ok(());
        }
        let Some((id, record)) =
            function(&call.subject).ok().zip(decode(call.payload.clone()).ok())
        else {
            tracing::error!("the async call at {place} in the stream is damaged, and is dropped");
            return call.ack_with(AckKind::Term).await;
        };
        let Reservation { id, mut charge, inbox } = self.place(id);
        if !charge.fits(records::size(&record.message), Sender::Callback) {
            return call.ack_with(AckKind::Nak(Some(LOAN))).await;
        }
        let meta = self.records.add(id, record, clock::wall(), true).await?;
        let mut loans = jetstream.loans.lock();
        loans.receipts.insert(place, receipt);
        loans.places.insert(meta.row, place);
        let _ = inbox.send(QueueCommand::Add(meta, charge));
        Ok(())
    }

    /// For a row that is gone. If NATS does not hear of it, the call is made once more.
    pub(super) async fn nack(&self, row: Row) {
        let Some(jetstream) = &self.jetstream else { return };
        let receipt = {
            let mut loans = jetstream.loans.lock();
            loans.places.remove(&row).and_then(|place| loans.receipts.remove(&place))
        };
        if let Some((client, receipt)) = jetstream.client().zip(receipt) {
            let _ = timeout(PATIENCE, client.request(receipt, AckKind::Ack.into())).await;
        }
    }

    async fn keep_cancelling(&self, jetstream: &JetStream, client: &Client) {
        let Ok(mut requests) = client.subscribe(jetstream.subject("cancel")).await else { return };
        while let Some(request) = requests.next().await {
            let Ok(cancel) = serde_json::from_slice(&request.payload) else { continue };
            let was_here = self.cancel_here(cancel).await;
            if let (Ok(true), Some(reply)) = (was_here, request.reply) {
                let _ = client.publish(reply, Bytes::new()).await;
            }
        }
    }
}

/// Four fields, each after its length, and then the body.
pub(super) fn encode(Record { message, called, callback, .. }: &Record) -> Bytes {
    let mut bytes = Vec::new();
    let callback = callback.as_ref().map(ToString::to_string).unwrap_or_default();
    for field in [
        called.as_bytes(),
        callback.as_bytes(),
        message.target.to_string().as_bytes(),
        &records::encode(&message.headers),
    ] {
        bytes.put_u32(field.len() as u32);
        bytes.put_slice(field);
    }
    bytes.put_slice(&message.body);
    bytes.into()
}

fn function(subject: &str) -> Fallible<WorkloadId> {
    let [name, namespace] =
        std::array::from_fn(|index| subject.rsplit('.').nth(index).unwrap_or_default());
    Ok(WorkloadId { namespace: namespace.parse()?, name: name.parse()? })
}

pub(super) fn decode(mut bytes: Bytes) -> Fallible<Record> {
    let mut field = || -> Fallible<Bytes> {
        let length = bytes.try_get_u32()? as usize;
        Ok((length <= bytes.len()).then(|| bytes.split_to(length)).ok_or("it is cut short")?)
    };
    let called = field()?;
    let callback = field()?;
    let target = field()?;
    let headers = field()?;
    Ok(Record {
        stage: Stage::Call,
        message: Message {
            target: target[..].try_into()?,
            headers: records::decode(&headers)?,
            body: bytes,
        },
        called: String::from_utf8(called.into())?,
        callback: (!callback.is_empty()).then(|| callback[..].try_into()).transpose()?,
        failures: 0,
    })
}
