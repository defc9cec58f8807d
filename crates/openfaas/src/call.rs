//! The parts of a call to a function: its address, its id and headers, and its stored form.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use wakeline_gateway::ERROR_HEADER;
use wakeline_model::Time;
use wakeline_platform::clock;

pub(crate) const CALLBACK_URL: HeaderName = HeaderName::from_static("x-callback-url");
pub(crate) const CALL_ID: HeaderName = HeaderName::from_static("x-call-id");
/// The header that cancels an async call, and is sent in its 202. It is stored among the call's
/// headers, and not sent on.
pub(crate) const CANCEL_TOKEN: HeaderName = HeaderName::from_static("x-cancel-token");
const START_TIME: HeaderName = HeaderName::from_static("x-start-time");
const SERVED_BY: HeaderName = HeaderName::from_static("x-served-by");
const INTERNAL: HeaderName = HeaderName::from_static("x-openfaas-internal");

#[derive(Clone, Copy)]
pub(crate) enum CallMode {
    Sync,
    Async,
}

impl CallMode {
    /// Returns the mode that a path names, with the rest of the path.
    pub(crate) fn of(path: &str) -> Option<(Self, &str)> {
        let sync = path.strip_prefix("/function/").map(|rest| (Self::Sync, rest));
        sync.or_else(|| Some((Self::Async, path.strip_prefix("/async-function/")?)))
    }
}

pub(crate) struct Address {
    /// The function's name as the caller wrote it.
    pub(crate) called: String,
    /// The path and query that the function sees.
    pub(crate) target: Uri,
}

impl Address {
    pub(crate) fn of(uri: &Uri) -> Option<(CallMode, Self)> {
        let (mode, rest) = CallMode::of(uri.path_and_query()?.as_str())?;
        let (called, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let target = format!("/{}", rest.strip_prefix('/').unwrap_or(rest));
        Some((mode, Self { called: called.to_owned(), target: target.try_into().ok()? }))
    }
}

/// Returns the id that the caller has chosen, if any.
pub(crate) fn given_id(request: &HeaderMap) -> Option<&HeaderValue> {
    request.get(CALL_ID).filter(|id| !id.is_empty())
}

pub(crate) fn random_id() -> HeaderValue {
    HeaderValue::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII")
}

/// The id and the start time of a call, which its request and its response both carry.
pub(crate) struct CallId {
    pub(crate) id: HeaderValue,
    start: HeaderValue,
}

impl CallId {
    /// Adds the id and the start time to a request. A caller's own id is kept.
    pub(crate) fn assign(request: &mut HeaderMap) -> Self {
        let call_id = Self {
            id: given_id(request).cloned().unwrap_or_else(random_id),
            start: (clock::wall().as_micros() * 1000).into(),
        };
        request.insert(CALL_ID, call_id.id.clone());
        request.insert(START_TIME, call_id.start.clone());
        call_id
    }

    /// Returns how long ago a request was assigned its id.
    pub(crate) fn age(request: &HeaderMap) -> Duration {
        let nanos =
            request.get(START_TIME).and_then(|value| value.to_str().ok()?.parse::<i64>().ok());
        clock::wall().since(Time::from_micros(nanos.unwrap_or_default() / 1000))
    }

    pub(crate) fn add_to_response(self, response: &mut HeaderMap) {
        response.insert(CALL_ID, self.id);
        response.insert(START_TIME, self.start);
        response.insert(
            SERVED_BY,
            HeaderValue::from_static(concat!("wakeline/", env!("CARGO_PKG_VERSION"))),
        );
    }
}

/// Marks a response as the gateway's own, to a call that no function has answered.
pub(crate) fn mark_internal(response: &mut HeaderMap) {
    response.insert(INTERNAL, HeaderValue::from_static("proxy"));
}

/// A POST that is kept, to be sent later.
#[derive(Clone, Default)]
pub(crate) struct Message {
    pub(crate) target: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Message {
    pub(crate) fn into_request(self) -> Request<Bytes> {
        let mut request = Request::new(self.body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target;
        *request.headers_mut() = self.headers;
        request.headers_mut().remove(CANCEL_TOKEN);
        let length = request.body().len().into();
        request.headers_mut().insert(header::CONTENT_LENGTH, length);
        request
    }
}

/// Marks a response that is passed on without its body.
pub(crate) fn mark_too_large(headers: &mut HeaderMap) {
    headers.remove(header::CONTENT_ENCODING);
    headers.insert(ERROR_HEADER, HeaderValue::from_static("answer-too-large"));
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_function_sees_what_follows_its_name_unchanged() {
        for (path, called, target) in [
            ("/function/a", "a", "/"),
            ("/function/a.b/", "a.b", "/"),
            ("/function/a?x=/1", "a", "/?x=/1"),
            ("/async-function/a//b%2F/../c?", "a", "//b%2F/../c?"),
            ("/function/", "", "/"),
        ] {
            let (_, address) = super::Address::of(&path.parse().unwrap()).unwrap();
            assert_eq!((&*address.called, &*address.target.to_string()), (called, target));
        }
    }
}
