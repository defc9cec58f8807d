//! Tells a caller how its async call ended.

mod guard;

use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, Uri, header};
use if_addrs::IfAddr;
use ipnet::IpNet;
use wakeline_model::Retry;

pub use self::guard::ListedHost;
pub(crate) use self::guard::{DEFAULT_NAMES, Destination, Guard, Url};
use crate::call::{CALL_ID, CANCEL_TOKEN, Message};
use crate::error::{Answer, ApiError};

const CALLBACK_URL: HeaderName = HeaderName::from_static("x-callback-url");
const TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const RULE: &str = "A callback may reach only this gateway's functions, public addresses outside its own networks, and the hosts that its operator lists.";

/// About 20 minutes in all.
pub(crate) fn retry() -> Retry {
    Retry {
        codes: vec![408, 429, 500, 502, 503, 504],
        min_wait: Duration::from_secs(1),
        max_wait: Duration::from_mins(5),
        is_requested: true,
        attempts: const { std::num::NonZeroU32::new(12).expect("it is not 0") },
    }
}

impl Guard {
    /// The callback that a request asks for: a bare path if it is for this gateway. A name is not looked
    /// up yet, since the answer would tell a stranger which ones exist here.
    pub(crate) fn asked_for(&self, headers: &HeaderMap) -> Answer<Option<Uri>> {
        let Some(text) = headers.get(CALLBACK_URL).filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        let refusal = |text| ApiError::bad(text).coded("bad-callback");
        let uri = Uri::try_from(text.as_bytes()).ok();
        let (url, uri) = uri
            .as_ref()
            .and_then(Url::of)
            .zip(uri)
            .ok_or_else(|| refusal("X-Callback-Url is not an HTTP or HTTPS URL."))?;
        let host =
            headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let way = match url.literal() {
            _ if self.is_here_by_name(&url, host) => Some(Destination::Here),
            Some(address) => {
                Some(self.judge(&url, &[address], &own_networks().map_err(ApiError::internal)?))
            }
            None => None,
        };
        match way {
            Some(Destination::Here) => Ok(uri.path_and_query().cloned().map(Uri::from)),
            Some(Destination::Refused) => Err(refusal(RULE)),
            Some(Destination::To(_)) | None => Ok(Some(uri)),
        }
    }

    /// Looks the name up, and judges what that gives.
    pub(crate) async fn way_to(&self, target: &Uri) -> Result<Destination, String> {
        let Some(url) = Url::of(target) else { return Ok(Destination::Here) };
        let found =
            tokio::time::timeout(TIMEOUT, tokio::net::lookup_host((&*url.host, url.port))).await;
        let found =
            found.unwrap_or_else(|late| Err(late.into())).map_err(|error| error.to_string())?;
        let found: Vec<_> = found.map(|address| address.ip()).collect();
        Ok(self.judge(&url, &found, &own_networks()?))
    }
}

/// They are read each time, since a machine's addresses change.
fn own_networks() -> Result<Vec<IpNet>, String> {
    let interfaces = if_addrs::get_if_addrs()
        .map_err(|error| format!("cannot list this machine's addresses: {error}"))?;
    let networks = interfaces.iter().map(|interface| match &interface.addr {
        IfAddr::V4(address) => IpNet::new(address.ip.into(), address.prefixlen),
        IfAddr::V6(address) => IpNet::new(address.ip.into(), address.prefixlen),
    });
    Ok(networks.flatten().collect())
}

/// Follows no redirect, and reads no body.
pub(crate) async fn send(
    mut message: Message,
    addresses: Vec<SocketAddr>,
) -> Result<Response<()>, String> {
    if let Some((login, _)) =
        message.target.authority().and_then(|authority| authority.as_str().rsplit_once('@'))
    {
        let pair: Vec<_> = percent_encoding::percent_decode_str(login)
            .chain((!login.contains(':')).then_some(b':'))
            .collect();
        let value = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(pair)))
            .expect("Base64 is ASCII");
        message.headers.insert(header::AUTHORIZATION, value);
    }
    let answer = wakeline_http_client::send_to(addresses, message.into_request(), TIMEOUT).await;
    answer.map(|answer| answer.map(drop)).map_err(|error| error.to_string())
}

/// How a call ended, for its callback.
pub(crate) struct Report<'r> {
    pub(crate) call: &'r HeaderMap,
    pub(crate) called: &'r str,
    pub(crate) took: Duration,
    pub(crate) failures: u32,
    pub(crate) attempts: u32,
}

impl Report<'_> {
    pub(crate) fn with(self, answer: Response<Bytes>, target: Uri) -> Message {
        let (head, body) = answer.into_parts();
        let mut headers = head.headers;
        // A function that echoes its request's headers would otherwise be called back for ever.
        headers.remove(CALLBACK_URL);
        headers.remove(header::HOST);
        for name in [CALL_ID, CANCEL_TOKEN] {
            headers.remove(&name);
            headers.extend(self.call.get(&name).map(|value| (name.clone(), value.clone())));
        }
        let added = [
            ("x-function-status", head.status.as_str().to_owned()),
            ("x-function-name", self.called.to_owned()),
            ("x-duration-seconds", format!("{:.6}", self.took.as_secs_f64())),
            ("x-retry", self.failures.to_string()),
            ("x-retry-max", self.attempts.to_string()),
        ];
        for (name, text) in added {
            headers.insert(name, HeaderValue::try_from(text).expect("names and numbers are ASCII"));
        }
        Message { target, headers, body }
    }
}
