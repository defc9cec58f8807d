//! A request's body on its way to an instance.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Sleep, sleep, timeout};

use crate::limits::STALL_TIMEOUT;
use crate::replay;
use crate::response::take_frame;

/// Some servers never send a 100.
const CONTINUE_WITHIN: Duration = Duration::from_secs(1);

/// Boxed, since each future that it passes through would otherwise have room for a copy.
pub(crate) type Outgoing = Box<Request<RequestBody>>;

pub(crate) enum RequestBody {
    /// It can be sent a second time.
    Whole(Bytes),
    Streamed(Box<Streamed>),
    Taped(replay::Reader),
}

pub(crate) struct Streamed {
    body: Incoming,
    /// A gRPC stream may be silent for as long as it likes.
    may_stall: bool,
    /// Runs while the instance waits for the client.
    stall: Option<Pin<Box<Sleep>>>,
    /// Nothing is read before this has returned.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    /// Goes with the body's end.
    witness: Option<oneshot::Sender<Infallible>>,
}

impl RequestBody {
    pub(crate) fn streamed(body: Incoming, may_stall: bool) -> Self {
        if body.is_end_stream() {
            return Self::Whole(Bytes::new());
        }
        Self::Streamed(
            Streamed { body, may_stall, stall: None, go_ahead: None, witness: None }.into(),
        )
    }

    /// One to send in its place, if [`Self::take_over`] allows.
    pub(crate) fn fork(&mut self) -> Self {
        let (own, other) = match std::mem::replace(self, Self::Whole(Bytes::new())) {
            Self::Whole(bytes) => (Self::Whole(bytes.clone()), Self::Whole(bytes)),
            Self::Streamed(streamed) => {
                *self = Self::Taped(replay::Reader::new(streamed));
                return self.fork();
            }
            Self::Taped(reader) => {
                let other = reader.fork();
                (Self::Taped(reader), Self::Taped(other))
            }
        };
        *self = own;
        other
    }

    pub(crate) fn take_over(&self) -> bool {
        !matches!(self, Self::Taped(reader) if !reader.take_over())
    }

    /// Whether the client has broken it off, which hyper does not tell over HTTP/2.
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self, Self::Taped(reader) if reader.has_failed())
    }

    /// Returns when all of it has been sent on.
    pub(crate) fn sent(&mut self) -> impl Future<Output = ()> + use<> {
        let (sender, dropped) = oneshot::channel();
        if let Self::Streamed(streamed) = self {
            streamed.witness = Some(sender);
        }
        async { drop(dropped.await) }
    }
}

pub(crate) fn with_head_of(request: &Request<RequestBody>, body: RequestBody) -> Outgoing {
    let mut copy = Box::new(Request::new(body));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    if let Some(mark) = request.extensions().get::<crate::headers::Grpc>() {
        copy.extensions_mut().insert(*mark);
    }
    copy
}

/// hyper tells a client to continue when its body is first read, so that waits for the instance to say so.
pub(crate) fn pass_on_expectation(request: &mut Request<RequestBody>) {
    let RequestBody::Streamed(streamed) = request.body_mut() else { return };
    let notifier = Arc::new(Notify::new());
    let rung = Arc::clone(&notifier);
    streamed.go_ahead =
        Some(Box::pin(async move { drop(timeout(CONTINUE_WITHIN, rung.notified()).await) }));
    hyper::ext::on_informational(request, move |answer| {
        if answer.status() == StatusCode::CONTINUE {
            notifier.notify_one();
        }
    });
}

impl Streamed {
    pub(crate) fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(frame) => {
                self.stall = None;
                self.witness.take_if(|_| frame.is_none() || self.body.is_end_stream());
                Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
            }
            Poll::Pending if self.may_stall => Poll::Pending,
            Poll::Pending => {
                let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT)));
                stall.as_mut().poll(cx).map(|()| Some(Err(io::ErrorKind::TimedOut.into())))
            }
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(take_frame(bytes).map(Ok)),
            Self::Streamed(streamed) => streamed.poll(cx),
            Self::Taped(reader) => reader.poll(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed(streamed) => streamed.is_end_stream(),
            Self::Taped(reader) => reader.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(streamed) => streamed.size_hint(),
            Self::Taped(reader) => reader.size_hint(),
        }
    }
}
