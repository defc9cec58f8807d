//! The path of one request: route, wait, send, and perhaps try again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::answer::{self, AnswerBody};
use crate::client::{Client, RequestBody};
use crate::lane::{Admission, Arrival, Permit, Waiting};
use crate::quiet::{self, Stir};
use crate::upstream::Exchange;
use crate::{Lane, ROUTE_HEADER, Rejection, headers};

/// A dying process closes its sockets one by one. A replay that came sooner could still be accepted
/// by its listener, and break a second time.
const REPLAY_PAUSE: Duration = Duration::from_millis(50);
/// How long one direction of an upgraded connection may outlast the other.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(30);

/// A wake that is quicker than this shows no page. The page reloads at once, and so waits again.
const BEFORE_PAGE: Duration = Duration::from_secs(1);

/// A DNS name, a final dot and a port.
const LONGEST_HOST: usize = 260;
/// An upgraded connection has no end to wait for, and no new Wakeline can start until this one is gone.
const TUNNEL_GRACE: Duration = Duration::from_secs(5);

/// How far a request got decides what may be done with it.
enum Attempt {
    Answered(Response<Incoming>, Exchange),
    NotSent(Request<RequestBody>),
    BrokeAfterSending,
    /// The client's own body was cut short or malformed.
    ClientFault,
}

pub(crate) async fn handle(
    client: &Client,
    mut request: Request<Incoming>,
) -> Response<AnswerBody> {
    let mut response = match route(client, &mut request) {
        Ok(lane) => forward(client, &lane, request).await.unwrap_or_else(|rejection| {
            lane.count(rejection);
            rejection.response()
        }),
        Err(rejection) => rejection.response(),
    };
    if client.closing.is_cancelled() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Finds the lane, and leaves the request with a `Host` header and a bare path.
fn route(client: &Client, request: &mut Request<Incoming>) -> Result<Arc<Lane>, Rejection> {
    if request.method() == Method::CONNECT {
        return Err(Rejection::BadRequest);
    }
    if let Some(authority) = request.uri().authority() {
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        let host = HeaderValue::from_str(host).map_err(|_| Rejection::BadRequest)?;
        request.headers_mut().insert(header::HOST, host);
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = Uri::try_from(format!("{}{query}", request.uri().path()));
        *request.uri_mut() = target.map_err(|_| Rejection::BadRequest)?;
    }
    let chosen = request.headers_mut().remove(ROUTE_HEADER);
    let chosen = chosen
        .as_ref()
        .and_then(|key| key.to_str().ok())
        .filter(|key| key.ends_with(&client.gateway.secret));
    let mut hosts = request.headers().get_all(header::HOST).iter();
    let host = match (hosts.next(), hosts.next()) {
        (Some(host), None) if host.len() <= LONGEST_HOST => {
            host.to_str().map_err(|_| Rejection::BadRequest)?
        }
        (None, _) if request.version() == Version::HTTP_10 => "",
        _ => return Err(Rejection::BadRequest),
    };
    let host = client.door.as_deref().or(chosen).unwrap_or(host);
    client.gateway.router.find(host, request.uri().path()).ok_or_else(|| {
        client.gateway.unrouted.fetch_add(1, Ordering::Relaxed);
        Rejection::NoRoute
    })
}

async fn forward(
    client: &Client,
    lane: &Arc<Lane>,
    request: Request<Incoming>,
) -> Result<Response<AnswerBody>, Rejection> {
    let (ticket, mut admission) = match lane.arrive(|quiet| quiet::is_quiet(quiet, &request))? {
        Arrival::Counted(ticket, admission) => (Some(ticket), admission),
        Arrival::Quiet(Some(permit)) => (None, Admission::Now(permit)),
        Arrival::Quiet(None) => return Ok(answer::asleep()),
    };
    let (mut request, upgrade) = prepare(client, request);
    let has_body = !request.body().is_end_stream();
    let mut replay = (!has_body && request.method().is_idempotent()).then(|| copy_head(&request));

    loop {
        let permit = match admission {
            Admission::Now(permit) => permit,
            Admission::Held(waiting) if is_navigation(&request) && lane.shows_page() => {
                Box::pin(permit_or_page(waiting)).await?
            }
            Admission::Held(waiting) if !has_body => Box::pin(waiting.permit()).await?,
            Admission::Held(waiting) => tokio::select! {
                permit = Box::pin(waiting.permit()) => permit?,
                () = Box::pin(client.socket.hung_up()) => return Err(Rejection::BadRequest),
            },
        };
        request = match send(permit, request).await {
            Attempt::Answered(response, exchange) => {
                return relay(client, lane, response, exchange, upgrade);
            }
            Attempt::NotSent(request) => request,
            Attempt::BrokeAfterSending => {
                let request = replay.take().ok_or(Rejection::InstanceBroke)?;
                Box::pin(tokio::time::sleep(REPLAY_PAUSE)).await;
                request
            }
            Attempt::ClientFault => return Err(Rejection::BadRequest),
        };
        admission = lane.return_to(ticket.ok_or(Rejection::InstanceBroke)?)?;
    }
}

/// Whether a person is opening a page. Browsers say so only to secure sites.
fn is_navigation<B>(request: &Request<B>) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    request.method() == Method::GET
        && header("accept").is_some_and(|accept| accept.starts_with("text/html"))
        && header("sec-fetch-mode").is_none_or(|mode| mode == "navigate")
}

