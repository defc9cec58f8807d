//! A request's way to an instance: wait, send, and perhaps try again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::access::Trail;
use crate::answer::{self, AnswerBody};
use crate::body::{self, Outgoing, RequestBody};
use crate::client::{Client, Visit};
use crate::lane::{Admission, Arrival, Permit, Waiting};
use crate::ledger::Glimpse;
use crate::socket::Socket;
use crate::upstream::{self, Attempt, Exchange};
use crate::{Lane, Rejection, detour, headers, tunnel};

/// A dying process closes its sockets one by one. A replay that came sooner could still be accepted
/// by its listener, and break a second time.
const REPLAY_PAUSE: Duration = Duration::from_millis(50);
/// Of a request that is declined over HTTP/2, which as a rule only needs another connection.
const QUICK_RETRIES: u32 = 3;
/// Between tries at an instance that says that it is full.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A wake that is quicker than this shows no page. The page reloads at once, and so waits again.
const BEFORE_PAGE: Duration = Duration::from_secs(1);

/// Whether an answer proves that the instance had no room, and did nothing with the request.
pub type TurnedAway = Option<fn(StatusCode, &HeaderMap) -> bool>;

pub(crate) async fn forward(
    visit: &Visit<'_>,
    lane: &Arc<Lane>,
    request: Outgoing,
    turned_away: TurnedAway,
) -> Result<Response<AnswerBody>, Rejection> {
    visit.trail.note(|it| it.workload = Some(lane.id.clone()));
    if let Some(detours) = lane.detours() {
        return Box::pin(detour::forward(visit, lane, &detours, request, turned_away)).await;
    }
    let arrival = lane.arrive(Some(Glimpse::of(&request)))?;
    pass_on(visit, lane, arrival, request, turned_away).await
}

pub(crate) async fn pass_on(
    visit: &Visit<'_>,
    lane: &Arc<Lane>,
    arrival: Arrival,
    mut request: Outgoing,
    turned_away: TurnedAway,
) -> Result<Response<AnswerBody>, Rejection> {
    if matches!(arrival, Arrival::Quiet(None)) {
        return Ok(answer::asleep());
    }
    let upgrade = prepare(visit, lane, &mut request);
    let (response, exchange) =
        dispatch(lane, arrival, request, visit.unwatched(), &visit.trail, turned_away).await?;
    relay(visit.client, response, exchange, upgrade)
}

fn prepare(visit: &Visit<'_>, lane: &Lane, request: &mut Outgoing) -> Option<OnUpgrade> {
    let is_upgrade = headers::prepare(request, visit);
    if matches!(request.body(), RequestBody::Streamed(_)) {
        if request.headers().contains_key(header::EXPECT) && !visit.is_http2 && !lane.speaks_http2()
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
    lane: &Arc<Lane>,
    arrival: Arrival,
    mut request: Outgoing,
    socket: Option<&Socket>,
    trail: &Trail,
    turned_away: TurnedAway,
) -> Result<(Response<Incoming>, Exchange), Rejection> {
    let (ticket, mut admission) = match arrival {
        Arrival::Counted(ticket, admission) => (Some(ticket), admission),
        Arrival::Quiet(permit) => (None, Admission::Now(permit.ok_or(Rejection::InstanceBroke)?)),
    };
    let mut may_replay = request.body().is_end_stream() && request.method().is_idempotent();
    // With no limit here, the answer is the function's own business.
    let (turned_away, mut pause) = (turned_away.filter(|_| lane.has_limit()), REPLAY_PAUSE);

    let mut declines = 0;
    loop {
        let permit = match admission {
            Admission::Now(permit) => permit,
            Admission::Held(waiting) => {
                Box::pin(wait(lane, waiting, &request, socket, trail)).await?
            }
        };
        trail.note(|it| it.instance = Some(permit.upstream.id));
        let spare = (may_replay || turned_away.is_some()).then(|| copy(&request)).flatten();
        let (delay, room);
        (request, delay, room) = match (upstream::send(permit, request).await, spare) {
            // Its place there is kept meanwhile, since the instance is as full as if it had it.
            (Attempt::Answered(response, room), Some(spare))
                if turned_away.is_some_and(|is| is(response.status(), response.headers())) =>
            {
                let longer = LONGEST_PAUSE.min(pause * 2);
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
        admission = lane.return_to(ticket.ok_or(Rejection::InstanceBroke)?)?;
    }
}

/// Until an instance has room, the client has gone, or a browser is due its page.
pub(crate) fn wait<'s>(
    lane: &Lane,
    waiting: Waiting,
    request: &Request<RequestBody>,
    socket: Option<&'s Socket>,
    trail: &'s Trail,
) -> impl Future<Output = Result<Permit, Rejection>> + use<'s> {
    let shows_page = is_navigation(request) && lane.shows_page();
    let unread = socket.filter(|_| !matches!(request.body(), RequestBody::Whole(_)));
    async move {
        let _holding = trail.holding();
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

async fn permit_or_page(waiting: Waiting) -> Result<Permit, Rejection> {
    tokio::time::timeout(BEFORE_PAGE, waiting.permit()).await.unwrap_or(Err(Rejection::Waking))
}

fn copy(request: &Request<RequestBody>) -> Option<Outgoing> {
    let RequestBody::Whole(body) = request.body() else { return None };
    Some(body::with_head_of(request, RequestBody::Whole(body.clone())))
}

fn relay(
    client: &Client,
    mut response: Response<Incoming>,
    exchange: Exchange,
    upgrade: Option<OnUpgrade>,
) -> Result<Response<AnswerBody>, Rejection> {
    *response.version_mut() = Version::HTTP_11;
    headers::strip_hop_by_hop(response.headers_mut());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response.map(|body| AnswerBody::relayed(body, exchange)));
    }
    let (near, far) = (upgrade.ok_or(Rejection::InstanceBroke)?, hyper::upgrade::on(&mut response));
    let (closing, occupied) = (client.closing.clone(), client.socket.occupy(false));
    client.gateway.http.tasks.spawn(async move {
        if let (Ok(near), Ok(far)) = tokio::join!(near, far) {
            tunnel::run(TokioIo::new(near), TokioIo::new(far), exchange.permit, &closing).await;
        }
        drop(occupied);
    });
    Ok(response.map(|_| Bytes::new().into()))
}
