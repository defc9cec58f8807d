//! One client connection, as its requests see it.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;
use tokio_util::sync::CancellationToken;

use crate::Gateway;
use crate::access::AccessLogGuard;
use crate::needs_ports::NeedsListener;
use crate::socket::Socket;

pub(crate) struct Downstream {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) socket: Socket,
    pub(crate) address: IpAddr,
    /// The address, ready for `X-Forwarded-For`.
    pub(crate) forwarded_for: HeaderValue,
    pub(crate) is_secure: bool,
    pub(crate) is_trusted_proxy: bool,
    /// There is no room for it.
    pub(crate) is_shed: bool,
    /// The key of the workload whose port for `needs` it came in by.
    pub(crate) needs_key: Option<Arc<str>>,
    /// A child of the gateway's token, so that waiting for it takes no shared lock.
    pub(crate) closing: CancellationToken,
}

/// One request of a client's.
pub(crate) struct RequestContext<'c> {
    pub(crate) client: &'c Downstream,
    pub(crate) is_http2: bool,
    /// By the client's address, or by the key that the request has.
    pub(crate) is_from_trusted_proxy: bool,
    pub(crate) log_guard: AccessLogGuard,
}

impl RequestContext<'_> {
    /// The socket, if hyper would not notice that the client has left a request whose body is unread.
    pub(crate) fn unwatched(&self) -> Option<&Socket> {
        Some(&self.client.socket).filter(|_| !self.is_http2)
    }
}

impl Downstream {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        socket: Socket,
        address: IpAddr,
        needs_key: Option<NeedsListener>,
        is_shed: bool,
    ) -> Arc<Self> {
        let address = address.to_canonical();
        Arc::new(Self {
            is_secure: socket.is_secure(),
            socket,
            address,
            forwarded_for: HeaderValue::try_from(address.to_string())
                .expect("an address is plain ASCII"),
            is_trusted_proxy: gateway
                .settings
                .trusted_proxies
                .iter()
                .any(|net| net.contains(&address)),
            is_shed,
            closing: needs_key
                .as_ref()
                .map_or(&gateway.http.closing, |needs_key| &needs_key.closing)
                .child_token(),
            needs_key: needs_key.map(|needs_key| needs_key.key),
            gateway,
        })
    }

    /// Whether it is to be closed after the present answer.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.is_shed || self.gateway.open.is_crowded() || self.is_closing()
    }

    pub(crate) fn is_closing(&self) -> bool {
        // Asking a token takes a lock, which the usual request is spared.
        if self.needs_key.is_some() {
            self.closing.is_cancelled()
        } else {
            self.gateway.is_closing()
        }
    }
}
