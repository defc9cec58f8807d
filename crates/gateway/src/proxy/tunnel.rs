//! A tunnel, which copies bytes both ways for an upgraded connection or a TCP route.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::quiet::ActivityFlag;
use crate::service::Permit;

/// How long one direction may be silent after the other has closed. An end that has closed for good
/// looks no different until it is written to.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_mins(5);
const SMALL_BUFFER: usize = 4 << 10;
const LARGE_BUFFER: usize = 64 << 10;

pub(super) struct Summary {
    /// The number of bytes from the instance.
    pub(super) bytes: u64,
    /// Whether both ends closed the tunnel themselves.
    pub(super) is_clean: bool,
}

pub(super) async fn run(
    client: impl AsyncRead + AsyncWrite,
    upstream: impl AsyncRead + AsyncWrite,
    permit: Permit,
    close_signal: impl Future<Output = ()>,
) -> Summary {
    let activity_flag = ActivityFlag::default();
    let sent = AtomicU64::new(0);
    let received = AtomicU64::new(0);
    let (from_client, to_client) = tokio::io::split(client);
    let (from_upstream, to_upstream) = tokio::io::split(upstream);
    let is_broken = AtomicBool::new(false);
    let both = async {
        let mut outbound = pin!(copy(from_client, to_upstream, &activity_flag, &sent, &is_broken));
        let mut inbound =
            pin!(copy(from_upstream, to_client, &activity_flag, &received, &is_broken));
        tokio::select! {
            end = &mut outbound => match end {
                CopyEnd::Closed => finish_half_closed(inbound, &received).await,
                // The instance has stopped reading, but what it sent before is still delivered.
                CopyEnd::SinkBroke => { finish_half_closed(inbound, &received).await; false }
                CopyEnd::SourceBroke => false,
            },
            end = &mut inbound => end == CopyEnd::Closed && finish_half_closed(outbound, &sent).await,
        }
    };
    let is_clean = tokio::select! {
        is_clean = both => is_clean,
        () = activity_flag.count_as_use(permit) => false,
        () = close_signal => false,
    };
    Summary { bytes: received.into_inner(), is_clean }
}

#[derive(PartialEq, Eq)]
enum CopyEnd {
    Closed,
    SourceBroke,
    SinkBroke,
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    activity_flag: &ActivityFlag,
    count: &AtomicU64,
    is_broken: &AtomicBool,
) -> CopyEnd {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    loop {
        match from.read_buf(&mut buffer).await {
            Ok(1..) => activity_flag.set(),
            // Few programs send TLS's `close_notify`, so its absence counts as a normal close.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return CopyEnd::SourceBroke;
            }
            Ok(0) | Err(_) => {
                // A reset is reported only once, and the other direction's write may have got it.
                if is_broken.load(Ordering::Relaxed) {
                    return CopyEnd::SourceBroke;
                }
                return to.shutdown().await.map_or(CopyEnd::SinkBroke, |()| CopyEnd::Closed);
            }
        }
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() {
            is_broken.store(true, Ordering::Relaxed);
            return CopyEnd::SinkBroke;
        }
        count.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        let is_busy = buffer.len() == buffer.capacity();
        buffer.clear();
        if is_busy {
            buffer.reserve_exact(LARGE_BUFFER);
        }
    }
}

/// Runs the remaining direction until it ends or falls silent, and returns whether it ended
/// cleanly.
async fn finish_half_closed(
    mut copy: impl Future<Output = CopyEnd> + Unpin,
    count: &AtomicU64,
) -> bool {
    loop {
        let before = count.load(Ordering::Relaxed);
        match timeout(HALF_CLOSED_TIMEOUT, &mut copy).await {
            Ok(end) => return end == CopyEnd::Closed,
            Err(_) if count.load(Ordering::Relaxed) == before => return false,
            Err(_) => {}
        }
    }
}
