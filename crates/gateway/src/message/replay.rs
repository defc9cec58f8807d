//! A streamed body whose start is kept, so that a request which an instance has declined can be
//! sent again.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::streamed::StreamedBody;

/// This is more than HTTP/2 lets be sent before the instance has said anything.
const MAX_BUFFERED: usize = 128 << 10;

struct ReplayBuffer {
    source: Box<StreamedBody>,
    /// The chunks read so far, or `None` once one of them could not be kept.
    chunks: Option<Vec<Bytes>>,
    size: usize,
    has_failed: bool,
    /// The generation of the one fork that may read.
    generation: u32,
}

pub(crate) struct ReplayBody {
    buffer: Arc<Mutex<ReplayBuffer>>,
    next_chunk: usize,
    generation: u32,
}

impl ReplayBody {
    pub(super) fn new(source: Box<StreamedBody>) -> Self {
        let buffer = ReplayBuffer {
            source,
            chunks: Some(Vec::new()),
            size: 0,
            has_failed: false,
            generation: 0,
        };
        Self { buffer: Arc::new(buffer.into()), next_chunk: 0, generation: 0 }
    }

    /// Returns a body that reads from the start, once it has taken over.
    pub(super) fn fork(&self) -> Self {
        Self { buffer: Arc::clone(&self.buffer), next_chunk: 0, generation: self.generation + 1 }
    }

    /// Makes this fork the one that reads, and returns whether the start of the body is still
    /// there.
    pub(super) fn take_over(&self) -> bool {
        let mut buffer = self.buffer.lock();
        buffer.generation = self.generation;
        buffer.chunks.is_some()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.buffer.lock().has_failed
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let buffer = &mut *self.buffer.lock();
        if buffer.generation != self.generation {
            return Poll::Ready(Some(Err(io::ErrorKind::Interrupted.into())));
        }
        let frame = match buffer.chunks.as_ref().and_then(|chunks| chunks.get(self.next_chunk)) {
            Some(chunk) => Some(Ok(Frame::data(chunk.clone()))),
            None => {
                let frame = ready!(buffer.source.poll(cx));
                if let Some(frame) = &frame {
                    buffer.record(frame, Arc::strong_count(&self.buffer) > 1);
                }
                frame
            }
        };
        self.next_chunk += 1;
        Poll::Ready(frame)
    }

    /// Calls `inspect` with the chunks that are left to replay, and with the source.
    fn with_remaining<T>(&self, inspect: impl FnOnce(&[Bytes], &StreamedBody) -> T) -> T {
        let buffer = self.buffer.lock();
        inspect(
            buffer
                .chunks
                .as_ref()
                .and_then(|chunks| chunks.get(self.next_chunk..))
                .unwrap_or_default(),
            &buffer.source,
        )
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.with_remaining(|chunks, source| chunks.is_empty() && source.is_end_stream())
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.with_remaining(|chunks, source| {
            let buffered = chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
            source
                .size_hint()
                .exact()
                .map(|rest| SizeHint::with_exact(buffered + rest))
                .unwrap_or_default()
        })
    }
}

impl ReplayBuffer {
    fn record(&mut self, frame: &io::Result<Frame<Bytes>>, has_fork: bool) {
        let chunk = frame.as_ref().ok().and_then(Frame::data_ref);
        self.has_failed |= frame.is_err();
        self.size += chunk.map_or(0, |data| data.len().max(1));
        match (&mut self.chunks, chunk) {
            (Some(chunks), Some(chunk)) if has_fork && self.size <= MAX_BUFFERED => {
                chunks.push(chunk.clone())
            }
            _ => self.chunks = None,
        }
    }
}
