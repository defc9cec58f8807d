//! The request that a callback makes, and how it is sent and retried.

use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, Uri, header};
use wakeline_model::Retry;

use crate::call::{CALL_ID, CALLBACK_URL, CANCEL_TOKEN, Message};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the retry policy of callbacks, which takes about 20 minutes in all.
pub(crate) fn retry_policy() -> Retry {
    Retry {
        codes: vec![408, 429, 500, 502, 503, 504],
        min_wait: Duration::from_secs(1),
        max_wait: Duration::from_mins(5),
        is_requested: true,
        attempts: const { std::num::NonZeroU32::new(12).expect("it is not 0") },
    }
}

/// Sends a callback to one of `addresses`. It follows no redirect, and reads no body.
pub(crate) async fn send(
    mut message: Message,
    addresses: Vec<SocketAddr>,
) -> Result<Response<()>, String> {
    if let Some((login, _)) =
        message.target.authority().and_then(|authority| authority.as_str().rsplit_once('@'))
    {
        let mut credentials: Vec<_> = percent_encoding::percent_decode_str(login).collect();
        if !login.contains(':') {
            credentials.push(b':');
        }
        let value = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(credentials)))
            .expect("Base64 is ASCII");
        message.headers.insert(header::AUTHORIZATION, value);
    }
    let response = wakeline_http_client::send_to(addresses, message.into_request(), TIMEOUT).await;
    response.map(|response| response.map(drop)).map_err(|error| error.to_string())
}

/// The facts about a finished call that its callback reports.
pub(crate) struct Report<'r> {
    /// The headers of the call.
    pub(crate) call: &'r HeaderMap,
    pub(crate) called: &'r str,
    pub(crate) took: Duration,
    pub(crate) failures: u32,
    pub(crate) attempts: u32,
}

impl Report<'_> {
    pub(crate) fn into_message(self, response: Response<Bytes>, target: Uri) -> Message {
        let (head, body) = response.into_parts();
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
