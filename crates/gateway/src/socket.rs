//! A client's stream, shared between hyper, the request that is held on it, and whoever watches its silence.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::limits::LimitGuard;

const LINGER: Duration = Duration::from_secs(5);
const LINGER_SILENCE: Duration = Duration::from_millis(200);
/// A larger copy of a head is freed with its request.
const DEFAULT_HEAD: usize = 2 << 10;

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// On HTTP/1.1 all its users run in one task, so the lock is never contended.
#[derive(Clone)]
pub(crate) struct Socket(Arc<Mutex<SocketState>>);

struct SocketState {
    stream: Stream,
    requests: u32,
    /// Those whose answers wait for the client to take more, on HTTP/2.
    stalled: u32,
    /// Whether a request has ended, or had more of its answer taken.
    has_moved: bool,
    /// What has been read since the last request ended. `None` on HTTP/2.
    head: Option<Vec<u8>>,
    /// To be read again.
    rewound: Bytes,
    has_written: bool,
    /// Whether the client may be sending what nobody will read.
    has_more: bool,
    _counted: LimitGuard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    None,
    PartOfHead,
    /// The client takes none of its answers. On HTTP/1.1 it is the kernel that sees this.
    Stalled,
    Some,
}

/// A request, until the end of its answer.
pub(crate) struct RequestGuard {
    socket: Socket,
    /// `None` on HTTP/1.1.
    is_stalled: Option<bool>,
}

impl RequestGuard {
    /// From when a part of the answer is handed over until the next is asked for.
    pub(crate) fn set_stalled(&mut self, is_stalled: bool) {
        if let Some(before) = &mut self.is_stalled {
            let mut line = self.socket.0.lock();
            line.stalled = line.stalled + u32::from(is_stalled) - u32::from(*before);
            *before = is_stalled;
            line.has_moved = true;
        }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut line = self.socket.0.lock();
        line.stalled -= u32::from(self.is_stalled == Some(true));
        line.requests -= 1;
        line.has_moved = true;
    }
}

impl Socket {
    pub(crate) fn new(stream: Stream, counted: LimitGuard) -> Self {
        Self(Arc::new(Mutex::new(SocketState {
            stream,
            requests: 0,
            stalled: 0,
            has_moved: false,
            head: Some(Vec::new()),
            rewound: Bytes::new(),
            has_written: false,
            has_more: false,
            _counted: counted,
        })))
    }

    pub(crate) fn is_secure(&self) -> bool {
        matches!(self.0.lock().stream, Either::Right(_))
    }

    /// How many header fields the head that has just been read had, before hyper took any out. It is
    /// not known for a head that began before the last answer ended.
    pub(crate) fn fields_in_head(&self) -> Option<usize> {
        let line = self.0.lock();
        let text = line.head.as_deref()?.trim_ascii_start();
        let mut lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let is_whole = lines.next()?.ends_with(b" HTTP/1.1");
        is_whole.then(|| lines.take_while(|field| !field.is_empty()).count())
    }

    pub(crate) fn expect_more(&self) {
        self.0.lock().has_more = true;
    }

    pub(crate) fn occupy(&self, has_body: bool) -> RequestGuard {
        let mut line = self.0.lock();
        line.requests += 1;
        line.has_more = has_body;
        if let Some(head) = &mut line.head {
            head.clear();
            head.shrink_to(DEFAULT_HEAD);
        }
        RequestGuard { socket: self.clone(), is_stalled: line.head.is_none().then_some(false) }
    }

    /// For a connection that began with HTTP/2's preface.
    pub(crate) fn rewind_for_http2(&self) {
        let mut line = self.0.lock();
        line.rewound = line.head.take().unwrap_or_default().into();
    }

    /// Since it was last asked, and whether anything was written. On HTTP/2 that may be only a ping's answer.
    pub(crate) fn take_activity(&self) -> (Activity, bool) {
        let line = &mut *self.0.lock();
        let activity = match &line.head {
            _ if std::mem::take(&mut line.has_moved) || line.requests > line.stalled => {
                Activity::Some
            }
            _ if line.requests > 0 => Activity::Stalled,
            Some(head) if !head.trim_ascii().is_empty() => Activity::PartOfHead,
            _ => Activity::None,
        };
        (activity, std::mem::take(&mut line.has_written))
    }

    /// Returns when the client has hung up. hyper sees that only once it has read the whole
    /// request, and a held request's body stays unread, in the kernel's buffer.
    pub(crate) async fn hung_up(&self) {
        if self.watch().await.is_err() {
            // Out of descriptors. The request keeps its place, which harms nobody.
            std::future::pending().await
        }
    }

    async fn watch(&self) -> io::Result<()> {
        let copy = match &self.0.lock().stream {
            Either::Left(plain) => plain.as_fd().try_clone_to_owned()?,
            Either::Right(secure) => secure.get_ref().0.as_fd().try_clone_to_owned()?,
        };
        let copy = TcpStream::from_std(copy.into())?;
        while !copy.ready(Interest::READABLE).await?.is_read_closed() {
            // Leaves the data where it is, and waits for the next event.
            let _ =
                copy.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Ok(())
    }

    /// Discards what the client is still sending. Closing with input unread would reset the
    /// connection, and an upload that was refused would never see why.
    pub(crate) async fn linger(&self) {
        // With another user it has been upgraded, and lives on.
        if Arc::strong_count(&self.0) == 1 && self.0.lock().has_more {
            self.0.lock().head = None;
            let mut this = self.clone();
            let mut sink = Vec::with_capacity(16 << 10);
            let discard = async {
                while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, this.read_buf(&mut sink)).await {
                    sink.clear();
                }
            };
            let _ = Box::pin(timeout(LINGER, discard)).await;
        }
    }

    fn write<T>(&self, write: impl FnOnce(Pin<&mut Stream>) -> Poll<T>) -> Poll<T> {
        let mut line = self.0.lock();
        let written = write(Pin::new(&mut line.stream));
        line.has_written |= written.is_ready();
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let line = &mut *self.0.lock();
        let before = buf.filled().len();
        if !line.rewound.is_empty() {
            buf.put_slice(&line.rewound.split_to(line.rewound.len().min(buf.remaining())));
            return Poll::Ready(Ok(()));
        }
        ready!(Pin::new(&mut line.stream).poll_read(cx, buf))?;
        let read = &buf.filled()[before..];
        // What hyper reads of a body that nobody wants must not add up.
        let has_room = |head: &&mut Vec<u8>| head.len() <= crate::limits::MAX_HEAD as usize;
        if let Some(head) = line.head.as_mut().filter(|_| line.requests == 0).filter(has_room) {
            head.extend_from_slice(read);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}
