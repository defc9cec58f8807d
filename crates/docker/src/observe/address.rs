//! The port of a container, and the address at which it is reached.

use std::net::{Ipv4Addr, SocketAddr};

use wakeline_model::{Workload, WorkloadId};
use wakeline_platform::environment::DEFAULT_PORT;

use crate::cache::Cache;
use crate::client::Container;

#[derive(Clone, Copy)]
pub(crate) enum Address {
    Direct(SocketAddr),
    /// A published port. Docker's proxy accepts connections there even while the app does not.
    Forwarded(SocketAddr),
}

impl Address {
    pub(super) fn socket_addr(self) -> SocketAddr {
        let (Self::Direct(address) | Self::Forwarded(address)) = self;
        address
    }
}

/// Returns whether Wakeline connects to the workload's instances.
pub(crate) fn needs_port(workload: &Workload) -> bool {
    workload.route.is_some() || workload.run.ready.is_some() || workload.run.busy.is_some()
}

/// Returns the port on which the workload listens in a container, unless that is ambiguous.
pub(crate) fn container_port(container: &Container, workload: &Workload) -> Option<u16> {
    if let Some(tag) = &container.tag {
        return Some(tag.port);
    }
    if let Some(port) = workload.run.port {
        return Some(port.get());
    }
    let mut candidates = container.candidate_ports();
    if candidates.len() == 1 { candidates.pop_first() } else { None }
}

/// Returns the container whose network `container` shares, or else `container` itself.
pub(crate) fn network_owner<'c>(cache: &'c Cache, container: &'c Container) -> &'c Container {
    if container.network_owner().is_none() {
        return container;
    }
    cache.containers().find(|other| container.shares_network_of(other)).unwrap_or(container)
}

/// Returns the address at which this process reaches a container's port.
pub(crate) fn resolve(cache: &Cache, container: &Container, port: u16) -> Option<Address> {
    let container = network_owner(cache, container);
    if let Some(ip) = container.direct_ip
        && !cache.published_only
    {
        return Some(Address::Direct((ip, port).into()));
    }
    // From inside a container, the host's loopback is out of reach.
    if cache.wakeline_container().is_some() {
        return None;
    }
    if container.is_on_host_network() {
        return Some(Address::Direct((Ipv4Addr::LOCALHOST, port).into()));
    }
    container.published_address(port).map(Address::Forwarded)
}

/// Returns the host name that all instances of a workload have on Wakeline's network.
pub(crate) fn network_alias(id: &WorkloadId, owner: &str) -> String {
    format!("{}.{}.wakeline-{owner}", id.name, id.namespace)
}

/// Returns the URL at which other containers reach a workload.
pub(crate) fn direct_url(cache: &Cache, owner: &str, workload: &Workload) -> Option<String> {
    let containers = || cache.containers_of(&workload.id);
    let (host, port) = if workload.run.adopt.is_some() {
        let container = containers().next()?;
        (container.name().to_owned(), container_port(container, workload))
    } else {
        (network_alias(&workload.id, owner), workload.run.port.map(u16::from))
    };
    let port_in_use = || {
        let mut running = containers().filter(|container| container.is_up());
        running.find_map(|container| container_port(container, workload))
    };
    let port = port.or_else(port_in_use).unwrap_or(DEFAULT_PORT);
    let is_tcp = workload.route.as_ref().is_some_and(|route| route.tcp().is_some());
    let scheme = if is_tcp { "tcp" } else { "http" };
    Some(format!("{scheme}://{host}:{port}"))
}
