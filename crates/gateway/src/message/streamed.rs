//! A request's body that is passed on while the client sends it.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use crate::limits::STALL_TIMEOUT;

pub(crate) struct StreamedBody {
    body: Incoming,
    /// Whether the client may be silent for as long as it likes, as on a gRPC stream.
    may_stall: bool,
    /// This timer runs while the instance waits for the client.
    stall_timer: Option<Pin<Box<Sleep>>>,
    /// Nothing is read until this future has returned.
    pub(super) read_gate: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    /// This sender is dropped at the end of the body.
    pub(super) end_signal: Option<oneshot::Sender<Infallible>>,
}

impl StreamedBody {
    pub(super) fn new(body: Incoming, may_stall: bool) -> Self {
        Self { body, may_stall, stall_timer: None, read_gate: None, end_signal: None }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(read_gate) = &mut self.read_gate {
            ready!(read_gate.as_mut().poll(cx));
            self.read_gate = None;
        }
        match Pin::new(&mut self.body).poll_frame(cx) {
            Poll::Ready(frame) => {
                self.stall_timer = None;
                if frame.is_none() || self.body.is_end_stream() {
                    self.end_signal = None;
                }
                Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
            }
            Poll::Pending if self.may_stall => Poll::Pending,
            Poll::Pending => {
                let timer = self.stall_timer.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT)));
                timer.as_mut().poll(cx).map(|()| Some(Err(io::ErrorKind::TimedOut.into())))
            }
        }
    }
}
