//! Follows the frames that a WebSocket's client is sent, so that a Close frame can go between two.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

/// A Close frame with the code 1012, "service restart".
const CLOSE_FRAME: &[u8] = &[0x88, 2, 0x03, 0xf4];
/// How long the client has to answer it. A socket that is closed with unread input is reset, which
/// may discard the frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The client's side of an upgraded connection.
pub(super) struct ClientSocket<S> {
    stream: S,
    /// It is `None` for any other protocol.
    frames: Option<FramePosition>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> ClientSocket<S> {
    pub(super) fn new(stream: S, is_websocket: bool) -> Self {
        Self { stream, frames: is_websocket.then(FramePosition::default) }
    }

    /// Tells a WebSocket's client to reconnect, unless it is in the middle of a frame.
    pub(super) async fn close(mut self) {
        if self.frames.is_some_and(|frames| frames.is_between_frames()) {
            let close = async {
                self.stream.write_all(CLOSE_FRAME).await?;
                self.stream.shutdown().await?;
                tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
            };
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, close).await;
        }
    }
}

#[derive(Clone, Copy, Default)]
struct FramePosition {
    /// The longest header of a server's frame, which has no mask.
    header: [u8; 10],
    header_length: usize,
    payload_left: u64,
}

impl FramePosition {
    fn is_between_frames(self) -> bool {
        self.header_length == 0 && self.payload_left == 0
    }

    fn advance(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if self.payload_left > 0 {
                let skipped = self.payload_left.min(bytes.len() as u64);
                self.payload_left -= skipped;
                bytes = &bytes[skipped as usize..];
                continue;
            }
            bytes = rest;
            self.header[self.header_length] = *first;
            self.header_length += 1;
            if let Some(length) = payload_length(&self.header[..self.header_length]) {
                *self = Self { payload_left: length, ..Self::default() };
            }
        }
    }
}

/// Returns the length that a frame's header gives, once the header is whole.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, short, extended @ ..] = header else { return None };
    match short & 0x7f {
        126 => Some(u16::from_be_bytes(extended.try_into().ok()?).into()),
        127 => Some(u64::from_be_bytes(extended.try_into().ok()?)),
        short => Some(short.into()),
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ClientSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ClientSocket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, buf))?;
        if let Some(frames) = &mut self.frames {
            frames.advance(&buf[..written]);
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_frames_are_found_however_the_bytes_are_split() {
        let frames = [
            vec![0x89, 0],
            [&[0x81, 3][..], b"abc"].concat(),
            [&[0x82, 126, 1, 0][..], &[126; 256]].concat(),
            [&[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0][..], &vec![127; 65_536]].concat(),
        ];
        let ends: Vec<usize> =
            (1..=frames.len()).map(|count| frames[..count].concat().len()).collect();
        for size in [1, 2, 7, 267, 1 << 20] {
            let mut position = FramePosition::default();
            let mut sent = 0;
            for piece in frames.concat().chunks(size) {
                position.advance(piece);
                sent += piece.len();
                assert_eq!(position.is_between_frames(), ends.contains(&sent), "{sent} by {size}");
            }
        }
    }
}
