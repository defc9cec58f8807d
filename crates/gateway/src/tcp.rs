//! TCP routes. A connection counts as one request, from its arrival until both ends have closed.

use std::collections::hash_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::access::AccessLogGuard;
use crate::dial::Stream;
use crate::limits::is_exhaustion;
use crate::listener::{Accepted, ListenerKind};
use crate::service::{Admission, Arrival, Permit};
use crate::{Gateway, Rejection, Service, bind, tunnel};

const BIND_AGAIN: Duration = Duration::from_millis(250);

pub(crate) struct Destination {
    /// It changes when the address passes to another workload.
    service: Mutex<Arc<Service>>,
    /// Ends its connections too.
    closing: CancellationToken,
}

/// It listens until it is dropped.
pub(crate) struct Port {
    destination: Arc<Destination>,
    _listening: DropGuard,
}

impl Gateway {
    /// Whether a route could have this address. A port that is Wakeline's already may be about to be given up.
    pub fn can_listen(&self, address: SocketAddr) -> io::Result<()> {
        let is_ours = self.ports.lock().keys().any(|open| open.port() == address.port());
        if is_ours || !self.settings.opens_ports { Ok(()) } else { bind(address).map(drop) }
    }

    pub(crate) fn open_port(self: &Arc<Self>, address: SocketAddr, service: &Arc<Service>) {
        let mut ports = self.ports.lock();
        if let Some(port) = ports.get(&address) {
            *port.destination.service.lock() = Arc::clone(service);
        } else if self.settings.opens_ports {
            let destination = Arc::new(Destination {
                service: Arc::clone(service).into(),
                closing: self.tcp.closing.child_token(),
            });
            let closing = destination.closing.child_token();
            let gateway = Arc::clone(self);
            let listener_kind = ListenerKind::Tcp(Arc::clone(&destination));
            ports.insert(address, Port { destination, _listening: closing.clone().drop_guard() });
            let mut bound = bind(address).inspect_err(|error| {
                tracing::warn!("{} cannot listen on {address} yet: {error}", service.id)
            });
            let listen = async move {
                while bound.is_err()
                    && closing.run_until_cancelled(tokio::time::sleep(BIND_AGAIN)).await.is_some()
                {
                    bound = bind(address);
                }
                gateway.accept_loop(bound?, listener_kind, closing).await
            };
            self.tcp.tasks.spawn_on(listen, self.threads.first());
        }
    }

    /// For a shutdown, once nothing needs what is behind it.
    pub fn end_port(&self, address: SocketAddr) {
        self.ports.lock().get(&address).inspect(|port| port.destination.closing.cancel());
    }

    pub(crate) fn end_former_ports(&self) {
        self.former_ports
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|port| port.closing.cancel());
    }

    /// Its connections go on.
    pub(crate) fn close_port(&self, address: SocketAddr, service: &Arc<Service>) {
        if let Entry::Occupied(port) = self.ports.lock().entry(address)
            && Arc::ptr_eq(&port.get().destination.service.lock().clone(), service)
        {
            let mut former = self.former_ports.lock();
            former.retain(|port| port.strong_count() > 0);
            former.push(Arc::downgrade(&port.remove().destination));
        }
    }
}

pub(crate) async fn proxy_tcp(
    gateway: Arc<Gateway>,
    caller: Accepted,
    destination: Arc<Destination>,
) {
    let Accepted { mut stream, address, is_shed, counted: _counted } = caller;
    let service = Arc::clone(&destination.service.lock());
    let log_guard = AccessLogGuard::begin(&gateway, address.ip().to_canonical());
    log_guard.note(|fields| fields.workload = Some(service.id.clone()));
    // A client may take nothing for as long as it likes.
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&stream).set_tcp_user_timeout(None);
    let reached = if is_shed {
        Err(Rejection::Overloaded)
    } else {
        reach(&service, &stream, &log_guard).await
    };
    match reached {
        Ok((mut far, permit)) => {
            log_guard.note(|fields| {
                (fields.instance, fields.status) = (Some(permit.upstream.id), Some(200))
            });
            let outcome =
                tunnel::run(&mut stream, &mut far, permit, &destination.closing.child_token())
                    .await;
            log_guard.note(|fields| fields.bytes = outcome.bytes);
            if !outcome.is_clean {
                reset(&stream);
                reset(match &far {
                    Either::Left(plain) => plain,
                    Either::Right(secure) => secure.get_ref().0,
                });
            }
        }
        Err(why) => {
            service.count(why);
            log_guard.note(|fields| {
                (fields.rejection, fields.status) = (Some(why), Some(why.status().as_u16()))
            });
            reset(&stream);
        }
    }
}

/// So that a transfer which is cut short is not taken for a whole one.
fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

async fn reach(
    service: &Arc<Service>,
    near: &TcpStream,
    log_guard: &AccessLogGuard,
) -> Result<(Stream, Permit), Rejection> {
    let Arrival::Counted(ticket, mut admission) = service.arrive(None)? else {
        return Err(Rejection::BadRequest);
    };
    loop {
        let mut permit = match admission {
            Admission::Now(permit) => permit,
            // A client that has closed its side may still be waiting for its answer.
            Admission::Held(waiting) => {
                let _holding = log_guard.holding();
                tokio::select! {
                    permit = waiting.permit() => permit?,
                    _ = near.ready(Interest::ERROR) => return Err(Rejection::BadRequest),
                }
            }
        };
        let began = Instant::now();
        match permit.upstream.stream(permit.handshake_timeout).await {
            Ok(far) => {
                permit.connected(Some(began.elapsed()));
                return Ok((far, permit));
            }
            Err(error) if is_exhaustion(&error) => return Err(Rejection::Overloaded),
            Err(error) => permit.not_connected(&error),
        }
        admission = service.requeue(ticket)?;
    }
}
