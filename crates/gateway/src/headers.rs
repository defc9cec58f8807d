//! What a proxy must take out of the headers, and put in.

use http::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use http::uri::{Scheme, Uri};
use http::{Request, Version};

use crate::downstream::{Downstream, RequestContext};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Marks a request that is a gRPC call.
#[derive(Clone, Copy)]
pub(crate) struct Grpc;

/// gRPC-Web is not: it is made for HTTP/1.1.
pub(crate) fn is_grpc<B>(request: &Request<B>) -> bool {
    let rest = || {
        request.headers().get(header::CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc")
    };
    request.version() == Version::HTTP_2
        && rest().is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// Makes a client's head fit to be sent on. Says whether it asks for an upgrade.
pub(crate) fn prepare<B>(request: &mut Request<B>, context: &RequestContext<'_>) -> bool {
    *request.version_mut() = Version::HTTP_11;
    prepare_headers(request.headers_mut(), context)
}

pub(crate) fn prepare_headers(headers: &mut HeaderMap, context: &RequestContext<'_>) -> bool {
    let is_upgrade = strip_hop_by_hop(headers);
    let host = headers.entry(header::HOST).or_insert(HeaderValue::from_static("")).clone();
    add_forwarding(headers, Some(host).filter(|host| !host.is_empty()), context);
    if context.is_http2 && headers.contains_key(header::COOKIE) {
        join_cookies(headers);
    }
    is_upgrade
}

fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(whole)) = (crumbs.len(), HeaderValue::try_from(crumbs.join(&b"; "[..]))) {
        headers.insert(header::COOKIE, whole);
    }
}

/// Moves the host into the target. `None` if it cannot be there.
pub(crate) fn into_http2<B>(request: &mut Request<B>, is_secure: bool) -> Option<()> {
    let host = request.headers_mut().remove(header::HOST).filter(|host| !host.is_empty());
    let mut target = std::mem::take(request.uri_mut()).into_parts();
    target.scheme = Some(if is_secure { Scheme::HTTPS } else { Scheme::HTTP });
    target.authority =
        Some(host.as_ref().map_or(&b"localhost"[..], HeaderValue::as_bytes).try_into().ok()?);
    *request.uri_mut() = Uri::from_parts(target).ok()?;
    *request.version_mut() = Version::HTTP_2;
    // hyper would not pass on the answer to it.
    request.headers_mut().remove(header::EXPECT);
    Some(())
}

/// Leaves a bare path, and a `Host` header if the target had a host.
pub(crate) fn move_host_to_header<B>(request: &mut Request<B>) -> Option<()> {
    let Some(authority) = request.uri().authority() else { return Some(()) };
    let host = HeaderValue::from_str(authority.as_str().rsplit('@').next()?).ok()?;
    request.headers_mut().insert(header::HOST, host);
    *request.uri_mut() = match request.uri().path_and_query() {
        Some(path) if path.as_str().starts_with(['/', '*']) => path.clone().into(),
        path => format!("/{}", path.map_or("", |path| path.as_str())).try_into().ok()?,
    };
    Some(())
}

/// For a message that is read whole, and sent on over some later connection.
pub(crate) fn detach(headers: &mut HeaderMap) {
    strip_hop_by_hop(headers);
    for name in
        ["connection", "upgrade", "expect", "content-length", "transfer-encoding", "trailer"]
    {
        headers.remove(name);
    }
}

/// Removes the headers that concern one connection only. If they asked for an upgrade, or granted
/// one, that alone is kept, and the result is `true`.
///
/// `Transfer-Encoding` stays: hyper undoes and redoes the chunking.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) -> bool {
    let concerns_the_hop = |name: &HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "te"
                | "upgrade"
                | "transfer-encoding"
        )
    };
    if !headers.keys().any(concerns_the_hop) {
        return false;
    }

    let mut upgrade = None;
    if let Entry::Occupied(connection) = headers.entry(header::CONNECTION) {
        let values: Vec<_> = connection.remove_entry_mult().1.collect();
        for name in values.iter().flat_map(tokens) {
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            if is("upgrade") {
                upgrade = headers.remove(header::UPGRADE).or(upgrade);
            // Naming these must not let a sender change where the message goes or ends.
            } else if !["host", "content-length", "transfer-encoding", "te"].into_iter().any(is) {
                headers.remove(name);
            }
        }
    }
    for name in ["keep-alive", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
    if headers
        .remove(header::TE)
        .is_some_and(|te| tokens(&te).any(|t| t.eq_ignore_ascii_case("trailers")))
    {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }

    // After an upgrade to h2c a client could reach any path, past the routes and their limits.
    let upgrade =
        upgrade.filter(|protocols| !tokens(protocols).any(|p| p.eq_ignore_ascii_case("h2c")));
    upgrade.is_some_and(|protocol| {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
        true
    })
}

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &str> {
    value.to_str().unwrap_or_default().split(',').map(str::trim)
}

