//! The task that pulls async calls from NATS into this peer's own queue.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, AckKind};
use bytes::Bytes;
use futures_util::StreamExt;
use wakeline_platform::{Backoff, clock};

use super::budget::Source;
use super::codec;
use super::jetstream::{ACK_WAIT, BoxError, JetStream, PROGRESS_INTERVAL, function_of_subject};
use super::record::budgeted_size;
use super::store::CallStore;

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// This is far shorter than a client's call waits for the connection.
const MAX_RETRY: Duration = Duration::from_secs(1);
const BATCH_SIZE: usize = 16;
const CONSUMER_NAME: &str = "replicas";

/// Pulls calls until the shutdown. It reports progress and serves cancellations until the process
/// ends, since calls that are under way go on during a shutdown.
pub(super) async fn run(store: Arc<CallStore>) {
    let Some(jetstream) = &store.jetstream else { return };
    let mut retry = Retry { backoff: Backoff::new(FIRST_RETRY, MAX_RETRY), last_error: None };
    // Once connected, the client reconnects by itself.
    let client = loop {
        match jetstream.connect().await {
            Ok(client) => break client,
            Err(error) => retry.wait(error).await,
        }
    };
    retry.backoff.reset();
    let pulling = store.background().closing.run_until_cancelled(async {
        loop {
            let result = pull_calls(&store, jetstream, &client, &mut retry.backoff).await;
            retry.wait(result.err().unwrap_or("the calls have stopped coming".into())).await;
        }
    });
    tokio::join!(
        pulling,
        jetstream.run_progress_loop(&client),
        serve_cancellations(&store, jetstream, &client)
    );
}

struct Retry {
    backoff: Backoff,
    last_error: Option<String>,
}

impl Retry {
    /// Logs the error unless it repeats the last, and pauses before the next attempt.
    async fn wait(&mut self, error: BoxError) {
        let text = error.to_string();
        if self.last_error.as_ref() != Some(&text) {
            tracing::warn!("NATS: {text}");
            self.last_error = Some(text);
        }
        self.backoff.wait().await;
    }
}

/// Subscribes, resets `backoff`, and stores calls until the subscription ends or fails.
async fn pull_calls(
    store: &CallStore,
    jetstream: &JetStream,
    client: &Client,
    backoff: &mut Backoff,
) -> Result<(), BoxError> {
    let stream = jetstream.open_stream(client).await?;
    let config = pull::Config {
        durable_name: Some(CONSUMER_NAME.into()),
        ack_wait: ACK_WAIT,
        max_ack_pending: -1,
        ..Default::default()
    };
    let consumer = stream.get_or_create_consumer(CONSUMER_NAME, config).await?;
    let mut calls = consumer
        .stream()
        .max_messages_per_batch(BATCH_SIZE)
        .expires(ACK_WAIT)
        .heartbeat(PROGRESS_INTERVAL)
        .messages()
        .await?;
    backoff.reset();
    while let Some(call) = calls.next().await {
        store_call(store, jetstream, call?).await?;
    }
    Ok(())
}

/// Copies a call into the table and its function's queue, or returns it to NATS if that is full.
async fn store_call(
    store: &CallStore,
    jetstream: &JetStream,
    call: jetstream::Message,
) -> Result<(), BoxError> {
    let sequence = call.info()?.stream_sequence;
    let reply = call.reply.clone().ok_or("a call cannot be acknowledged")?;
    // NATS delivers a call again if it has missed the reports of progress.
    if jetstream.update_reply(sequence, &reply) {
        return Ok(());
    }
    let (Ok(id), Ok(record)) =
        (function_of_subject(&call.subject), codec::decode_record(call.payload.clone()))
    else {
        tracing::error!("the async call at {sequence} in the stream is damaged, and is dropped");
        return call.ack_with(AckKind::Term).await;
    };
    let mut reservation = store.backlog.reserve(id.clone());
    if !reservation.permit.resize_call(budgeted_size(&record.message), Source::Internal) {
        return call.ack_with(AckKind::Nak(Some(ACK_WAIT))).await;
    }
    let meta = store.table.insert(id, record, clock::wall(), true).await?;
    jetstream.track(meta.row, sequence, reply);
    reservation.enqueue(meta);
    Ok(())
}

/// Cancels the calls that the peers ask for, and replies if one was here.
async fn serve_cancellations(store: &CallStore, jetstream: &JetStream, client: &Client) {
    let Ok(mut requests) = client.subscribe(jetstream.cancel_subject()).await else { return };
    while let Some(request) = requests.next().await {
        let Ok(cancel) = serde_json::from_slice(&request.payload) else { continue };
        if let Ok(true) = store.cancel_local(cancel).await
            && let Some(reply) = request.reply
        {
            let _ = client.publish(reply, Bytes::new()).await;
        }
    }
}
