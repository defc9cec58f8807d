//! Carries bytes both ways, for an upgraded connection or a TCP route.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::quiet::ActivityFlag;
use crate::service::Permit;

/// How long one direction may be silent after the other has closed. An end that has closed for good looks no
/// different until it is written to.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_mins(5);
/// It has no end to wait for, and no new Wakeline can start until this one is gone.
const GRACE: Duration = Duration::from_secs(5);
const SMALL_BUFFER: usize = 4 << 10;
const LARGE_BUFFER: usize = 64 << 10;

pub(crate) struct Outcome {
    /// From `far`.
    pub(crate) bytes: u64,
    /// Whether both ends closed it themselves.
    pub(crate) is_clean: bool,
}

pub(crate) async fn run(
    near: impl AsyncRead + AsyncWrite,
    far: impl AsyncRead + AsyncWrite,
    permit: Permit,
    closing: &CancellationToken,
) -> Outcome {
    let activity_flag = ActivityFlag::default();
    let sent = AtomicU64::new(0);
    let received = AtomicU64::new(0);
    let ((from_near, to_near), (from_far, to_far)) =
        (tokio::io::split(near), tokio::io::split(far));
    let is_broken = AtomicBool::new(false);
    let both = async {
        let mut outward = pin!(pump(from_near, to_far, &activity_flag, &sent, &is_broken));
        let mut inward = pin!(pump(from_far, to_near, &activity_flag, &received, &is_broken));
        tokio::select! {
            end = &mut outward => match end {
                End::Closed => outlast(inward, &received).await,
                // What it said before it stopped listening is still worth hearing.
                End::SinkBroke => { outlast(inward, &received).await; false }
                End::SourceBroke => false,
            },
            end = &mut inward => end == End::Closed && outlast(outward, &sent).await,
        }
    };
    let is_clean = tokio::select! {
        is_clean = both => is_clean,
        () = activity_flag.count_as_use(permit) => false,
        () = async { closing.cancelled().await; sleep(GRACE).await } => false,
    };
    Outcome { bytes: received.into_inner(), is_clean }
}

#[derive(PartialEq, Eq)]
enum End {
    Closed,
    SourceBroke,
    SinkBroke,
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    activity_flag: &ActivityFlag,
    count: &AtomicU64,
    is_broken: &AtomicBool,
) -> End {
    let mut buffer = Vec::with_capacity(SMALL_BUFFER);
    loop {
        match from.read_buf(&mut buffer).await {
            Ok(1..) => activity_flag.note(),
            // Few say goodbye in TLS.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return End::SourceBroke,
            // A reset is told only once, and the other direction's write has heard it.
            _ if is_broken.load(Ordering::Relaxed) => return End::SourceBroke,
            _ => return to.shutdown().await.map_or(End::SinkBroke, |()| End::Closed),
        }
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() {
            is_broken.store(true, Ordering::Relaxed);
            return End::SinkBroke;
        }
        count.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        let is_busy = buffer.len() == buffer.capacity();
        buffer.clear();
        buffer.reserve_exact(if is_busy { LARGE_BUFFER } else { 0 });
    }
}

/// Says whether it ended cleanly.
async fn outlast(mut pump: impl Future<Output = End> + Unpin, count: &AtomicU64) -> bool {
    loop {
        let before = count.load(Ordering::Relaxed);
        match timeout(HALF_CLOSED_TIMEOUT, &mut pump).await {
            Ok(end) => return end == End::Closed,
            Err(_) if count.load(Ordering::Relaxed) == before => return false,
            Err(_) => {}
        }
    }
}
