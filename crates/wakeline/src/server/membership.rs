//! This Wakeline's place among the replicas of a cluster.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ring::digest::{SHA256, digest};
use secrecy::ExposeSecret;
use tokio::net::TcpListener;
use wakeline_controller::Controller;
use wakeline_ha::Election;
use wakeline_model::PeerId;
use wakeline_openfaas::FunctionIndex;
use wakeline_platform::{Candidate, ClusterKeys, Coordinator, LeaderLease};

use crate::cli::Up;
use crate::data_dir::{hex, random_text};

pub(super) struct Membership {
    pub(super) election: Arc<Election>,
    pub(super) keys: ClusterKeys,
    pub(super) listener: TcpListener,
}

/// Where a cluster's other machines reach this one.
pub(super) fn advertised(up: &Up) -> IpAddr {
    let listen = up.network.listen.ip();
    up.advertise.unwrap_or_else(|| if listen.is_unspecified() { outward_address() } else { listen })
}

impl Membership {
    /// `None` if it has to run alone.
    pub(super) async fn join(
        coordinator: Arc<dyn Coordinator>,
        up: &Up,
        id: PeerId,
        leader_lease: &Arc<LeaderLease>,
    ) -> anyhow::Result<Option<Self>> {
        let fresh = ClusterKeys { token: random_text()?.into(), link: random_text()?.into() };
        let Some(keys) = coordinator.keys(fresh).await.context("cannot get the replicas' keys")?
        else {
            tracing::warn!(
                "the token may not write variables under wakeline/, so this must be the only replica"
            );
            return Ok(None);
        };
        let listen = up.network.listen.ip();
        let port = up.peer_port.unwrap_or(0);
        let reached_at = advertised(up);
        // Behind NAT, the address that is advertised is not this machine's.
        let listener = match TcpListener::bind((reached_at, port)).await {
            Err(error) if error.kind() == std::io::ErrorKind::AddrNotAvailable => {
                TcpListener::bind((listen, port)).await
            }
            bound => bound,
        };
        let listener = listener.with_context(|| {
            format!("cannot listen for other replicas on port {port} (--peer-port)")
        })?;
        let me =
            Candidate { id, address: SocketAddr::new(reached_at, listener.local_addr()?.port()) };
        let election = Election::join(coordinator, me, Arc::clone(leader_lease))
            .await
            .context("cannot join the replicas")?;
        Ok(Some(Self { election, keys, listener }))
    }

    /// The end of the workloads' keys, which a proxy may bring to any replica. It gives the link's key away to nobody.
    pub(super) fn route_secret(&self) -> String {
        let derived =
            digest(&SHA256, format!("routes {}", self.keys.link.expose_secret()).as_bytes());
        hex(&derived.as_ref()[..20])
    }
}

/// The one that the default route has. Connecting a UDP socket sends nothing.
fn outward_address() -> IpAddr {
    let of_route = || {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(("192.0.2.1", 9))?;
        socket.local_addr()
    };
    of_route().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip())
}

/// As soon as there are both other replicas and functions.
pub(super) async fn warn_of_own_disk(
    controller: Arc<Controller>,
    functions: Arc<FunctionIndex>,
    always_on: bool,
) {
    while controller.peers.size() == 1 || !(always_on || functions.has_been_used()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tracing::warn!(
        "there are several replicas and no --nats: the async calls that this one has accepted, and their callbacks, \
         are only in its data folder until it stops, and are lost if its machine is"
    );
}