/// Says who is asking. What the headers already say of that is believed only from a trusted proxy.
fn add_forwarding(
    headers: &mut HeaderMap,
    host: Option<HeaderValue>,
    context: &RequestContext<'_>,
) {
    let client = context.client;
    let mut chain = client.forwarded_for.clone();
    if context.is_from_trusted_proxy {
        let hops = headers.get_all(X_FORWARDED_FOR).iter().chain([&chain]);
        let joined = hops.map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b", "[..]);
        chain = HeaderValue::try_from(joined).unwrap_or(chain);
    } else {
        drop_forwarding(headers, client);
    }
    headers.insert(X_FORWARDED_FOR, chain);
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static(if client.is_secure {
        "https"
    } else {
        "http"
    }));
    if let Some(host) = host {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
}

fn drop_forwarding(headers: &mut HeaderMap, client: &Downstream) {
    let claims: Vec<_> =
        headers.keys().filter(|name| is_forwarding(name.as_str())).cloned().collect();
    let gateway = &client.gateway;
    // A workload that calls another may pass its own request's headers on, and is no proxy.
    if !claims.is_empty()
        && client.needs_key.is_none()
        && gateway.untrusted_proxy.set(client.address).is_ok()
        && let Some(warning) = gateway.warning()
    {
        tracing::warn!("{warning}");
    }
    for name in claims {
        headers.remove(name);
    }
}

/// Whether a proxy says that it passes the request on for a client on another machine. A false claim
/// only keeps its sender out, so it need not come from a trusted proxy.
pub(crate) fn is_relayed(headers: &HeaderMap) -> bool {
    let is_loopback = |hop: &str| {
        hop.trim()
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.to_canonical().is_loopback())
    };
    headers.iter().any(|(name, value)| match name.as_str() {
        "x-forwarded-for" | "x-real-ip" => {
            !value.to_str().is_ok_and(|hops| hops.split(',').all(is_loopback))
        }
        name => name == "forwarded",
    })
}

/// CGI-style servers read `_` as `-`, so both spellings count.
fn is_forwarding(name: &str) -> bool {
    let begins = |prefix: &str| {
        name.len() >= prefix.len()
            && prefix.bytes().zip(name.bytes()).all(|(a, b)| a == b || (a, b) == (b'-', b'_'))
    };
    name == "forwarded"
        || begins("x-forwarded-")
        || (begins("x-real-ip") && name.len() == "x-real-ip".len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripped(headers: &[(&'static str, &'static str)]) -> (bool, Vec<String>) {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.append(*name, HeaderValue::from_static(value));
        }
        let upgrade = strip_hop_by_hop(&mut map);
        let mut left: Vec<_> =
            map.iter().map(|(k, v)| format!("{k}: {}", v.to_str().unwrap())).collect();
        left.sort();
        (upgrade, left)
    }

    #[test]
    fn connection_removes_what_it_names_but_never_the_host_or_the_framing() {
        let (upgrade, left) = stripped(&[
            ("connection", "close, X-Hop, Host"),
            ("connection", "content-length, not a name"),
            ("x-hop", "1"),
            ("keep-alive", "timeout=5"),
            ("upgrade", "websocket"),
            ("host", "a"),
            ("content-length", "3"),
        ]);
        assert_eq!((upgrade, left), (false, vec!["content-length: 3".into(), "host: a".into()]));
    }

    #[test]
    fn an_upgrade_is_kept_unless_it_is_to_h2c() {
        let websocket =
            stripped(&[("connection", "keep-alive, Upgrade"), ("upgrade", "websocket")]);
        assert_eq!(
            websocket,
            (true, vec!["connection: upgrade".into(), "upgrade: websocket".into()])
        );
        assert_eq!(stripped(&[("connection", "Upgrade"), ("upgrade", "h2c")]), (false, vec![]));
    }

    #[test]
    fn a_length_beside_a_transfer_coding_is_not_passed_on() {
        let (_, left) = stripped(&[("transfer-encoding", "chunked"), ("content-length", "3")]);
        assert_eq!(left, ["transfer-encoding: chunked"]);
    }
}
