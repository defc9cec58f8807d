//! Connects to the leader.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::election::Election;
use crate::protocol::{self, HANDSHAKE_TIMEOUT, Hello};

pub(crate) struct LeaderClient {
    election: Arc<Election>,
    connector: TlsConnector,
    /// Whether this peer is following a leader.
    pub(crate) is_connected: watch::Sender<bool>,
}

impl LeaderClient {
    pub(crate) fn new(election: Arc<Election>, connector: TlsConnector) -> Self {
        Self { election, connector, is_connected: watch::Sender::new(false) }
    }

    /// Returns the address of the lock's holder, unless that is this peer.
    pub(crate) fn leader(&self) -> Option<SocketAddr> {
        let holder = self.election.holder.borrow();
        holder
            .as_ref()
            .filter(|holder| holder.id != self.election.me.id)
            .map(|holder| holder.address)
    }

    pub(crate) async fn connect(
        &self,
        leader: SocketAddr,
        hello: &Hello,
    ) -> io::Result<TlsStream<TcpStream>> {
        let handshake = async {
            let socket = if leader.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // A firewall should see the address that it was told of. Behind NAT this fails, and need not work.
            let _ = socket.bind((self.election.me.address.ip(), 0).into());
            socket.set_nodelay(true)?;
            let mut stream =
                self.connector.connect(leader.ip().into(), socket.connect(leader).await?).await?;
            protocol::send(&mut stream, hello).await?;
            let leads: bool = protocol::receive(&mut stream).await?;
            if leads { Ok(stream) } else { Err(io::Error::other("it does not lead")) }
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .map_err(|_| io::Error::other("it does not answer"))?
    }
}
