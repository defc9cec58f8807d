//! Accepts connections while there is room, and refuses them quickly when there is none.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::limits::{Limit, LimitGuard, is_exhaustion};
use crate::needs_ports::NeedsListener;
use crate::{Certificates, Gateway, connection, tcp};

const BACKLOG: i32 = 8192;
/// Finds clients that vanished without a word, whose open connections would count as use.
const TCP_KEEPALIVE: Duration = Duration::from_mins(1);
const PAUSE: Duration = Duration::from_millis(10);
/// How long the limit on connections may hold, with new ones waiting in the kernel's queue, before they are refused.
const PATIENCE: Duration = Duration::from_millis(500);
/// How many connections are being told at once that there is no room.
const MAX_REFUSALS: usize = 32;
const RESERVE: usize = 8;

/// What a listener is for.
#[derive(Clone)]
pub(crate) enum ListenerKind {
    Plain,
    Secure(TlsAcceptor),
    /// Every request is for one workload.
    Side(NeedsListener),
    Tcp(Arc<tcp::Destination>),
}

pub(crate) struct Accepted {
    pub(crate) stream: TcpStream,
    pub(crate) address: SocketAddr,
    /// It is only to be told that there is no room.
    pub(crate) is_shed: bool,
    pub(crate) counted: LimitGuard,
}

/// Connections wait in the kernel's queue until [`Gateway::serve`] is given the listener.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted connections inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(crate::limits::STALL_TIMEOUT))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Descriptors to give up when none is left, so that callers can still be told so.
#[derive(Default)]
pub(crate) struct SpareFds(Mutex<Vec<File>>);

impl SpareFds {
    /// Says whether it is whole again.
    fn refill(&self) -> bool {
        let mut files = self.0.lock();
        let missing = RESERVE - files.len();
        files.extend((0..missing).map_while(|_| File::open("/dev/null").ok()));
        files.len() == RESERVE
    }

    fn accept(&self, listener: &tokio::net::TcpListener) -> Option<(TcpStream, SocketAddr)> {
        self.0.lock().pop();
        let accepted = listener.poll_accept(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(Ok(accepted)) = accepted {
            return Some(accepted);
        }
        self.refill();
        None
    }
}

struct Acceptor<'g> {
    gateway: &'g Gateway,
    listener: tokio::net::TcpListener,
    refusals: Limit,
    full_since: Option<Instant>,
}

impl Acceptor<'_> {
    async fn next(&mut self) -> Accepted {
        let Gateway { open, reserve, .. } = self.gateway;
        loop {
            self.full_since = open.is_full().then(|| self.full_since.unwrap_or_else(Instant::now));
            let waits = self
                .full_since
                .is_some_and(|since| since.elapsed() < PATIENCE || self.refusals.is_full());
            let accepted = if waits {
                None
            } else {
                match self.listener.accept().await {
                    Err(error) if is_exhaustion(&error) => reserve.accept(&self.listener),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    accepted => accepted.ok(),
                }
            };
            if let Some((stream, address)) = accepted {
                let is_shed = !reserve.refill() || open.is_full();
                let counted = if is_shed { &self.refusals } else { open }.add();
                return Accepted { stream, address, is_shed, counted };
            }
            sleep(PAUSE).await;
        }
    }
}

impl Gateway {
    /// Until [`Gateway::drain`] is called. With `certificates`, it speaks TLS.
    pub fn serve(
        self: &Arc<Self>,
        listener: TcpListener,
        certificates: Option<&Arc<Certificates>>,
    ) {
        let listener_kind = certificates.map_or(ListenerKind::Plain, |certificates| {
            ListenerKind::Secure(certificates.acceptor(&["h2", "http/1.1"]))
        });
        let attending =
            Arc::clone(self).accept_loop(listener, listener_kind, self.http.closing.clone());
        self.http.tasks.spawn_on(attending, self.threads.first());
        self.serving.cancel();
    }

    pub(crate) async fn accept_loop(
        self: Arc<Self>,
        listener: TcpListener,
        listener_kind: ListenerKind,
        closing: CancellationToken,
    ) -> io::Result<()> {
        let mut acceptor = Acceptor {
            gateway: &self,
            listener: tokio::net::TcpListener::from_std(listener)?,
            refusals: Limit::new(MAX_REFUSALS),
            full_since: None,
        };
        self.reserve.refill();
        let mut last_warning = None::<Instant>;
        let mut threads = self.threads.in_turn();
        while let Some(caller) = closing.run_until_cancelled(acceptor.next()).await {
            if caller.is_shed {
                self.shed.fetch_add(1, Ordering::Relaxed);
                if last_warning.is_none_or(|last| last.elapsed() > Duration::from_mins(1)) {
                    last_warning = Some(Instant::now());
                    let cause = if self.open.is_full() {
                        "--max-connections is reached"
                    } else {
                        "no file descriptor is left"
                    };
                    tracing::warn!("connections are being refused: {cause}");
                }
            }
            self.spawn_connection(caller, &listener_kind, threads.next().flatten());
        }
        // Whoever is in the kernel's queue believes that they are connected.
        let listener = acceptor.listener.into_std()?;
        for (stream, address) in
            std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize)
        {
            stream.set_nonblocking(true)?;
            let stream = TcpStream::from_std(stream)?;
            let counted = self.open.add();
            self.spawn_connection(
                Accepted { stream, address, is_shed: false, counted },
                &listener_kind,
                None,
            );
        }
        Ok(())
    }

    fn spawn_connection(
        self: &Arc<Self>,
        mut caller: Accepted,
        listener_kind: &ListenerKind,
        thread: Option<&Handle>,
    ) {
        let _there = thread.map(Handle::enter);
        if thread.is_some() {
            let Ok(moved) = caller.stream.into_std().and_then(TcpStream::from_std) else { return };
            caller.stream = moved;
        }
        let gateway = Arc::clone(self);
        match listener_kind.clone() {
            ListenerKind::Plain => {
                self.http.tasks.spawn(connection::hold(gateway, caller, None, None))
            }
            ListenerKind::Secure(tls) => {
                self.http.tasks.spawn(connection::hold(gateway, caller, Some(tls), None))
            }
            // Those that are shutting down may still need their neighbours, so it is not waited for.
            ListenerKind::Side(needs_key) => {
                tokio::spawn(connection::hold(gateway, caller, None, Some(needs_key)))
            }
            ListenerKind::Tcp(destination) => {
                self.tcp.tasks.spawn(tcp::proxy_tcp(gateway, caller, destination))
            }
        };
    }
}
