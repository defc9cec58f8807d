//! The accept loop. It takes connections while there is capacity, and sheds them quickly when there
//! is none.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::limits::{Limit, is_exhaustion};
use crate::proxy::socket::Accepted;
use crate::threads::Threads;

pub(super) const BACKLOG: i32 = 8192;
/// The pause before the next attempt when no connection could be accepted.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How long new connections wait in the kernel's queue while the limit is full, before they are
/// shed.
const SHED_AFTER: Duration = Duration::from_millis(500);
/// The most connections of one listener that are being told at once that there is no capacity.
const MAX_SHEDDING: usize = 32;
const WARNING_INTERVAL: Duration = Duration::from_mins(1);
const SPARE_FDS: usize = 8;

/// Runs the accept loops of all listeners, which share one limit and one set of threads.
pub(super) struct Acceptor {
    threads: Threads,
    connections: Limit,
    spare_fds: SpareFds,
    shed: AtomicU64,
}

/// The state of one accept loop.
struct Listener {
    socket: TcpListener,
    /// The connections that are being shed.
    shedding: Limit,
    full_since: Option<Instant>,
    last_warning: Option<Instant>,
}

impl Acceptor {
    pub(super) fn new(threads: Threads, connections: Limit) -> Self {
        Self { threads, connections, spare_fds: SpareFds::default(), shed: AtomicU64::new(0) }
    }

    /// Returns the runtime on which [`Self::run`] has to be spawned.
    pub(super) fn runtime(&self) -> &Handle {
        self.threads.first()
    }

    pub(super) fn shed_connections(&self) -> u64 {
        self.shed.load(Ordering::Relaxed)
    }

    /// Accepts connections until `closing` is cancelled, and then closes the socket. `spawn` is
    /// called for each, inside the runtime of the thread that is to serve it.
    pub(super) async fn run(
        &self,
        socket: std::net::TcpListener,
        closing: &CancellationToken,
        spawn: impl Fn(Accepted),
    ) -> io::Result<()> {
        let mut listener = Listener {
            socket: TcpListener::from_std(socket)?,
            shedding: Limit::new(MAX_SHEDDING),
            full_since: None,
            last_warning: None,
        };
        self.spare_fds.refill();
        let mut threads = self.threads.round_robin();
        while let Some(accepted) = closing.run_until_cancelled(self.accept(&mut listener)).await {
            if accepted.is_shed {
                self.record_shed(&mut listener);
            }
            let Some(thread) = threads.next().flatten() else {
                spawn(accepted);
                continue;
            };
            // The stream is registered anew, with the event loop of the other thread.
            let _runtime = thread.enter();
            if let Ok(stream) = accepted.stream.into_std().and_then(TcpStream::from_std) {
                spawn(Accepted { stream, ..accepted });
            }
        }
        // The clients in the kernel's queue believe that they are connected, so they are served
        // too.
        let socket = listener.socket.into_std()?;
        for (stream, address) in std::iter::from_fn(|| socket.accept().ok()).take(BACKLOG as usize)
        {
            stream.set_nonblocking(true)?;
            let stream = TcpStream::from_std(stream)?;
            spawn(Accepted {
                stream,
                address,
                is_shed: false,
                limit_guard: self.connections.add(),
            });
        }
        Ok(())
    }

    async fn accept(&self, listener: &mut Listener) -> Accepted {
        loop {
            if self.should_wait(listener) {
                sleep(RETRY_INTERVAL).await;
                continue;
            }
            let accepted = match listener.socket.accept().await {
                Err(error) if is_exhaustion(&error) => self.spare_fds.accept(&listener.socket),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                accepted => accepted.ok(),
            };
            if let Some((stream, address)) = accepted {
                let is_shed = !self.spare_fds.refill() || self.connections.is_full();
                let limit = if is_shed { &listener.shedding } else { &self.connections };
                return Accepted { stream, address, is_shed, limit_guard: limit.add() };
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns whether new connections are to stay in the kernel's queue for now.
    fn should_wait(&self, listener: &mut Listener) -> bool {
        if !self.connections.is_full() {
            listener.full_since = None;
            return false;
        }
        let full_since = listener.full_since.get_or_insert_with(Instant::now);
        full_since.elapsed() < SHED_AFTER || listener.shedding.is_full()
    }

    fn record_shed(&self, listener: &mut Listener) {
        self.shed.fetch_add(1, Ordering::Relaxed);
        if listener.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            listener.last_warning = Some(Instant::now());
            let cause = if self.connections.is_full() {
                "--max-connections is reached"
            } else {
                "no file descriptor is left"
            };
            tracing::warn!("connections are being refused: {cause}");
        }
    }
}

/// File descriptors that are given up when no other is left, so that clients can still be told so.
#[derive(Default)]
struct SpareFds(Mutex<Vec<File>>);

impl SpareFds {
    /// Opens the missing descriptors, and returns whether all of them are there again.
    fn refill(&self) -> bool {
        let mut files = self.0.lock();
        let missing = SPARE_FDS - files.len();
        files.extend((0..missing).map_while(|_| File::open("/dev/null").ok()));
        files.len() == SPARE_FDS
    }

    /// Frees one descriptor, and accepts a waiting connection with it.
    fn accept(&self, socket: &TcpListener) -> Option<(TcpStream, SocketAddr)> {
        self.0.lock().pop();
        let accepted = socket.poll_accept(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(Ok(accepted)) = accepted {
            return Some(accepted);
        }
        self.refill();
        None
    }
}
