//! The port on which the leader is reached, and the way to it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::{client, server};
use wakeline_model::PeerId;

use crate::{Replicas, Service, protocol};

const HANDSHAKE: Duration = Duration::from_secs(3);
/// Of connections that have not shown yet that they are a replica's.
const MAX_UNPROVEN: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a caller says first. The answer is whether this replica leads.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hello {
    Follow(PeerId),
    Relay(Service),
}

impl Replicas {
    pub(crate) async fn accept_loop(self: Arc<Self>, listener: TcpListener) {
        let unproven = Arc::new(Semaphore::new(MAX_UNPROVEN));
        while let Ok(turn) = Arc::clone(&unproven).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let replicas = Arc::clone(&self);
            tokio::spawn(async move {
                let Ok(Ok(Some((link, hello)))) = timeout(HANDSHAKE, replicas.greet(stream)).await
                else {
                    return;
                };
                drop(turn);
                match hello {
                    Hello::Follow(follower) => replicas.lead(follower, link).await,
                    Hello::Relay(service) => replicas.serve(service, link).await,
                }
            });
        }
    }

    async fn greet(
        &self,
        stream: TcpStream,
    ) -> io::Result<Option<(server::TlsStream<TcpStream>, Hello)>> {
        stream.set_nodelay(true)?;
        let mut link = self.tls.acceptor.accept(stream).await?;
        let hello = protocol::receive(&mut link).await?;
        let leads = self.controller.leads();
        protocol::send(&mut link, &leads).await?;
        Ok(leads.then_some((link, hello)))
    }

    pub(crate) fn leader(&self) -> Option<SocketAddr> {
        let holder = self.election.holder.borrow();
        holder
            .as_ref()
            .filter(|holder| holder.id != self.election.me.id)
            .map(|holder| holder.address)
    }

    pub(crate) async fn call(
        &self,
        leader: SocketAddr,
        hello: &Hello,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let attempt = async {
            let socket = if leader.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // So that a firewall sees the address that it was told of. Behind NAT this fails, and need not work.
            let _ = socket.bind((self.election.me.address.ip(), 0).into());
            socket.set_nodelay(true)?;
            let mut link = self
                .tls
                .connector
                .connect(leader.ip().into(), socket.connect(leader).await?)
                .await?;
            protocol::send(&mut link, hello).await?;
            if protocol::receive(&mut link).await? {
                Ok(link)
            } else {
                Err(io::Error::other("it does not lead"))
            }
        };
        timeout(HANDSHAKE, attempt).await.map_err(|_| io::Error::other("it does not answer"))?
    }
}
