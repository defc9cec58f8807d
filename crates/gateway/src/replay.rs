//! Keeps the start of a streamed body, so that a request which an instance has declined can be sent again.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::body::Streamed;

/// More than HTTP/2 lets be sent before the instance has said anything.
const MAX_KEPT: usize = 128 << 10;

struct ReplayBuffer {
    source: Box<Streamed>,
    /// `None` once they are not all there.
    parts: Option<Vec<Bytes>>,
    size: usize,
    has_failed: bool,
    /// Only one reader may go on.
    turn: u32,
}

pub(crate) struct Reader {
    replay: Arc<Mutex<ReplayBuffer>>,
    next_part: usize,
    turn: u32,
}

impl Reader {
    pub(crate) fn new(source: Box<Streamed>) -> Self {
        let replay =
            ReplayBuffer { source, parts: Some(Vec::new()), size: 0, has_failed: false, turn: 0 };
        Self { replay: Arc::new(replay.into()), next_part: 0, turn: 0 }
    }

    /// One that reads from the start, once it has taken over.
    pub(crate) fn fork(&self) -> Self {
        Self { replay: Arc::clone(&self.replay), next_part: 0, turn: self.turn + 1 }
    }

    /// Says whether it can.
    pub(crate) fn take_over(&self) -> bool {
        let mut replay = self.replay.lock();
        replay.turn = self.turn;
        replay.parts.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.replay.lock().has_failed
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let replay = &mut *self.replay.lock();
        if replay.turn != self.turn {
            return Poll::Ready(Some(Err(io::ErrorKind::Interrupted.into())));
        }
        let frame = match replay.parts.as_ref().and_then(|parts| parts.get(self.next_part)) {
            Some(part) => Some(Ok(Frame::data(part.clone()))),
            None => {
                let frame = ready!(replay.source.poll(cx));
                frame
                    .iter()
                    .for_each(|frame| replay.record(frame, Arc::strong_count(&self.replay) > 1));
                frame
            }
        };
        self.next_part += 1;
        Poll::Ready(frame)
    }

    /// What is left to read again, and what is left of the source.
    fn left<T>(&self, judge: impl FnOnce(&[Bytes], &Streamed) -> T) -> T {
        let replay = self.replay.lock();
        judge(
            replay.parts.as_ref().and_then(|parts| parts.get(self.next_part..)).unwrap_or_default(),
            &replay.source,
        )
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        self.left(|parts, source| parts.is_empty() && source.is_end_stream())
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        self.left(|parts, source| {
            let kept = parts.iter().map(|part| part.len() as u64).sum::<u64>();
            source
                .size_hint()
                .exact()
                .map(|rest| SizeHint::with_exact(kept + rest))
                .unwrap_or_default()
        })
    }
}

impl ReplayBuffer {
    fn record(&mut self, frame: &io::Result<Frame<Bytes>>, is_wanted: bool) {
        let part = frame.as_ref().ok().and_then(Frame::data_ref);
        self.has_failed |= frame.is_err();
        self.size += part.map_or(0, |data| data.len().max(1));
        match (&mut self.parts, part) {
            (Some(parts), Some(part)) if is_wanted && self.size <= MAX_KEPT => {
                parts.push(part.clone())
            }
            _ => self.parts = None,
        }
    }
}
