//! The connections to one instance, and one try at sending a request over them.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::{Request, Response, header};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::time::timeout;
use wakeline_model::{InstanceId, Protocol, Transport};

use crate::body::{Outgoing, RequestBody, with_head_of};
use crate::dial::{CONNECT_TIMEOUT, Dialer, Http1Conn, Http2Conn, Stream};
use crate::headers::{self, Grpc};
use crate::limits::is_exhaustion;
use crate::service::Permit;
use crate::threads;

/// Shorter than any common server's keep-alive (gunicorn's is 2 s). A connection that the app
/// closes just as a POST is written to it would cost that request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 1024;

pub(crate) struct ConnectionPool {
    pub(crate) id: InstanceId,
    pub(crate) address: SocketAddr,
    pool: Mutex<Pool>,
    /// Streams that come together wait for one HTTP/2 connection.
    opening: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Pool {
    dialer: Arc<Dialer>,
    /// Oldest first, each with the time when it fell idle.
    idle: Vec<(Http1Conn, Instant)>,
    /// Each with whether it has been used since the last sweep.
    shared: Vec<(Http2Conn, bool)>,
    swept: bool,
}

/// How far a request got decides what may be done with it.
pub(crate) enum Attempt {
    Answered(Response<Incoming>, Exchange),
    NotSent(Outgoing),
    /// The instance has said that it did nothing with it.
    Declined(Outgoing),
    BrokeAfterSending,
    /// The client's own body was cut short or malformed.
    ClientFault,
    /// This machine has no descriptor or port left.
    Exhausted,
}

enum Connection {
    Exclusive(Http1Conn),
    Shared(Http2Conn),
}

impl ConnectionPool {
    pub(crate) fn new(
        id: InstanceId,
        address: SocketAddr,
        transport: &Option<Arc<Transport>>,
    ) -> Arc<Self> {
        let pool = Pool { dialer: Dialer::new(transport.clone()).into(), ..Pool::default() };
        Arc::new(Self { id, address, pool: pool.into(), opening: tokio::sync::Mutex::default() })
    }

    pub(crate) fn change_transport(&self, transport: &Option<Arc<Transport>>) {
        let mut pool = self.pool.lock();
        if pool.dialer.transport != *transport {
            *pool = Pool {
                dialer: pool.dialer.successor(transport.clone()).into(),
                swept: pool.swept,
                ..Pool::default()
            };
        }
    }

    fn dialer(&self) -> Arc<Dialer> {
        Arc::clone(&self.pool.lock().dialer)
    }

    pub(crate) async fn stream(&self, handshake_timeout: Option<Duration>) -> io::Result<Stream> {
        self.dialer().stream(self.address, None, handshake_timeout).await
    }

    /// Otherwise, whether it is HTTP/2 that `request` needs.
    fn reuse(&self, request: &Request<RequestBody>) -> Result<Connection, bool> {
        let mut pool = self.pool.lock();
        let is_http2 = match pool.dialer.protocol() {
            Protocol::Http2 => !request.headers().contains_key(header::UPGRADE),
            Protocol::Auto => request.extensions().get::<Grpc>().is_some(),
            Protocol::Http1 | Protocol::Postgres => false,
        };
        if is_http2 {
            return pool.share().map(Connection::Shared).ok_or(true);
        }
        let mut idle = std::iter::from_fn(|| pool.take_idle());
        idle.find(|connection| connection.sender.is_ready()).map(Connection::Exclusive).ok_or(false)
    }

    async fn connect(
        self: &Arc<Self>,
        is_http2: bool,
        handshake_timeout: Option<Duration>,
    ) -> io::Result<Connection> {
        if !is_http2 {
            return self
                .dialer()
                .http1(self.address, handshake_timeout)
                .await
                .map(Connection::Exclusive);
        }
        let _opening = timeout(CONNECT_TIMEOUT, self.opening.lock()).await?;
        if let Some(opened) = self.pool.lock().share() {
            return Ok(Connection::Shared(opened));
        }
        let connection = self.dialer().http2(self.address).await?;
        self.keep(|pool| pool.shared.push((connection.clone(), true)));
        Ok(Connection::Shared(connection))
    }

