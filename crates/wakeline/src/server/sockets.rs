//! The listening sockets, and the limit on open files.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cli::Network;

/// They are bound first, so that a port in use is found before anything starts. Requests wait in
/// their queues until the workloads are known.
pub(super) struct Sockets {
    pub(super) http: Socket,
    pub(super) https: Option<Socket>,
    pub(super) admin: Socket,
}

pub(super) struct Socket {
    pub(super) listener: TcpListener,
    /// The address with the port that was really given, where 0 was asked for.
    pub(super) address: SocketAddr,
}

impl Sockets {
    pub(super) fn bind(network: &Network) -> anyhow::Result<Self> {
        let http = Socket::bind(network.listen, "--listen")?;
        let admin = Socket::bind(network.admin, "--admin")?;
        let https =
            network.listen_tls.map(|address| Socket::bind(address, "--listen-tls")).transpose()?;
        anyhow::ensure!(
            network.certificates.is_empty() || https.is_some() || network.admin_tls,
            "--certificate has no effect without --listen-tls or --admin-tls"
        );
        Ok(Self { http, https, admin })
    }
}

impl Socket {
    fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let listener = wakeline_gateway::bind(address)
            .with_context(|| format!("cannot listen on {address} ({flag})"))?;
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

pub(super) struct OpenFileLimit {
    /// The soft limit before it was raised, which is what instances get.
    pub(super) inherited: Option<u64>,
    /// How many client connections the raised limit has room for.
    pub(super) max_connections: usize,
}

impl OpenFileLimit {
    pub(super) fn raise() -> Self {
        let before = getrlimit(Resource::Nofile);
        // macOS refuses "unlimited". Whatever limit results is the one to live within.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: before.maximum.or(Some(1 << 16)), ..before },
        );
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(1 << 20);
        let for_instances = (limit / 4).min(2048);
        // Each client connection may have a second one, to an instance.
        Self { inherited: before.current, max_connections: ((limit - for_instances) / 2) as usize }
    }
}
