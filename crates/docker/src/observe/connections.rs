//! The TCP connections that have come to a workload's containers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures_util::future::try_join_all;
use wakeline_model::{Connections, InstanceId, WorkloadId};
use wakeline_platform::EngineError;

use super::usage::running_containers;
use crate::cache::Cache;
use crate::client::{Container, ContainerId, ProcFiles, Socket, Status};
use crate::daemon::Daemon;

pub(crate) async fn count(
    daemon: &Daemon,
    workload: &WorkloadId,
) -> Result<BTreeMap<InstanceId, Connections>, EngineError> {
    let running = running_containers(&daemon.cache.lock(), workload);
    let tables = try_join_all(running.values().map(|container| read(daemon, container))).await?;
    let cache = daemon.cache.lock();
    let definition = cache.workloads.get(workload).and_then(|entry| entry.definition());
    let port = definition.and_then(|definition| definition.workload.run.port).map(u16::from);
    let counts = running.into_iter().zip(tables).filter_map(|((id, container), files)| {
        Some((
            id,
            connections(
                &cache,
                cache.container(&container)?,
                port,
                &files,
                daemon.client.is_podman(),
            ),
        ))
    });
    Ok(counts.collect())
}

async fn read(daemon: &Daemon, container: &ContainerId) -> Result<ProcFiles, EngineError> {
    let pid = daemon.cache.lock().container(container).map_or(0, |container| container.state.pid);
    if let Some(files) = ProcFiles::from_host(pid, container).await {
        return Ok(files);
    }
    let files = ProcFiles::by_exec(&daemon.client, container).await.unwrap_or_default();
    files.ok_or_else(|| {
        EngineError::permanent(
            "`cat` cannot be run in its container; give Wakeline's container `pid: host`",
        )
    })
}

fn connections(
    cache: &Cache,
    container: &Container,
    port: Option<u16>,
    files: &ProcFiles,
    is_podman: bool,
) -> Connections {
    // The tables are those of a whole network namespace, which others may be in too.
    let is_alone = !container.is_on_host_network()
        && container.network_owner().is_none()
        && !cache.containers().any(|other| other.is_up() && other.shares_network_of(container));
    // Rootless Podman forwards a published port from the container's own address.
    let is_forwarded_from_inside = is_podman && container.direct_ip.is_none();
    let mut ports = container.candidate_ports();
    ports.extend(port);
    let mut established = Vec::new();
    for socket in files.sockets() {
        match socket {
            Socket::Listening(local) if is_alone => _ = ports.insert(local.port()),
            Socket::Listening(_) => {}
            Socket::Established { local, remote } => established.push((local, remote.ip())),
        }
    }
    established.retain(|(local, remote)| {
        let is_own_address = *remote == local.ip() && !is_forwarded_from_inside;
        let is_from_itself = is_alone && (remote.is_loopback() || is_own_address);
        ports.contains(&local.port()) && !is_from_itself
    });

    let remotes: BTreeSet<IpAddr> = established.iter().map(|(_, remote)| *remote).collect();
    let mut peer = None;
    for other in cache
        .containers()
        .filter(|other| other.is_up() && other.id != container.id && !cache.is_wakeline(other))
    {
        for address in other
            .addresses()
            .map(|network| network.addr())
            .filter(|address| remotes.contains(address))
        {
            if other.state.status == Status::Paused {
                // A frozen container keeps its connections, and uses none.
                established.retain(|(_, remote)| *remote != address);
            } else {
                peer = peer.max(Some(other.name()));
            }
        }
    }
    // A connection to itself, such as a health check's, counts on both sides. So does any that it
    // makes to others, which can hide a caller but never invents one.
    let accepted = files.counter("PassiveOpens").zip(files.counter("ActiveOpens"));
    Connections {
        accepted: accepted.filter(|_| is_alone).map_or(0, |(passive, active)| passive - active),
        open: established.len() as u64,
        peer: peer.map(Into::into),
    }
}