    fn keep(self: &Arc<Self>, add: impl FnOnce(&mut Pool)) {
        let mut pool = self.pool.lock();
        add(&mut pool);
        if !std::mem::replace(&mut pool.swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    fn keep_idle(self: &Arc<Self>, connection: Http1Conn) {
        self.keep(|pool| {
            if pool.idle.len() < MAX_IDLE && connection.dialer == pool.dialer.number {
                pool.idle.push((connection, Instant::now()));
            }
        });
    }
}

impl Pool {
    /// The one that was used last, so that the spare ones expire. Another thread's is better than a new one,
    /// which a server that handles one at a time would leave waiting.
    fn take_idle(&mut self) -> Option<Http1Conn> {
        let here = threads::this_one();
        let index = self.idle.iter().rposition(|(connection, _)| connection.thread == here);
        Some(self.idle.remove(index.or(self.idle.len().checked_sub(1))?).0)
    }

    fn share(&mut self) -> Option<Http2Conn> {
        let (connection, is_used) =
            self.shared.iter_mut().find(|(connection, _)| connection.has_room())?;
        *is_used = true;
        Some(connection.clone())
    }
}

pub(crate) async fn send(mut permit: Permit, mut request: Outgoing) -> Attempt {
    loop {
        let (connection, handshake) = match permit.upstream.reuse(&request) {
            Ok(connection) => (connection, None),
            Err(is_http2) => {
                let began = Instant::now();
                match Box::pin(permit.upstream.connect(is_http2, permit.handshake_timeout)).await {
                    Ok(connection) => (connection, Some(began.elapsed())),
                    Err(error) if is_exhaustion(&error) => return Attempt::Exhausted,
                    Err(error) => {
                        permit.not_connected(&error);
                        return Attempt::NotSent(request);
                    }
                }
            }
        };
        permit.connected(handshake);
        let is_fresh = handshake.is_some();
        let mut connection = match connection {
            Connection::Exclusive(connection) => connection,
            Connection::Shared(connection) => {
                return Box::pin(send_in_http2(permit, connection, request)).await;
            }
        };
        let mut error = match connection.sender.try_send_request(*request).await {
            Ok(response) => return answered(response, Connection::Exclusive(connection), permit),
            Err(error) => error,
        };
        request = match error.take_message() {
            Some(request) => request.into(),
            None if error.error().is_user() => return Attempt::ClientFault,
            None => {
                permit.upstream.pool.lock().idle.clear();
                return Attempt::BrokeAfterSending;
            }
        };
        if is_fresh {
            break;
        }
    }
    permit.unreachable();
    Attempt::NotSent(request)
}

async fn send_in_http2(
    permit: Permit,
    mut connection: Http2Conn,
    mut request: Outgoing,
) -> Attempt {
    let has_body = !request.body().is_end_stream();
    let fork = request.body_mut().fork();
    let spare = with_head_of(&request, fork);
    if headers::into_http2(&mut request, permit.upstream.dialer().is_secure()).is_none() {
        return Attempt::ClientFault;
    }
    let mut error = match connection.sender.try_send_request(*request).await {
        Ok(response) => return answered(response, Connection::Shared(connection), permit),
        Err(error) => error,
    };
    // One that is cancelled was waiting for its stream, with none of its body sent.
    let is_unsent = error.take_message().is_some() || (has_body && error.error().is_canceled());
    let cause = error
        .error()
        .source()
        .and_then(|source| source.downcast_ref::<h2::Error>())
        .filter(|error| error.is_remote());
    // A GOAWAY fails only the streams after the last that the instance has taken.
    let is_closing = is_unsent || cause.is_some_and(h2::Error::is_go_away);
    let is_refused = cause.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM);
    if is_closing {
        permit.upstream.pool.lock().shared.retain(|(shared, _)| !shared.is(&connection));
    }
    match error.error().is_user() || spare.body().has_failed() {
        _ if (is_closing || is_refused) && spare.body().take_over() => Attempt::Declined(spare),
        true => Attempt::ClientFault,
        false => Attempt::BrokeAfterSending,
    }
}

fn answered(response: Response<Incoming>, connection: Connection, mut permit: Permit) -> Attempt {
    permit.status = Some(response.status().as_u16());
    let lease = PooledConn { connection: Some(connection), upstream: Arc::clone(&permit.upstream) };
    Attempt::Answered(response, Exchange { _lease: lease, permit })
}

/// Closes connections as they expire, and ends with the last of them.
async fn sweep(upstream: Weak<ConnectionPool>) {
    let mut wait = IDLE_TIMEOUT;
    loop {
        tokio::time::sleep(wait).await;
        let Some(upstream) = upstream.upgrade() else { return };
        let mut pool = upstream.pool.lock();
        pool.idle.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        pool.shared.retain_mut(|(connection, is_used)| {
            std::mem::take(is_used) || connection.streams() > 0
        });
        wait = match pool.idle.first() {
            Some((_, since)) => IDLE_TIMEOUT.saturating_sub(since.elapsed()),
            None if pool.shared.is_empty() => return pool.swept = false,
            None => IDLE_TIMEOUT,
        };
    }
}

/// A request that is being answered. Dropping it frees the connection, and then the permit, so the
/// held request that gets the permit finds the connection.
pub(crate) struct Exchange {
    _lease: PooledConn,
    pub(crate) permit: Permit,
}

/// A connection that goes back to its pool when this is dropped.
struct PooledConn {
    connection: Option<Connection>,
    upstream: Arc<ConnectionPool>,
}

impl Drop for PooledConn {
    fn drop(&mut self) {
        let Some(Connection::Exclusive(mut connection)) = self.connection.take() else { return };
        if connection.sender.is_ready() {
            self.upstream.keep_idle(connection);
        } else if !connection.sender.is_closed() {
            // Its own task may not have caught up yet.
            let upstream = Arc::downgrade(&self.upstream);
            tokio::spawn(async move {
                if let Ok(Ok(())) = timeout(IDLE_TIMEOUT, connection.sender.ready()).await
                    && let Some(upstream) = upstream.upgrade()
                {
                    upstream.keep_idle(connection);
                }
            });
        }
    }
}
