//! Stands between a trigger and its server, to misbehave or to add TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use wakeline_http_client::provider;

use crate::rig::{Certificates, RUNTIME};

#[derive(Clone)]
pub(crate) enum Conduct {
    Pass,
    Secure(Arc<ServerConfig>),
    /// Connections that are open hang too.
    Hang,
    Say(Vec<u8>),
    /// Passes so many of the server's bytes, then sets the next ones, and hangs up.
    Corrupt(u64),
    /// These bytes, and then others without end.
    Flood(&'static [u8]),
}

pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    conduct: watch::Sender<Conduct>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(crate) fn start(server: SocketAddr) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, conduct) =
            (listener.local_addr().unwrap(), watch::Sender::new(Conduct::Pass));
        let orders = conduct.subscribe();
        let task = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, server, orders.clone()));
            }
        });
        Self { address, conduct, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn secure(
        server: SocketAddr,
        certificates: &Certificates,
        wants_client: bool,
    ) -> Self {
        let read = |name| CertificateDer::from_pem_file(certificates.path(name)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(read("ca.crt")).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let verifier = if wants_client { verifier } else { verifier.allow_unauthenticated() };
        let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap());
        let relay = Self::start(server);
        relay.set(Conduct::Secure(
            config.with_single_cert(vec![read("server.crt")], key).unwrap().into(),
        ));
        relay
    }

    pub(crate) fn set(&self, conduct: Conduct) {
        self.conduct.send_replace(conduct);
    }
}

async fn serve(mut client: TcpStream, server: SocketAddr, mut orders: watch::Receiver<Conduct>) {
    loop {
        let conduct = orders.borrow_and_update().clone();
        tokio::select! {
            biased;
            _ = orders.changed() => {}
            _ = behave(&mut client, server, conduct) => return,
        }
        if !matches!(*orders.borrow(), Conduct::Hang) || orders.has_changed().is_err() {
            return;
        }
    }
}

async fn behave(client: &mut TcpStream, server: SocketAddr, conduct: Conduct) -> io::Result<()> {
    let (said, is_endless) = match &conduct {
        Conduct::Pass => {
            return copy_bidirectional(client, &mut TcpStream::connect(server).await?)
                .await
                .map(drop);
        }
        Conduct::Secure(config) => {
            let mut client = TlsAcceptor::from(Arc::clone(config)).accept(client).await?;
            return copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?)
                .await
                .map(drop);
        }
        Conduct::Corrupt(sound) => {
            let ((mut asked, mut told), (answers, mut questions)) =
                (client.split(), TcpStream::connect(server).await?.into_split());
            let mut corrupted = answers
                .take(*sound)
                .chain(&[0xfe, 0x7f, 0xff, 0xff, 0xff, 0x7f, 0, 0, 0, 0xff, 0xff, 0xff][..]);
            return tokio::select! {
                done = io::copy(&mut asked, &mut questions) => done.map(drop),
                done = io::copy(&mut corrupted, &mut told) => done.map(drop),
                // The whole answer was shorter.
                () = tokio::time::sleep(std::time::Duration::from_secs(1)) => Ok(()),
            };
        }
        Conduct::Hang => return std::future::pending().await,
        Conduct::Say(bytes) => (&bytes[..], false),
        Conduct::Flood(start) => (*start, true),
    };
    // An HTTP client takes no answer before it has asked, and a MySQL client waits to be greeted.
    if said.starts_with(b"HTTP") {
        client.read_u8().await?;
    }
    client.write_all(said).await?;
    if is_endless {
        io::copy(&mut io::repeat(b'7'), client).await?;
    }
    client.shutdown().await?;
    io::copy(client, &mut io::sink()).await.map(drop)
}
