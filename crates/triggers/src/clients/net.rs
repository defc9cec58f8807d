//! TCP connections that limit the size of a response, for protocols other than HTTP/1.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::address::Address;

/// The largest response that any type of trigger reads.
pub(crate) const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) fn too_large() -> String {
    wakeline_http_client::Error::TooLarge(MAX_RESPONSE_BYTES).to_string()
}

/// Describes the error of a connection that the server closed, or whose response was too large.
pub(crate) fn describe_error(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the server closed the connection".into(),
        _ => error.to_string(),
    }
}

pub(crate) async fn dial(address: &Address) -> Result<Stream, String> {
    let stream = TcpStream::connect((address.host.as_str(), address.port)).await;
    let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    let stream = stream.map_err(|error| format!("cannot connect to {address}: {error}"))?;
    Ok(Box::new(SizeLimited { stream, received: 0 }))
}

/// A stream that limits the size of a response in any protocol, whichever library reads it.
struct SizeLimited {
    stream: TcpStream,
    /// The number of bytes that were read since the last write.
    received: usize,
}

impl AsyncRead for SizeLimited {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.received += buffer.filled().len() - before;
        if self.received > MAX_RESPONSE_BYTES {
            buffer.set_filled(before);
            return Poll::Ready(Err(io::Error::other(too_large())));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SizeLimited {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.received = 0;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
