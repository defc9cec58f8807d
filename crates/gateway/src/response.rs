//! The gateway's own answers, and the body type of all answers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::access::AccessLogGuard;
use crate::socket::RequestGuard;
use crate::upstream::Exchange;

/// Names the cause of an answer that is the gateway's own.
pub const ERROR_HEADER: HeaderName = HeaderName::from_static("wakeline-error");
const PLAIN: &str = "text/plain; charset=utf-8";

const DEADLINE_EXCEEDED: &str = "4";
const RESOURCE_EXHAUSTED: &str = "8";
const UNIMPLEMENTED: &str = "12";
const INTERNAL: &str = "13";
const UNAVAILABLE: &str = "14";

/// Why the gateway answered a request itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    BadRequest,
    NoRoute,
    /// A proxy has applied rules that the workload no longer has.
    StaleRoute,
    QueueFull,
    /// The gateway itself has no room.
    Overloaded,
    CannotStart,
    Paused,
    RolloutFailed,
    HoldTimeout,
    AnswerTimeout,
    InstanceBroke,
    /// The waiting page.
    Waking,
}

impl Rejection {
    /// The value of the `Wakeline-Error` header.
    pub fn code(self) -> &'static str {
        self.details().1
    }

    pub fn status(self) -> StatusCode {
        self.details().0
    }

    /// The words are for strangers, so they name no workload, command or address.
    fn details(self) -> (StatusCode, &'static str, &'static str) {
        use StatusCode as S;
        match self {
            Self::BadRequest => (
                S::BAD_REQUEST,
                "bad-request",
                "The request needs one valid host, a path with no dot segments, and a whole body of one clear length.\n",
            ),
            Self::NoRoute => (S::NOT_FOUND, "no-route", "No route matches this host and path.\n"),
            Self::StaleRoute => (
                S::SERVICE_UNAVAILABLE,
                "stale-route",
                "The proxy in front has not loaded this service's present rules.\n",
            ),
            Self::QueueFull => (
                S::SERVICE_UNAVAILABLE,
                "queue-full",
                "Too many requests are waiting for this service.\n",
            ),
            Self::Overloaded => (
                S::SERVICE_UNAVAILABLE,
                "overloaded",
                "The gateway has no room for this request.\n",
            ),
            Self::CannotStart => {
                (S::SERVICE_UNAVAILABLE, "cannot-start", "This service cannot start.\n")
            }
            Self::Paused => (S::SERVICE_UNAVAILABLE, "paused", "This service is paused.\n"),
            Self::RolloutFailed => (
                S::SERVICE_UNAVAILABLE,
                "rollout-failed",
                "This service's latest version failed to deploy, and it needs a rollback.\n",
            ),
            Self::Waking => (S::SERVICE_UNAVAILABLE, "waking", include_str!("waiting.html")),
            Self::HoldTimeout => (
                S::GATEWAY_TIMEOUT,
                "hold-timeout",
                "This service could not take the request in time.\n",
            ),
            Self::AnswerTimeout => {
                (S::GATEWAY_TIMEOUT, "answer-timeout", "This service did not answer in time.\n")
            }
            Self::InstanceBroke => (
                S::BAD_GATEWAY,
                "instance-broke",
                "This service broke off after it was sent the request.\n",
            ),
        }
    }

    pub fn response(self) -> Response<ResponseBody> {
        let (status, code, line) = self.details();
        let mut response = Response::new(Bytes::from_static(line.as_bytes()).into());
        *response.status_mut() = status;
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(ERROR_HEADER, code);
        set(
            header::CONTENT_TYPE,
            if self == Self::Waking { "text/html; charset=utf-8" } else { PLAIN },
        );
        set(header::CACHE_CONTROL, "no-store");
        if status == StatusCode::SERVICE_UNAVAILABLE {
            set(header::RETRY_AFTER, "2");
        }
        response.extensions_mut().insert(self);
        response
    }

    /// A gRPC client reads its status from the headers, and shows no body.
    pub(crate) fn grpc_response(self) -> Response<ResponseBody> {
        let (_, code, line) = self.details();
        let status = match self {
            Self::HoldTimeout | Self::AnswerTimeout => DEADLINE_EXCEEDED,
            Self::QueueFull => RESOURCE_EXHAUSTED,
            Self::NoRoute => UNIMPLEMENTED,
            Self::BadRequest => INTERNAL,
            _ => UNAVAILABLE,
        };
        let headers = [
            ("content-type", "application/grpc"),
            ("grpc-status", status),
            ("grpc-message", line.lines().next().unwrap_or_default()),
        ];
        let mut response = Response::new(Bytes::new().into());
        let headers =
            headers.into_iter().map(|(name, value)| (HeaderName::from_static(name), value));
        let headers = headers.chain([(ERROR_HEADER, code)]);
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// For a request that is not use, while no instance is there.
pub(crate) fn asleep() -> Response<ResponseBody> {
    let mut response = Response::new(Bytes::from_static(b"This service is asleep.\n").into());
    let headers = [
        (HeaderName::from_static("wakeline-state"), "asleep"),
        (header::CONTENT_TYPE, PLAIN),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct ResponseBody {
    content: Content,
    /// What lasts for as long as a client's request does.
    pub(crate) log_guard: AccessLogGuard,
    pub(crate) occupied: Option<RequestGuard>,
}

enum Content {
    Own(Bytes),
    /// The request stays in flight until its answer's body is dropped.
    Relayed {
        body: Incoming,
        _exchange: Exchange,
    },
    Streamed(UnsyncBoxBody<Bytes, BoxError>),
}

impl ResponseBody {
    fn new(content: Content) -> Self {
        Self { content, log_guard: AccessLogGuard::default(), occupied: None }
    }

    pub(crate) fn relayed(body: Incoming, exchange: Exchange) -> Self {
        Self::new(Content::Relayed { body, _exchange: exchange })
    }

    pub fn streamed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        Self::new(Content::Streamed(body.map_err(Into::into).boxed_unsync()))
    }
}

impl From<Bytes> for ResponseBody {
    fn from(bytes: Bytes) -> Self {
        Self::new(Content::Own(bytes))
    }
}

/// All of `bytes` at first, and then the end.
pub(crate) fn take_frame(bytes: &mut Bytes) -> Option<Frame<Bytes>> {
    (!bytes.is_empty()).then(|| Frame::data(std::mem::take(bytes)))
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let frame = match &mut this.content {
            Content::Own(bytes) => Poll::Ready(take_frame(bytes).map(Ok)),
            Content::Relayed { body, .. } => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Content::Streamed(body) => Pin::new(body).poll_frame(cx),
        };
        if let Some(occupied) = &mut this.occupied {
            occupied.set_stalled(frame.is_ready());
        }
        match &frame {
            Poll::Ready(Some(Ok(frame))) => this
                .log_guard
                .note(|fields| fields.bytes += frame.data_ref().map_or(0, Bytes::len) as u64),
            Poll::Ready(Some(Err(_))) => {
                this.log_guard.note(|fields| fields.rejection = Some(Rejection::InstanceBroke))
            }
            _ => {}
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Own(bytes) => bytes.is_empty(),
            Content::Relayed { body, .. } => body.is_end_stream(),
            Content::Streamed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Own(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Relayed { body, .. } => body.size_hint(),
            Content::Streamed(body) => body.size_hint(),
        }
    }
}
