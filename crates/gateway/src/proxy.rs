//! A request's way to an instance: wait, send, and perhaps try again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::access::AccessLogGuard;
use crate::body::{self, Outgoing, RequestBody};
use crate::downstream::{Downstream, RequestContext};
use crate::response::{self, ResponseBody};
use crate::service::{Admission, Arrival, HeldRequest, Permit};
use crate::socket::Socket;
use crate::stats::RequestSummary;
use crate::upstream::{self, Attempt, Exchange};
use crate::{Rejection, Service, fallback, headers, tunnel};

/// A dying process closes its sockets one by one. A replay that came sooner could still be accepted
/// by its listener, and break a second time.
const REPLAY_PAUSE: Duration = Duration::from_millis(50);
/// Of a request that is declined over HTTP/2, which as a rule only needs another connection.
const QUICK_RETRIES: u32 = 3;
/// Between tries at an instance that says that it is full.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// A wake that is quicker than this shows no page. The page reloads at once, and so waits again.
const BEFORE_PAGE: Duration = Duration::from_secs(1);

/// Whether an answer proves that the instance had no room, and did nothing with the request.
pub type OverloadPredicate = Option<fn(StatusCode, &HeaderMap) -> bool>;

pub(crate) async fn forward(
    context: &RequestContext<'_>,
    service: &Arc<Service>,
    request: Outgoing,
    turned_away: OverloadPredicate,
) -> Result<Response<ResponseBody>, Rejection> {
    context.log_guard.note(|fields| fields.workload = Some(service.id.clone()));
    if let Some(fallbacks) = service.fallbacks() {
        return Box::pin(fallback::forward(context, service, &fallbacks, request, turned_away))
            .await;
    }
    let arrival = service.arrive(Some(RequestSummary::of(&request)))?;
    pass_on(context, service, arrival, request, turned_away).await
}

pub(crate) async fn pass_on(
    context: &RequestContext<'_>,
    service: &Arc<Service>,
    arrival: Arrival,
    mut request: Outgoing,
    turned_away: OverloadPredicate,
) -> Result<Response<ResponseBody>, Rejection> {
    if matches!(arrival, Arrival::Quiet(None)) {
        return Ok(response::asleep());
    }
    let upgrade = prepare(context, service, &mut request);
    let (response, exchange) =
        dispatch(service, arrival, request, context.unwatched(), &context.log_guard, turned_away)
            .await?;
    relay(context.client, response, exchange, upgrade)
}