async fn permit_or_page(waiting: Waiting) -> Result<Permit, Rejection> {
    tokio::time::timeout(BEFORE_PAGE, waiting.permit()).await.unwrap_or(Err(Rejection::Waking))
}

fn prepare(
    client: &Client,
    request: Request<Incoming>,
) -> (Request<RequestBody>, Option<OnUpgrade>) {
    let (mut head, body) = request.into_parts();
    let upgrade =
        headers::strip_hop_by_hop(&mut head.headers).then(|| head.extensions.remove()).flatten();
    let host = head.headers.entry(header::HOST).or_insert(HeaderValue::from_static("")).clone();
    headers::add_forwarding(&mut head.headers, Some(host).filter(|host| !host.is_empty()), client);
    head.version = Version::HTTP_11;
    (Request::from_parts(head, RequestBody::new(Some(body))), upgrade)
}

fn copy_head(request: &Request<RequestBody>) -> Request<RequestBody> {
    let mut copy = Request::new(RequestBody::new(None));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

async fn send(mut permit: Permit, mut request: Request<RequestBody>) -> Attempt {
    loop {
        let reused = permit.upstream.reuse();
        let fresh = reused.is_none();
        let connection = match reused {
            Some(connection) => Ok(connection),
            None => Box::pin(permit.upstream.connect()).await,
        };
        let Ok(mut connection) = connection else { break };
        let mut error = match connection.try_send_request(request).await {
            Ok(response) => {
                permit.status = Some(response.status().as_u16());
                return Attempt::Answered(response, Exchange::new(connection, permit));
            }
            Err(error) => error,
        };
        request = match error.take_message() {
            Some(request) => request,
            None if error.error().is_user() => return Attempt::ClientFault,
            None => {
                permit.upstream.close_idle();
                return Attempt::BrokeAfterSending;
            }
        };
        if fresh {
            break;
        }
    }
    permit.unreachable();
    Attempt::NotSent(request)
}

fn relay(
    client: &Client,
    lane: &Lane,
    mut response: Response<Incoming>,
    exchange: Exchange,
    upgrade: Option<OnUpgrade>,
) -> Result<Response<AnswerBody>, Rejection> {
    *response.version_mut() = Version::HTTP_11;
    headers::strip_hop_by_hop(response.headers_mut());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response.map(|body| AnswerBody::Relayed { body, _exchange: exchange }));
    }
    let (near, far) = (upgrade.ok_or(Rejection::InstanceBroke)?, hyper::upgrade::on(&mut response));
    let (closing, silence) = (client.closing.clone(), lane.silence_limit());
    client.gateway.connections.spawn(async move {
        if let (Ok(near), Ok(far)) = tokio::join!(near, far) {
            let stir = Stir::default();
            tokio::select! {
                () = tunnel(TokioIo::new(near), TokioIo::new(far), &stir) => {}
                () = stir.count_as_use(exchange.permit, silence) => {}
                () = async { closing.cancelled().await; tokio::time::sleep(TUNNEL_GRACE).await } => {}
            }
        }

    });
    Ok(response.map(|_| AnswerBody::Own(None)))
}

async fn tunnel(near: impl AsyncRead + AsyncWrite, far: impl AsyncRead + AsyncWrite, stir: &Stir) {
    async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        // However this direction ends, the other side is told that it has.
        let _ = io::copy(&mut from, &mut to).await;
        let _ = to.shutdown().await;
    }
    let ((from_near, to_near), (from_far, to_far)) = (io::split(near), io::split(far));
    let (outward, inward) =
        (pump(stir.watch(from_near), to_far), pump(stir.watch(from_far), to_near));
    tokio::pin!(outward, inward);
    let _ = tokio::select! {
        () = &mut outward => tokio::time::timeout(HALF_CLOSED_TIMEOUT, inward).await,
        () = &mut inward => tokio::time::timeout(HALF_CLOSED_TIMEOUT, outward).await,
    };
}
