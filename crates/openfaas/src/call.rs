//! One call of a function: its address, its headers, and its way through the gateway.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header,
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use wakeline_gateway::{ERROR_HEADER, OverloadPredicate, Rejection, RequestHandle, ResponseBody};
use wakeline_model::Time;
use wakeline_platform::{clock, watchdog};

use crate::function_index::IndexedFunction;

pub(crate) const CALL_ID: HeaderName = HeaderName::from_static("x-call-id");
/// In the answer to an async call, what cancels it. It is kept among the call's headers, and not sent on.
pub(crate) const CANCEL_TOKEN: HeaderName = HeaderName::from_static("x-cancel-token");
const START_TIME: HeaderName = HeaderName::from_static("x-start-time");
const SERVED_BY: HeaderName = HeaderName::from_static("x-served-by");
const INTERNAL: HeaderName = HeaderName::from_static("x-openfaas-internal");
const TURNED_AWAY: OverloadPredicate = Some(watchdog::is_turned_away);
/// For a call that no client waits for, unless the function's `drainTimeout` is longer.
const MAX_CALL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
pub(crate) enum CallMode {
    AtOnce,
    Queued,
}

impl CallMode {
    /// With the rest of the path.
    pub(crate) fn of(path: &str) -> Option<(Self, &str)> {
        let at_once = path.strip_prefix("/function/").map(|rest| (Self::AtOnce, rest));
        at_once.or_else(|| Some((Self::Queued, path.strip_prefix("/async-function/")?)))
    }
}

pub(crate) struct Address {
    /// The function as the caller wrote it.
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

pub(crate) fn given_id(request: &HeaderMap) -> Option<&HeaderValue> {
    request.get(CALL_ID).filter(|id| !id.is_empty())
}

pub(crate) fn random_id() -> HeaderValue {
    HeaderValue::try_from(uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII")
}

/// What marks a call and its answer.
pub(crate) struct CallId {
    pub(crate) id: HeaderValue,
    start: HeaderValue,
}

impl CallId {
    /// A caller's own id is kept.
    pub(crate) fn on(request: &mut HeaderMap) -> Self {
        let stamp = Self {
            id: given_id(request).cloned().unwrap_or_else(random_id),
            start: (clock::wall().as_micros() * 1000).into(),
        };
        request.insert(CALL_ID, stamp.id.clone());
        request.insert(START_TIME, stamp.start.clone());
        stamp
    }

    /// How long ago a request was stamped.
    pub(crate) fn age(request: &HeaderMap) -> Duration {
        let nanos =
            request.get(START_TIME).and_then(|value| value.to_str().ok()?.parse::<i64>().ok());
        clock::wall().since(Time::from_micros(nanos.unwrap_or_default() / 1000))
    }

    pub(crate) fn mark(self, answer: &mut HeaderMap) {
        answer.insert(CALL_ID, self.id);
        answer.insert(START_TIME, self.start);
        answer.insert(
            SERVED_BY,
            HeaderValue::from_static(concat!("wakeline/", env!("CARGO_PKG_VERSION"))),
        );
    }
}

/// Marks `answer` as the gateway's own, to a call that no function has seen.
pub(crate) fn unserved<B>(request: &mut HeaderMap, mut answer: Response<B>) -> Response<B> {
    answer.headers_mut().insert(INTERNAL, HeaderValue::from_static("proxy"));
    CallId::on(request).mark(answer.headers_mut());
    answer
}

pub(crate) async fn at_once(
    function: &IndexedFunction,
    address: Address,
    mut request: Request<Incoming>,
    handle: RequestHandle<'_>,
) -> Response<ResponseBody> {
    *request.uri_mut() = address.target;
    let stamp = CallId::on(request.headers_mut());
    let media_type = request.headers().get(header::CONTENT_TYPE).cloned();
    let forwarded =
        function.counted(handle.forward(&function.reconciler.service, request, TURNED_AWAY)).await;
    let mut response = forwarded.unwrap_or_else(|rejection| {
        let mut response = rejection.response();
        response.headers_mut().insert(INTERNAL, HeaderValue::from_static("proxy"));
        response
    });
    let media_type = media_type.unwrap_or(HeaderValue::from_static("text/plain"));
    response.headers_mut().entry(header::CONTENT_TYPE).or_insert(media_type);
    stamp.mark(response.headers_mut());
    response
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

/// For an answer that goes on without its body.
pub(crate) fn mark_too_large(headers: &mut HeaderMap) {
    headers.remove(header::CONTENT_ENCODING);
    headers.insert(ERROR_HEADER, HeaderValue::from_static("answer-too-large"));
}

impl IndexedFunction {
    /// Reads the answer to its end, since a function may be at work until then. One of more than `kept`
    /// bytes is given back with no body, and says so.
    pub(crate) async fn deliver(
        &self,
        message: Message,
        kept: usize,
    ) -> Result<Response<Bytes>, Rejection> {
        let mut request = message.into_request();
        request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("localhost"));
        let exchange = async {
            let (mut head, mut body) =
                self.reconciler.service.deliver(request, TURNED_AWAY).await?.into_parts();
            let mut whole = Some(BytesMut::new());
            while let Some(frame) = body.frame().await {
                let data =
                    frame.map_err(|_| Rejection::InstanceBroke)?.into_data().unwrap_or_default();
                whole = whole.filter(|whole| whole.len() + data.len() <= kept);
                if let Some(whole) = &mut whole {
                    whole.extend_from_slice(&data);
                }
            }
            if whole.is_none() {
                mark_too_large(&mut head.headers);
            }
            Ok(Response::from_parts(head, whole.unwrap_or_default().freeze()))
        };
        let patience = MAX_CALL.max(self.workload().drain_timeout());
        self.counted(async {
            tokio::time::timeout(patience, exchange).await.unwrap_or(Err(Rejection::InstanceBroke))
        })
        .await
    }

    async fn counted<B>(
        &self,
        call: impl Future<Output = Result<Response<B>, Rejection>>,
    ) -> Result<Response<B>, Rejection> {
        self.tally.lock().begin();
        let mut counting = CallTimer { function: self, began: Instant::now(), status: HUNG_UP };
        let outcome = call.await;
        counting.status = outcome.as_ref().map_or_else(|why| why.status(), Response::status);
        outcome
    }
}

/// Counts the end of a call when it is dropped, which is all that a caller who hangs up causes.
struct CallTimer<'f> {
    function: &'f IndexedFunction,
    began: Instant,
    status: StatusCode,
}

/// As nginx has it.
const HUNG_UP: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

impl Drop for CallTimer<'_> {
    fn drop(&mut self) {
        self.function.tally.lock().end(self.status, self.began.elapsed());
    }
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