fn prepare(
    context: &RequestContext<'_>,
    service: &Service,
    request: &mut Outgoing,
) -> Option<OnUpgrade> {
    let is_upgrade = headers::prepare(request, context);
    if matches!(request.body(), RequestBody::Streamed(_)) {
        if request.headers().contains_key(header::EXPECT)
            && !context.is_http2
            && !service.speaks_http2()
        {
            body::pass_on_expectation(request);
        }
        // Unasked, hyper sends no body of unknown length with a GET.
        if request.body().size_hint().exact().is_none() {
            request
                .headers_mut()
                .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    is_upgrade.then(|| request.extensions_mut().remove()).flatten()
}

/// Waits for an instance, and tries again for as long as that is safe.
pub(crate) async fn dispatch(
    service: &Arc<Service>,
    arrival: Arrival,
    mut request: Outgoing,
    socket: Option<&Socket>,
    log_guard: &AccessLogGuard,
    turned_away: OverloadPredicate,
) -> Result<(Response<Incoming>, Exchange), Rejection> {
    let (ticket, mut admission) = match arrival {
        Arrival::Counted(ticket, admission) => (Some(ticket), admission),
        Arrival::Quiet(permit) => (None, Admission::Now(permit.ok_or(Rejection::InstanceBroke)?)),
    };
    let mut may_replay = request.body().is_end_stream() && request.method().is_idempotent();
    // With no limit here, the answer is the function's own business.
    let turned_away = turned_away.filter(|_| service.has_limit());
    let mut pause = REPLAY_PAUSE;

    let mut declines = 0;
    loop {
        let permit = match admission {
            Admission::Now(permit) => permit,
            Admission::Held(waiting) => {
                Box::pin(wait(service, waiting, &request, socket, log_guard)).await?
            }
        };
        log_guard.note(|fields| fields.instance = Some(permit.upstream.id));
        let spare = (may_replay || turned_away.is_some()).then(|| copy(&request)).flatten();
        let (delay, room);
        (request, delay, room) = match (upstream::send(permit, request).await, spare) {
            // Its place there is kept meanwhile, since the instance is as full as if it had it.
            (Attempt::Answered(response, room), Some(spare))
                if turned_away.is_some_and(|is| is(response.status(), response.headers())) =>
            {
                let longer = MAX_PAUSE.min(pause * 2);
                (spare, Some(std::mem::replace(&mut pause, longer)), Some(room))
            }
            (Attempt::Answered(response, exchange), _) => return Ok((response, exchange)),
            (Attempt::NotSent(request), _) => (request, None, None),
            (Attempt::Declined(request), _) => {
                declines += 1;
                (request, (declines > QUICK_RETRIES).then_some(REPLAY_PAUSE), None)
            }
            (Attempt::BrokeAfterSending, Some(spare)) if std::mem::take(&mut may_replay) => {
                (spare, Some(REPLAY_PAUSE), None)
            }
            (Attempt::BrokeAfterSending, _) => return Err(Rejection::InstanceBroke),
            (Attempt::Exhausted, _) => return Err(Rejection::Overloaded),
            (Attempt::ClientFault, _) => return Err(Rejection::BadRequest),
        };
        if let Some(delay) = delay {
            Box::pin(tokio::time::sleep(delay)).await;
        }
        drop(room);
        admission = service.requeue(ticket.ok_or(Rejection::InstanceBroke)?)?;
    }
}

/// Until an instance has room, the client has gone, or a browser is due its page.
pub(crate) fn wait<'s>(
    service: &Service,
    waiting: HeldRequest,
    request: &Request<RequestBody>,
    socket: Option<&'s Socket>,
    log_guard: &'s AccessLogGuard,
) -> impl Future<Output = Result<Permit, Rejection>> + use<'s> {
    let shows_page = is_navigation(request) && service.shows_page();
    let unread = socket.filter(|_| !matches!(request.body(), RequestBody::Whole(_)));
    async move {
        let _holding = log_guard.holding();
        match unread {
            _ if shows_page => permit_or_page(waiting).await,
            None => waiting.permit().await,
            Some(socket) => tokio::select! {
                permit = waiting.permit() => permit,
                () = socket.hung_up() => Err(Rejection::BadRequest),
            },
        }
    }
}

/// Whether a person is opening a page. Browsers say so only to secure sites.
fn is_navigation<B>(request: &Request<B>) -> bool {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    request.method() == Method::GET
        && header("accept").is_some_and(|accept| accept.starts_with("text/html"))
        && header("sec-fetch-mode").is_none_or(|mode| mode == "navigate")
}

async fn permit_or_page(waiting: HeldRequest) -> Result<Permit, Rejection> {
    tokio::time::timeout(BEFORE_PAGE, waiting.permit()).await.unwrap_or(Err(Rejection::Waking))
}

fn copy(request: &Request<RequestBody>) -> Option<Outgoing> {
    let RequestBody::Whole(body) = request.body() else { return None };
    Some(body::with_head_of(request, RequestBody::Whole(body.clone())))
}

fn relay(
    client: &Downstream,
    mut response: Response<Incoming>,
    exchange: Exchange,
    upgrade: Option<OnUpgrade>,
) -> Result<Response<ResponseBody>, Rejection> {
    *response.version_mut() = Version::HTTP_11;
    headers::strip_hop_by_hop(response.headers_mut());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response.map(|body| ResponseBody::relayed(body, exchange)));
    }
    let near = upgrade.ok_or(Rejection::InstanceBroke)?;
    let far = hyper::upgrade::on(&mut response);
    let closing = client.closing.clone();
    let occupied = client.socket.occupy(false);
    client.gateway.http.tasks.spawn(async move {
        if let (Ok(near), Ok(far)) = tokio::join!(near, far) {
            tunnel::run(TokioIo::new(near), TokioIo::new(far), exchange.permit, &closing).await;
        }
        drop(occupied);
    });
    Ok(response.map(|_| Bytes::new().into()))
}
