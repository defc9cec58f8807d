//! One HTTP connection, from its handshake until it is closed without losing a request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::coop;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::downstream::Downstream;
use crate::limits::{Limits, MAX_HEAD, MAX_STREAMS, STREAM_WINDOW};
use crate::listener::Accepted;
use crate::needs_ports::NeedsListener;
use crate::socket::{Activity, Socket};
use crate::{Gateway, dispatch};

/// When closing, the time that a request which is already on its way has to arrive.
const LAST_CALL: Duration = Duration::from_millis(250);
/// All the time that a connection gets for which there is no room.
const TIME_TO_REFUSE: Duration = Duration::from_secs(1);

pub(crate) async fn hold(
    gateway: Arc<Gateway>,
    caller: Accepted,
    tls: Option<TlsAcceptor>,
    needs_key: Option<NeedsListener>,
) {
    let Accepted { stream, address, is_shed, counted } = caller;
    let patience = if is_shed { TIME_TO_REFUSE } else { gateway.settings.limits.header_timeout };
    let (stream, is_http2) = match tls {
        None => (Either::Left(stream), false),
        Some(tls) => {
            let Ok(Ok(stream)) = Box::pin(timeout(patience, tls.accept(stream))).await else {
                return;
            };
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Either::Right(Box::new(stream)), is_http2)
        }
    };
    let client =
        Downstream::new(gateway, Socket::new(stream, counted), address.ip(), needs_key, is_shed);
    let whole = async {
        // A connection's errors are its client's affair.
        let outcome = if is_http2 { Ok(()) } else { in_http1(&client).await };
        if is_http2 || outcome.as_ref().is_err_and(hyper::Error::is_parse_version_h2) {
            client.socket.rewind_for_http2();
            let _ = Box::pin(in_http2(&client)).await;
        }
        if is_http2 || outcome.is_err() {
            client.socket.expect_more();
        }
        client.socket.linger().await;
    };
    if is_shed { drop(Box::pin(timeout(TIME_TO_REFUSE, whole)).await) } else { whole.await }
}

async fn in_http1(client: &Downstream) -> hyper::Result<()> {
    let service = service_fn(|request| dispatch::handle(client, request));
    let connection = http1::Builder::new()
        .writev(false)
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD as usize)
        .serve_connection(TokioIo::new(client.socket.clone()), service)
        .with_upgrades();
    oversee(client, pin!(connection), |connection| connection.graceful_shutdown()).await
}

async fn in_http2(client: &Arc<Downstream>) -> hyper::Result<()> {
    let service = service_fn(|request| {
        let client = Arc::clone(client);
        async move { dispatch::handle(&client, request).await }
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .serve_connection(TokioIo::new(client.socket.clone()), service);
    oversee(client, pin!(connection), |connection| connection.graceful_shutdown()).await
}

/// Drives `connection`, and looks at it now and then. That spares each request a timer of its own.
async fn oversee<C: Future<Output = hyper::Result<()>>>(
    client: &Downstream,
    mut connection: Pin<&mut C>,
    take_leave: fn(Pin<&mut C>),
) -> hyper::Result<()> {
    let Limits { header_timeout, idle_timeout, .. } = client.gateway.settings.limits;
    let interval = header_timeout.min(idle_timeout) / 2;
    let mut look = pin!(sleep(interval));
    let mut closing = pin!(client.closing.cancelled());
    let mut last = Activity::Some;
    let mut lasting = Duration::ZERO;
    let mut is_closing = false;
    let mut has_taken_leave = false;
    loop {
        // Once they have the task's waker, a glance tells whether they need another poll.
        let mut is_armed = false;
        let outcome = poll_fn(|cx| {
            if let Poll::Ready(outcome) = connection.as_mut().poll(cx) {
                return Poll::Ready(Some(outcome));
            }
            if is_armed && !look.is_elapsed() && !client.is_closing() {
                return Poll::Pending;
            }
            if !is_closing && closing.as_mut().poll(cx).is_ready() {
                is_closing = true;
                look.as_mut().reset(Instant::now() + LAST_CALL);
            }
            // With its turn used up, a task registers nothing, and is polled again.
            is_armed = coop::has_budget_remaining();
            look.as_mut().poll(cx).map(|()| None)
        });
        if let Some(outcome) = outcome.await {
            return outcome;
        }
        look.as_mut().reset(Instant::now() + interval);
        let (activity, has_written) = client.socket.take_activity();
        lasting = if activity == last { lasting + interval } else { Duration::ZERO };
        last = activity;
        let is_unwanted = activity == Activity::None
            && (lasting + interval >= idle_timeout || client.gateway.open.is_crowded());
        let is_overdue = match activity {
            Activity::PartOfHead => lasting >= header_timeout,
            Activity::Stalled => lasting >= idle_timeout,
            _ => is_unwanted && has_taken_leave && !has_written,
        };
        if is_overdue {
            return Ok(());
        }
        if (is_closing || is_unwanted) && !std::mem::replace(&mut has_taken_leave, true) {
            take_leave(connection.as_mut());
        }
    }
}
