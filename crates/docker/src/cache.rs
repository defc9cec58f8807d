//! All that is known of the daemon's containers, and what follows from it for each workload.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use wakeline_model::{Instance, InstanceId, Observed, Phase, Workload, WorkloadId};

use crate::container::{Container, ContainerId, Status};
use crate::workload_entry::{InstanceRecord, Stage, WorkloadEntry};

/// Numbers requests in the order in which they were asked, so that a slow answer cannot undo a newer one.
pub(crate) type Seq = u64;

#[derive(Default)]
pub(crate) struct Cache {
    /// `None` for one that is gone, until the next listing.
    known: HashMap<ContainerId, (Seq, Option<Container>)>,
    last_ticket: Seq,
    pub(crate) groups: HashMap<WorkloadId, WorkloadEntry>,
    pub(crate) link: Connectivity,
    /// When someone else last signalled each of these.
    pub(crate) signalled: HashMap<ContainerId, Instant>,
    /// Where this process has `/etc/hostname` from. In a container, that path has the container's id.
    pub(crate) own_mount: Option<String>,
    pub(crate) published_only: bool,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum Connectivity {
    #[default]
    Untried,
    Up,
    Down(Arc<str>),
}

impl Cache {
    pub(crate) fn ticket(&mut self) -> Seq {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.known.values().filter_map(|(_, container)| container.as_ref())
    }

    pub(crate) fn container(&self, id: &str) -> Option<&Container> {
        self.known.get(id)?.1.as_ref()
    }

    /// The container that this process is in, if that has a network of its own.
    pub(crate) fn own_container(&self) -> Option<&Container> {
        self.own_mount.as_ref()?;
        self.containers()
            .find(|container| self.is_own(container))
            .filter(|container| !container.is_on_host_network())
    }

    pub(crate) fn is_own(&self, container: &Container) -> bool {
        self.own_mount.as_ref().is_some_and(|mount| mount.contains(&*container.id))
    }

    pub(crate) fn members(&self, id: &WorkloadId) -> impl Iterator<Item = &Container> {
        let group = self.groups.get(id);
        self.containers().filter(move |container| {
            group.is_some_and(|group| group.has(id, container)) && !self.is_own(container)
        })
    }

    pub(crate) fn life(
        &mut self,
        workload: &WorkloadId,
        id: InstanceId,
    ) -> Option<&mut InstanceRecord> {
        self.groups.get_mut(workload)?.lives.get_mut(&id)
    }

    pub(crate) fn upsert(&mut self, id: &ContainerId, ticket: Seq, container: Option<Container>) {
        let (last, known) = self.known.entry(id.clone()).or_default();
        if *last > ticket {
            return;
        }
        *last = ticket;
        let before = std::mem::replace(known, container);
        if let Some(tag) = known.as_ref().and_then(|known| known.tag.as_ref()) {
            self.groups.entry(tag.workload.clone()).or_default();
        }
        let concerns = |workload, group: &WorkloadEntry| {
            before.iter().chain(&*known).any(|container| group.has(workload, container))
        };
        let concerned: Vec<_> = self
            .groups
            .iter()
            .filter(|(id, group)| concerns(id, group))
            .map(|(id, _)| id.clone())
            .collect();
        concerned.iter().for_each(|workload| self.reconcile(workload));
    }

    /// Drops the notes on containers that were gone before `ticket` was taken.
    pub(crate) fn forget_gone(&mut self, ticket: Seq) {
        self.known.retain(|_, (last, container)| container.is_some() || *last > ticket);
        self.signalled.retain(|id, _| self.known.contains_key(id));
    }

    pub(crate) fn reconcile(&mut self, id: &WorkloadId) {
        let ids: Vec<_> = self.members(id).map(|container| container.id.clone()).collect();
        let members: Vec<_> = ids.iter().filter_map(|id| self.known.get(id)?.1.as_ref()).collect();
        if let Some(group) = self.groups.get_mut(id) {
            group.reconcile(&members);
        }
    }

    /// Says whether that is news.
    pub(crate) fn set_link(&mut self, link: Connectivity) -> bool {
        let is_news = self.link != link;
        self.link = link;
        self.groups.values().filter(|_| is_news).for_each(WorkloadEntry::notify);
        is_news
    }

    pub(crate) fn observe(&self, id: &WorkloadId) -> Option<Observed> {
        (self.link == Connectivity::Up).then_some(())?;
        let Some(group) = self.groups.get(id) else { return Some(Observed::default()) };
        let instances = group.lives.iter().map(|(id, life)| self.instance(group, *id, life));
        Some(Observed {
            instances: instances.collect(),
            is_adopted: group.target_ref().is_some(),
            ..Observed::default()
        })
    }

    fn instance(&self, group: &WorkloadEntry, id: InstanceId, life: &InstanceRecord) -> Instance {
        let container = life
            .container
            .as_ref()
            .filter(|_| matches!(life.stage, Stage::Up))
            .and_then(|id| self.container(id));
        let way = container.zip(group.definition()).and_then(|(container, definition)| {
            self.address_of(container, port(container, &definition.workload)?)
        });
        Instance {
            id,
            revision: life.revision,
            trigger: life.trigger.clone(),
            address: way.map(Address::address),
            is_forwarded: matches!(way, Some(Address::Forwarded(_))),
            // The check in an image may run only twice a minute, and ours have `run.ready`.
            is_unhealthy: life.awaits_child
                || container.is_some_and(|container| {
                    container.tag.is_none() && life.is_unhealthy(container)
                }),
            check: None,
            launched: life.started,
            phase: match (&life.stage, container.map(|container| container.state.status)) {
                (Stage::Ended(ending), _) => Phase::Ended(ending.clone()),
                (_, status) if life.stop.is_cancelled() || status == Some(Status::Stopping) => {
                    Phase::Stopping
                }
                (_, Some(Status::Paused)) => Phase::Frozen,
                _ => Phase::Live,
            },
        }
    }

    /// The container itself, unless it shares another's network.
    pub(crate) fn network_holder<'w>(&'w self, container: &'w Container) -> &'w Container {
        let holder = |name| {
            self.containers().find(|container| &*container.id == name || container.name() == name)
        };
        container.network_holder().and_then(holder).unwrap_or(container)
    }

    pub(crate) fn address_of(&self, container: &Container, port: u16) -> Option<Address> {
        let container = self.network_holder(container);
        match container.near_address.filter(|_| !self.published_only) {
            Some(ip) => Some(Address::Direct((ip, port).into())),
            // The host's loopback is not ours.
            None if self.own_container().is_some() => None,
            None if container.is_on_host_network() => {
                Some(Address::Direct((Ipv4Addr::LOCALHOST, port).into()))
            }
            None => container.forwarder(port).map(Address::Forwarded),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Address {
    Direct(SocketAddr),
    Forwarded(SocketAddr),
}

impl Address {
    fn address(self) -> SocketAddr {
        let (Self::Direct(address) | Self::Forwarded(address)) = self;
        address
    }
}

pub(crate) fn port(container: &Container, workload: &Workload) -> Option<u16> {
    let only = || Some(container.likely_ports()).filter(|ports| ports.len() == 1)?.pop_first();
    container.tag.as_ref().map(|tag| tag.port).or(workload.run.port.map(u16::from)).or_else(only)
}

pub(crate) fn listens(workload: &Workload) -> bool {
    workload.route.is_some() || workload.run.ready.is_some() || workload.run.busy.is_some()
}
