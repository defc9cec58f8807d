//! The port on which followers reach the leader.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::forward::Routers;
use crate::leader::Leader;
use crate::protocol::{self, HANDSHAKE_TIMEOUT, Hello};

/// The bound on connections that have not shown yet that they are a peer's.
const MAX_HANDSHAKES: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) struct PeerListener {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) leader: Arc<Leader>,
    pub(crate) routers: Routers,
}

impl PeerListener {
    pub(crate) async fn accept_loop(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let this = Arc::clone(&self);
            tokio::spawn(async move {
                let handshake = timeout(HANDSHAKE_TIMEOUT, this.handshake(stream)).await;
                drop(permit);
                match handshake {
                    Ok(Ok((stream, Hello::Follow(follower)))) => {
                        this.leader.serve(follower, stream).await
                    }
                    Ok(Ok((stream, Hello::Forward(service)))) => {
                        this.routers.serve(service, stream).await
                    }
                    Ok(Err(_)) | Err(_) => {}
                }
            });
        }
    }

    async fn handshake(&self, stream: TcpStream) -> io::Result<(TlsStream<TcpStream>, Hello)> {
        stream.set_nodelay(true)?;
        let mut stream = self.acceptor.accept(stream).await?;
        let hello = protocol::receive(&mut stream).await?;
        let leads = self.leader.leads();
        protocol::send(&mut stream, &leads).await?;
        if leads {
            Ok((stream, hello))
        } else {
            Err(io::Error::other("this replica does not lead"))
        }
    }
}
