//! Where a client's request begins and ends: whether it is sound, whom it is for, and what the client is told.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use wakeline_core::{HostPattern, has_dot_segment, normalize_path};

use crate::access::{Asked, Trail};
use crate::body::{Outgoing, RequestBody};
use crate::client::{Client, Visit};
use crate::router::Lookup;
use crate::socket::Occupied;
use crate::{
    AnswerBody, Claim, Desk, Gateway, Lane, ROUTE_HEADER, Rejection, Visitor, headers, proxy,
};

/// A DNS name, a final dot and a port.
const LONGEST_HOST: usize = 260;

enum Destination<'g> {
    Lane(Arc<Lane>),
    Desk(&'g dyn Desk),
}

enum Errand<'g> {
    Forward(Arc<Lane>, Outgoing),
    Ask(&'g dyn Desk, Box<Request<Incoming>>),
    Refuse(Rejection),
}

/// What needs no waiting is done before the future is made, since hyper copies that whole for each request.
pub(crate) fn handle(
    client: &Client,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<AnswerBody>, Infallible>> {
    let (is_http2, is_grpc) = (request.version() == Version::HTTP_2, headers::is_grpc(&request));
    let trail = Trail::begin(&client.gateway, client.address);
    let mut visit =
        Visit { client, is_http2, is_from_trusted_proxy: client.is_trusted_proxy, trail };
    let destination = vet(client, &mut request).and_then(|()| route(&mut visit, &mut request));
    let occupied = client.socket.occupy(!hyper::body::Body::is_end_stream(request.body()));
    visit.trail.note(|it| it.request = Some(Asked::of(&request)));
    if is_grpc {
        request.extensions_mut().insert(headers::Grpc);
    }
    let errand = match destination {
        Ok(Destination::Lane(lane)) => {
            Errand::Forward(lane, request.map(|body| RequestBody::streamed(body, is_grpc)).into())
        }
        Ok(Destination::Desk(desk)) => Errand::Ask(desk, request.into()),
        Err(why) => Errand::Refuse(why),
    };
    async move {
        let response = match errand {
            Errand::Forward(lane, request) => {
                let forwarded = proxy::forward(&visit, &lane, request, None).await;
                forwarded.inspect_err(|why| lane.count(*why)).unwrap_or_else(Rejection::response)
            }
            Errand::Ask(desk, request) => desk.answer(*request, Visitor(&visit)).await,
            Errand::Refuse(why) => why.response(),
        };
        Ok(conclude(visit, occupied, response, is_grpc))
    }
}

fn conclude(
    Visit { client, is_http2, trail, .. }: Visit<'_>,
    occupied: Occupied,
    mut response: Response<AnswerBody>,
    is_grpc: bool,
) -> Response<AnswerBody> {
    let (status, rejection) =
        (response.status(), response.extensions().get::<Rejection>().copied());
    trail.note(|it| (it.status, it.rejection) = (Some(status.as_u16()), rejection));
    if let Some(rejection) = rejection.filter(|_| is_grpc) {
        response = rejection.grpc_response();
    }
    let is_last = || {
        client.is_unwanted()
            || matches!(rejection, Some(Rejection::BadRequest | Rejection::Overloaded))
    };
    if !is_http2 && status != StatusCode::SWITCHING_PROTOCOLS && is_last() {
        client.socket.expect_more();
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    let body = response.body_mut();
    (body.trail, body.occupied) = (trail, Some(occupied));
    response
}

/// Leaves the request with a bare path.
fn vet(client: &Client, request: &mut Request<Incoming>) -> Result<(), Rejection> {
    if client.is_surplus {
        return Err(Rejection::Overloaded);
    }
    // A proxy in front may have found the body's end elsewhere than hyper does.
    let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
    let is_ambiguous = codings.next().is_some_and(|first| {
        !first.as_bytes().eq_ignore_ascii_case(b"chunked")
            || codings.next().is_some()
            // hyper takes out a `Content-Length` beside it without a word.
            || client.socket.fields_in_head() != Some(request.headers().len())
    });
    if is_ambiguous || request.method() == Method::CONNECT || has_dot_segment(request.uri().path())
    {
        return Err(Rejection::BadRequest);
    }
    headers::move_host_to_header(request).ok_or(Rejection::BadRequest)
}

fn route<'g>(
    visit: &mut Visit<'g>,
    request: &mut Request<Incoming>,
) -> Result<Destination<'g>, Rejection> {
    let (client, gateway) = (visit.client, &*visit.client.gateway);
    // For a few names, comparing is quicker than hashing.
    let has_key = request.headers().keys().any(|name| name == ROUTE_HEADER);
    let header = has_key.then(|| request.headers_mut().remove(ROUTE_HEADER)).flatten();
    let proxy_key = match header.as_ref().and_then(|value| value.to_str().ok()) {
        Some(value) => gateway.check_proxy_key(value)?,
        None => None,
    };
    visit.is_from_trusted_proxy |= proxy_key.is_some();

    let host = host(request).ok_or(Rejection::BadRequest)?;
    let path = normalize_path(request.uri().path());
    let lookup =
        Lookup { path: &path, headers: request.headers(), is_local: client.address.is_loopback() };
    let destination = match client.door.as_deref().or(proxy_key) {
        Some(key) => gateway.router.by_key(key, lookup).map(Destination::Lane),
        None => by_host(gateway, host, lookup),
    };
    destination.ok_or_else(|| {
        gateway.unrouted.fetch_add(1, Ordering::Relaxed);
        Rejection::NoRoute
    })
}

/// `None` unless the request has one that is valid, or may have none.
fn host<B>(request: &Request<B>) -> Option<&str> {
    let mut hosts = request.headers().get_all(header::HOST).iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if host.len() <= LONGEST_HOST => {
            host.to_str().ok().filter(|host| HostPattern::is_valid(host))
        }
        (None, _) if request.version() == Version::HTTP_10 => Some(""),
        _ => None,
    }
}

fn by_host<'g>(gateway: &'g Gateway, host: &str, lookup: Lookup<'_>) -> Option<Destination<'g>> {
    let desk = gateway.desk.get().map(|desk| (&**desk, desk.claim(host, lookup.path)));
    if let Some((desk, Claim::Firm)) = desk {
        return Some(Destination::Desk(desk));
    }
    if let Some(lane) = gateway.router.by_host(host, lookup) {
        return Some(Destination::Lane(lane));
    }
    let bare = HostPattern::bare(host);
    let reserved = gateway.reserved_hosts().iter().find(|reserved| reserved.host.covers(&bare));
    let routed_by = gateway.router.owner(host).filter(|_| gateway.settings.has_tenants);
    let owner = routed_by.or(reserved.map(|reserved| reserved.namespace.clone()));
    let last_resort = gateway.router.for_any_host(lookup);
    match last_resort.filter(|lane| owner.is_none_or(|owner| owner == lane.id.namespace)) {
        Some(lane) => Some(Destination::Lane(lane)),
        None => desk
            .filter(|(_, claim)| *claim == Claim::IfUnrouted)
            .map(|(desk, _)| Destination::Desk(desk)),
    }
}
