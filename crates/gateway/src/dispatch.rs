//! Where a client's request begins and ends: whether it is sound, whom it is for, and what the client is told.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use wakeline_model::{HostPattern, has_dot_segment, normalize_path};

use crate::access::{AccessLogGuard, RequestLine};
use crate::body::{Outgoing, RequestBody};
use crate::downstream::{Downstream, RequestContext};
use crate::router::Lookup;
use crate::socket::RequestGuard;
use crate::{
    Gateway, Handler, PathMatch, ROUTE_HEADER, Rejection, RequestHandle, ResponseBody, Service,
    headers, proxy,
};

/// A DNS name, a final dot and a port.
const MAX_HOST: usize = 260;

enum Destination<'g> {
    Lane(Arc<Service>),
    Desk(&'g dyn Handler),
}

enum Dispatch<'g> {
    Forward(Arc<Service>, Outgoing),
    Ask(&'g dyn Handler, Box<Request<Incoming>>),
    Refuse(Rejection),
}

/// What needs no waiting is done before the future is made, since hyper copies that whole for each request.
pub(crate) fn handle(
    client: &Downstream,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> {
    let is_http2 = request.version() == Version::HTTP_2;
    let is_grpc = headers::is_grpc(&request);
    let log_guard = AccessLogGuard::begin(&client.gateway, client.address);
    let mut context = RequestContext {
        client,
        is_http2,
        is_from_trusted_proxy: client.is_trusted_proxy,
        log_guard,
    };
    let destination =
        validate(client, &mut request).and_then(|()| route(&mut context, &mut request));
    let occupied = client.socket.occupy(!hyper::body::Body::is_end_stream(request.body()));
    context.log_guard.note(|fields| fields.request = Some(RequestLine::of(&request)));
    if is_grpc {
        request.extensions_mut().insert(headers::Grpc);
    }
    let dispatch = match destination {
        Ok(Destination::Lane(service)) => Dispatch::Forward(
            service,
            request.map(|body| RequestBody::streamed(body, is_grpc)).into(),
        ),
        Ok(Destination::Desk(handler)) => Dispatch::Ask(handler, request.into()),
        Err(why) => Dispatch::Refuse(why),
    };
    async move {
        let response = match dispatch {
            Dispatch::Forward(service, request) => {
                let forwarded = proxy::forward(&context, &service, request, None).await;
                forwarded.inspect_err(|why| service.count(*why)).unwrap_or_else(Rejection::response)
            }
            Dispatch::Ask(handler, request) => {
                handler.answer(*request, RequestHandle(&context)).await
            }
            Dispatch::Refuse(why) => why.response(),
        };
        Ok(finalize(context, occupied, response, is_grpc))
    }
}

fn finalize(
    RequestContext { client, is_http2, log_guard, .. }: RequestContext<'_>,
    occupied: RequestGuard,
    mut response: Response<ResponseBody>,
    is_grpc: bool,
) -> Response<ResponseBody> {
    let status = response.status();
    let rejection = response.extensions().get::<Rejection>().copied();
    log_guard.note(|fields| (fields.status, fields.rejection) = (Some(status.as_u16()), rejection));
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
    body.log_guard = log_guard;
    body.occupied = Some(occupied);
    response
}

/// Leaves the request with a bare path.
fn validate(client: &Downstream, request: &mut Request<Incoming>) -> Result<(), Rejection> {
    if client.is_shed {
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
    context: &mut RequestContext<'g>,
    request: &mut Request<Incoming>,
) -> Result<Destination<'g>, Rejection> {
    let client = context.client;
    let gateway = &*context.client.gateway;
    // For a few names, comparing is quicker than hashing.
    let has_key = request.headers().keys().any(|name| name == ROUTE_HEADER);
    let header = has_key.then(|| request.headers_mut().remove(ROUTE_HEADER)).flatten();
    let proxy_key = match header.as_ref().and_then(|value| value.to_str().ok()) {
        Some(value) => gateway.check_proxy_key(value)?,
        None => None,
    };
    context.is_from_trusted_proxy |= proxy_key.is_some();

    let host = host(request).ok_or(Rejection::BadRequest)?;
    let path = normalize_path(request.uri().path());
    let lookup =
        Lookup { path: &path, headers: request.headers(), is_local: client.address.is_loopback() };
    let destination = match client.needs_key.as_deref().or(proxy_key) {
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
        (Some(host), None) if host.len() <= MAX_HOST => {
            host.to_str().ok().filter(|host| HostPattern::is_valid(host))
        }
        (None, _) if request.version() == Version::HTTP_10 => Some(""),
        _ => None,
    }
}

fn by_host<'g>(gateway: &'g Gateway, host: &str, lookup: Lookup<'_>) -> Option<Destination<'g>> {
    let handler =
        gateway.handler.get().map(|handler| (&**handler, handler.claim(host, lookup.path)));
    if let Some((handler, PathMatch::Firm)) = handler {
        return Some(Destination::Desk(handler));
    }
    if let Some(service) = gateway.router.by_host(host, lookup) {
        return Some(Destination::Lane(service));
    }
    let bare = HostPattern::bare(host);
    let reserved = gateway.reserved_hosts().iter().find(|reserved| reserved.host.covers(&bare));
    let routed_by = if gateway.settings.has_tenants { gateway.router.owner(host) } else { None };
    let owner = routed_by.or(reserved.map(|reserved| reserved.namespace.clone()));
    let last_resort = gateway.router.for_any_host(lookup);
    match last_resort.filter(|service| owner.is_none_or(|owner| owner == service.id.namespace)) {
        Some(service) => Some(Destination::Lane(service)),
        None => handler
            .filter(|(_, claim)| *claim == PathMatch::IfUnrouted)
            .map(|(handler, _)| Destination::Desk(handler)),
    }
}
