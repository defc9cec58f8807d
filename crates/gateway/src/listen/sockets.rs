//! Listening sockets: how they are made, inherited, and kept track of for a successor.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::accept::BACKLOG;

/// Keep-alive probes find clients that have vanished, whose open connections would count as use.
const TCP_KEEPALIVE: Duration = Duration::from_mins(1);

/// Binds a listening socket. Connections wait in the kernel's queue until the gateway serves it.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // Whether `[::]` takes IPv4 too would otherwise depend on the system's settings.
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    configure(socket.into())
}

/// Gives a socket the options that its connections inherit, and has it listen.
pub fn configure(listener: TcpListener) -> io::Result<TcpListener> {
    let socket = SockRef::from(&listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(crate::limits::STALL_TIMEOUT))?;
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)?;
    Ok(listener)
}

/// The sockets of TCP routes and of `needs`.
pub(super) struct WorkloadSockets {
    /// Those that systemd or an earlier Wakeline has opened, until a workload takes them.
    inherited: Mutex<HashMap<SocketAddr, TcpListener>>,
    open: Mutex<Vec<Weak<TcpListener>>>,
}

impl WorkloadSockets {
    pub(super) fn new(inherited: Vec<TcpListener>) -> Self {
        let by_address =
            inherited.into_iter().filter_map(|socket| Some((socket.local_addr().ok()?, socket)));
        Self { inherited: Mutex::new(by_address.collect()), open: Mutex::default() }
    }

    pub(super) fn open(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.inherited.lock().remove(&address).map_or_else(|| bind(address), Ok)
    }

    pub(super) fn is_inherited(&self, address: SocketAddr) -> bool {
        self.inherited.lock().contains_key(&address)
    }

    /// Closes the inherited sockets that nothing has taken, and returns their addresses.
    pub(super) fn close_unused(&self) -> Vec<SocketAddr> {
        self.inherited.lock().drain().map(|(address, _)| address).collect()
    }

    /// Lists a socket as open for as long as the result is kept.
    pub(super) fn register(&self, socket: &TcpListener) -> io::Result<Arc<TcpListener>> {
        let copy = Arc::new(socket.try_clone()?);
        let mut open = self.open.lock();
        if open.len() == open.capacity() {
            open.retain(|socket| socket.strong_count() > 0);
        }
        open.push(Arc::downgrade(&copy));
        Ok(copy)
    }

    pub(super) fn all_open(&self) -> Vec<Arc<TcpListener>> {
        self.open.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
