//! Ports on which every request is for one workload, for the instances that need it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};
use wakeline_model::WorkloadId;

use crate::listener::ListenerKind;
use crate::{Gateway, bind};

/// Above the instances' ports, and below those that Linux hands out.
const PORTS: Range<u16> = 30_000..32_700;

/// It listens until it is dropped. Its connections then close once they have been answered.
pub struct NeedsPort {
    pub target: WorkloadId,
    pub number: u16,
    _listening: DropGuard,
}

impl Gateway {
    /// Every port that `target` could be given, best first. The order is the same on each replica, and
    /// differs between two Wakelines on one machine.
    pub fn needs_ports(&self, target: &WorkloadId, host: IpAddr) -> impl Iterator<Item = u16> {
        let own = if host.is_loopback() { &*self.settings.secret } else { "" };
        let first = wakeline_platform::digest(format!("{target} {own}")) as usize % PORTS.len();
        PORTS.cycle().skip(first).take(PORTS.len())
    }

    pub fn open_needs_port(
        self: &Arc<Self>,
        target: &WorkloadId,
        address: SocketAddr,
    ) -> io::Result<NeedsPort> {
        let closing = CancellationToken::new();
        let listener_kind = ListenerKind::Side(NeedsListener {
            key: self.key(target).into(),
            closing: closing.clone(),
        });
        let listener = bind(address)?;
        let gateway = Arc::clone(self);
        let until = closing.clone();
        self.threads.first().spawn(async move {
            // Until every workload has been defined, requests wait in the kernel's queue.
            until.run_until_cancelled(gateway.serving.cancelled()).await;
            gateway.accept_loop(listener, listener_kind, until).await
        });
        Ok(NeedsPort {
            target: target.clone(),
            number: address.port(),
            _listening: closing.drop_guard(),
        })
    }
}

/// What a connection to such a port knows of it.
#[derive(Clone)]
pub(crate) struct NeedsListener {
    pub(crate) key: Arc<str>,
    pub(crate) closing: CancellationToken,
}
