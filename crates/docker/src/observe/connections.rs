//! The TCP connections that have come to a workload's containers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures_util::future::try_join_all;
use wakeline_model::{Connections, InstanceId, Workload, WorkloadId};
use wakeline_platform::EngineError;

use super::usage::running_containers;
use crate::cache::Cache;
use crate::client::{Container, ContainerId, Error, ProcFiles, Socket, Status};
use crate::daemon::Daemon;

pub(crate) async fn count(
    daemon: &Daemon,
    workload: &WorkloadId,
) -> Result<BTreeMap<InstanceId, Connections>, EngineError> {
    let running = running_containers(&daemon.cache.lock(), workload);
    let tables = try_join_all(running.values().map(|container| read(daemon, container))).await?;
    let cache = daemon.cache.lock();
    let counts = running.into_iter().zip(tables).filter_map(|((id, container), files)| {
        let workload = &cache.workloads.get(workload)?.definition()?.workload;
        let container = cache.container(&container)?;
        // Rootless Podman forwards a published port from the container's own address.
        let is_forwarded_from_inside = daemon.client.is_podman() && container.direct_ip.is_none();
        let counter = Counter { cache: &cache, workload, container, is_forwarded_from_inside };
        Some((id, counter.count(&files)))
    });
    Ok(counts.collect())
}

async fn read(daemon: &Daemon, container: &ContainerId) -> Result<ProcFiles, EngineError> {
    let pid = daemon.cache.lock().container(container).map_or(0, |container| container.state.pid);
    if let Some(files) = ProcFiles::from_host(pid, container).await {
        return Ok(files);
    }
    match ProcFiles::by_exec(&daemon.client, container).await {
        Ok(Some(files)) => Ok(files),
        Ok(None) | Err(Error::Refused(..)) => Err(EngineError::permanent(
            "`cat` cannot be run in its container; give Wakeline's container `pid: host`",
        )),
        Err(error) => Err(error.into()),
    }
}

/// Counts the connections to one container.
struct Counter<'c> {
    cache: &'c Cache,
    workload: &'c Workload,
    container: &'c Container,
    is_forwarded_from_inside: bool,
}

impl Counter<'_> {
    fn count(&self, files: &ProcFiles) -> Connections {
        let is_alone = self.has_network_to_itself();
        let mut remotes = self.remotes(files, is_alone);
        let distinct: BTreeSet<_> = remotes.iter().copied().collect();
        let mut peer = None;
        for other in self.cache.containers().filter(|other| other.is_up()) {
            let addresses = other.addresses().map(|network| network.addr());
            for address in addresses.filter(|address| distinct.contains(address)) {
                if self.is_left_out(other) {
                    remotes.retain(|remote| *remote != address);
                } else if other.id != self.container.id && !self.cache.is_wakeline(other) {
                    peer = peer.max(Some(other.name()));
                }
            }
        }
        // A connection to itself, such as a health check's, counts on both sides. So does any that
        // it makes to others, which can hide a caller but never invents one.
        let opens = files.counter("PassiveOpens").zip(files.counter("ActiveOpens"));
        Connections {
            accepted: opens.filter(|_| is_alone).map_or(0, |(passive, active)| passive - active),
            open: remotes.len() as u64,
            peer: peer.map(Into::into),
        }
    }

    /// The tables are those of a whole network namespace, which others may be in too.
    fn has_network_to_itself(&self) -> bool {
        let Self { cache, container, .. } = self;
        !container.is_on_host_network()
            && container.network_owner().is_none()
            && !cache.containers().any(|other| other.is_up() && other.shares_network_of(container))
    }

    /// Returns the far end of each open connection that has come from outside.
    fn remotes(&self, files: &ProcFiles, is_alone: bool) -> Vec<IpAddr> {
        let mut ports = self.container.candidate_ports();
        ports.extend(self.workload.run.port.map(u16::from));
        let mut established = Vec::new();
        for socket in files.sockets() {
            match socket {
                Socket::Listening(local) if is_alone => _ = ports.insert(local.port()),
                Socket::Listening(_) => {}
                Socket::Established { local, remote } => established.push((local, remote.ip())),
            }
        }
        established.retain(|(local, remote)| {
            let is_own_address = *remote == local.ip() && !self.is_forwarded_from_inside;
            let is_from_itself = is_alone && (remote.is_loopback() || is_own_address);
            ports.contains(&local.port()) && !is_from_itself
        });
        established.into_iter().map(|(_, remote)| remote).collect()
    }

    /// Returns whether a container's connections are no use. A frozen one keeps them and uses none.
    /// One that this workload keeps awake would keep this one awake in turn.
    fn is_left_out(&self, other: &Container) -> bool {
        let is_kept_awake = |theirs: &Workload| {
            self.workload.needed().any(|id| id == theirs.id)
                || theirs.groups.iter().any(|group| self.workload.groups.contains(group))
        };
        other.state.status == Status::Paused
            || self.cache.workloads.iter().any(|(id, entry)| {
                let theirs = entry.definition().filter(|_| *id != self.workload.id);
                theirs.is_some_and(|theirs| is_kept_awake(&theirs.workload))
                    && entry.manages(id, other)
            })
    }
}
