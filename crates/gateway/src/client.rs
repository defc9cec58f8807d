//! One client connection, as its requests see it.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;
use tokio_util::sync::CancellationToken;

use crate::Gateway;
use crate::access::Trail;
use crate::doors::Door;
use crate::socket::Socket;

pub(crate) struct Client {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) socket: Socket,
    pub(crate) address: IpAddr,
    /// The address, ready for `X-Forwarded-For`.
    pub(crate) forwarded_for: HeaderValue,
    pub(crate) is_secure: bool,
    pub(crate) is_trusted_proxy: bool,
    /// There is no room for it.
    pub(crate) is_surplus: bool,
    /// The key of the workload whose port for `needs` it came in by.
    pub(crate) door: Option<Arc<str>>,
    /// A child of the gateway's token, so that waiting for it takes no shared lock.
    pub(crate) closing: CancellationToken,
}

/// One request of a client's.
pub(crate) struct Visit<'c> {
    pub(crate) client: &'c Client,
    pub(crate) is_http2: bool,
    /// By the client's address, or by the key that the request has.
    pub(crate) is_from_trusted_proxy: bool,
    pub(crate) trail: Trail,
}

impl Visit<'_> {
    /// The socket, if hyper would not notice that the client has left a request whose body is unread.
    pub(crate) fn unwatched(&self) -> Option<&Socket> {
        Some(&self.client.socket).filter(|_| !self.is_http2)
    }
}

impl Client {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        socket: Socket,
        address: IpAddr,
        door: Option<Door>,
        is_surplus: bool,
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
            is_surplus,
            closing: door
                .as_ref()
                .map_or(&gateway.http.closing, |door| &door.closing)
                .child_token(),
            door: door.map(|door| door.key),
            gateway,
        })
    }

    /// Whether it is to be closed after the present answer.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.is_surplus || self.gateway.open.is_crowded() || self.is_closing()
    }

    pub(crate) fn is_closing(&self) -> bool {
        // Asking a token takes a lock, which the usual request is spared.
        if self.door.is_some() { self.closing.is_cancelled() } else { self.gateway.is_closing() }
    }
}
