//! The client for async calls in NATS JetStream, which outlasts any one peer.
//!
//! A peer works on a copy of a call in its own queue, reports progress to NATS meanwhile, and
//! acknowledges the call when it and its callback are over. If the peer falls silent, NATS delivers
//! the call to another.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy};
use async_nats::jetstream::{self, AckKind, Context, ErrorCode};
use async_nats::{Client, ConnectOptions, ServerAddr, Subject};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wakeline_model::{Name, WorkloadId};
use wakeline_sqlite::Fallible;

use super::budget::MAX_TOTAL_BYTES;
use super::codec;
use super::record::{Cancel, Record, Row};
use crate::error::{ApiError, ApiResult};

/// How long NATS waits for a report of progress before it delivers a call again.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(10);
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the peer that has a call may take to say that it has cancelled it.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

/// The servers and the stream to use.
#[derive(Clone)]
pub struct Nats {
    /// The servers' URLs, which may hold a password.
    servers: Vec<ServerAddr>,
    stream: Name,
}

impl Nats {
    /// Parses a comma-separated list of URLs. The error does not repeat them.
    pub fn new(urls: &str, stream: Name) -> Result<Self, &'static str> {
        let servers = urls.split(',').map(|url| url.trim().parse().ok()).collect::<Option<_>>();
        Ok(Self { servers: servers.ok_or("expected nats://HOST:PORT or tls://HOST:PORT")?, stream })
    }
}

pub(super) struct JetStream {
    settings: Nats,
    /// The limit for each function, in a stream that is created here.
    max_calls: u64,
    /// The connection, from when the stream is known to exist.
    connection: watch::Sender<Option<(Client, Context)>>,
    in_flight: Mutex<InFlight>,
}

/// The messages that this peer has pulled and not yet acknowledged.
#[derive(Default)]
struct InFlight {
    /// The subjects on which to acknowledge them, by their sequence numbers in the stream.
    replies: HashMap<u64, Subject>,
    sequences: HashMap<Row, u64>,
}

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl JetStream {
    pub(super) fn new(settings: Nats, max_calls: u64) -> Self {
        Self {
            settings,
            max_calls,
            connection: watch::Sender::new(None),
            in_flight: Mutex::default(),
        }
    }

    fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.settings.stream)
    }

    pub(super) fn cancel_subject(&self) -> String {
        self.subject("cancel")
    }

    fn client(&self) -> Option<Client> {
        self.connection.borrow().as_ref().map(|(client, _)| client.clone())
    }

    /// Publishes a call, and returns when NATS has stored it.
    pub(super) async fn publish(&self, id: &WorkloadId, record: &Record) -> ApiResult<()> {
        let unreachable = || {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "The queue cannot be reached.")
                .with_code("store-failed")
        };
        let mut connection = self.connection.subscribe();
        let _ = timeout(REQUEST_TIMEOUT, connection.wait_for(Option::is_some)).await;
        let (client, context) = connection.borrow().clone().ok_or_else(unreachable)?;
        let payload = codec::encode_record(record);
        if payload.len() > client.server_info().max_payload {
            return Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "The call is larger than NATS takes.",
            )
            .with_code("too-large"));
        }
        let subject = self.subject(&format!("calls.{}.{}", id.namespace, id.name));
        match timeout(REQUEST_TIMEOUT, async { context.publish(subject, payload).await?.await })
            .await
        {
            Ok(Ok(_)) => Ok(()),
            // NATS has one error code for a full stream and for a failed disk, so only its words tell.
            Ok(Err(error)) if error.to_string().contains("maximum") => Err(ApiError::queue_full()),
            Ok(Err(_)) | Err(_) => Err(unreachable()),
        }
    }

    /// Asks the peers to cancel a call. Unless the call `was_here`, it waits to learn if one of
    /// them had it.
    pub(super) async fn cancel(&self, cancel: &Cancel, was_here: bool) -> bool {
        let (Some(client), Ok(payload)) = (self.client(), serde_json::to_vec(cancel)) else {
            return false;
        };
        let subject = self.cancel_subject();
        if was_here {
            client.publish(subject, payload.into()).await.is_ok()
        } else {
            matches!(
                timeout(CANCEL_TIMEOUT, client.request(subject, payload.into())).await,
                Ok(Ok(_))
            )
        }
    }

    pub(super) async fn connect(&self) -> Result<Client, BoxError> {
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

    /// Opens the stream, after which calls can be published. A stream that exists is used as it is.
    pub(super) async fn open_stream(&self, client: &Client) -> Result<stream::Stream, BoxError> {
        let context = jetstream::new(client.clone());
        let config = |num_replicas| stream::Config {
            name: self.settings.stream.to_string(),
            subjects: vec![self.subject("calls.>")],
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            discard_new_per_subject: true,
            max_messages_per_subject: self.max_calls.try_into().unwrap_or(i64::MAX),
            max_bytes: MAX_TOTAL_BYTES as i64,
            num_replicas,
            ..Default::default()
        };
        let stream = match context.get_or_create_stream(config(3)).await {
            Err(error) if is_single_server(&error) => {
                context.get_or_create_stream(config(1)).await?
            }
            result => result?,
        };
        self.connection.send_replace(Some((client.clone(), context)));
        Ok(stream)
    }

    /// Records that `row` is the copy of the message at `sequence`, which `reply` acknowledges.
    pub(super) fn track(&self, row: Row, sequence: u64, reply: Subject) {
        let mut in_flight = self.in_flight.lock();
        in_flight.replies.insert(sequence, reply);
        in_flight.sequences.insert(row, sequence);
    }

    /// Replaces the reply subject of a message that is in flight here, and returns whether it is.
    pub(super) fn update_reply(&self, sequence: u64, reply: &Subject) -> bool {
        let mut in_flight = self.in_flight.lock();
        let Some(known) = in_flight.replies.get_mut(&sequence) else { return false };
        known.clone_from(reply);
        true
    }

    /// Acknowledges the message of a deleted row. If NATS misses that, the call is made once more.
    pub(super) async fn ack(&self, row: Row) {
        let reply = {
            let mut in_flight = self.in_flight.lock();
            in_flight
                .sequences
                .remove(&row)
                .and_then(|sequence| in_flight.replies.remove(&sequence))
        };
        if let Some((client, reply)) = self.client().zip(reply) {
            let _ = timeout(REQUEST_TIMEOUT, client.request(reply, AckKind::Ack.into())).await;
        }
    }

    /// Tells NATS at intervals that the messages in flight are still being worked on.
    pub(super) async fn run_progress_loop(&self, client: &Client) {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let replies = Vec::from_iter(self.in_flight.lock().replies.values().cloned());
            for reply in replies {
                let _ = client.publish(reply, AckKind::Progress.into()).await;
            }
        }
    }
}

/// Returns the function that a call's subject names.
pub(super) fn function_of_subject(subject: &str) -> Fallible<WorkloadId> {
    let [name, namespace] =
        std::array::from_fn(|index| subject.rsplit('.').nth(index).unwrap_or_default());
    Ok(WorkloadId { namespace: namespace.parse()?, name: name.parse()? })
}

fn is_single_server(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED)
}
