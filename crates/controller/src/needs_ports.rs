//! The URLs by which instances reach the workloads that they need.
//!
//! An instance cannot be told a new URL. So the port in it is stored with the workload whose instances
//! have it, is opened again by every peer and after every restart, and closes with its last user.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wakeline_gateway::{Gateway, NeedsPort};
use wakeline_model::{Definition, Name, PersistedState, Workload, WorkloadId};
use wakeline_platform::Engine;

use crate::directory::Directory;

/// The ports that one workload keeps open, by the name of what it needs.
pub(crate) type OpenPorts = BTreeMap<Name, Arc<NeedsPort>>;

pub(crate) struct NeedsPorts {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) directory: Arc<Directory>,
    /// The address at which instances reach this Wakeline.
    pub(crate) advertised: IpAddr,
    /// A name that leads to any peer, which instances use in place of that address.
    pub(crate) host: Option<String>,
    pub(crate) table: Mutex<PortTable>,
}

#[derive(Default)]
pub(crate) struct PortTable {
    open: HashMap<u16, Weak<NeedsPort>>,
    /// The ports that were opened for each target. Some may have closed since.
    by_target: HashMap<WorkloadId, BTreeSet<u16>>,
    /// The targets of the ports in the store. Their users may not have opened them yet.
    reserved: HashMap<u16, WorkloadId>,
}

/// What may be done to a workload's ports.
#[derive(Clone, Copy)]
pub(crate) struct PortPolicy {
    /// Only the leader chooses new ports.
    pub(crate) is_leader: bool,
    /// No port that a running instance may have been given is changed or closed.
    pub(crate) has_instances: bool,
}

impl NeedsPorts {
    pub(crate) fn clear_reservations(&self) {
        self.table.lock().reserved.clear();
    }

    /// Keeps the ports of these records from being opened for another target.
    pub(crate) fn reserve(&self, records: &[(Definition, PersistedState)]) {
        let mut table = self.table.lock();
        for (definition, persisted) in records {
            for (name, port) in &persisted.needs_ports {
                table.reserved.insert(*port, sibling(&definition.workload, name));
            }
        }
    }

    /// Opens and closes the ports of `workload`, and returns the numbers that are to be stored.
    pub(crate) fn reconcile(
        &self,
        workload: &Workload,
        open: &mut OpenPorts,
        stored: &BTreeMap<Name, u16>,
        policy: PortPolicy,
    ) -> BTreeMap<Name, u16> {
        let mut numbers = stored.clone();
        let may_change = policy.is_leader && !policy.has_instances;
        if may_change {
            numbers.retain(|name, _| workload.needs.contains(name));
        }
        open.retain(|name, port| numbers.get(name) == Some(&port.number));

        for (name, number) in &numbers {
            if !open.contains_key(name)
                && let Some(port) = self.open(&sibling(workload, name), [*number].into_iter())
            {
                open.insert(name.clone(), port);
            }
        }
        if may_change {
            // Another program has taken the ports that could not be opened.
            numbers.retain(|name, _| open.contains_key(name));
        }
        if policy.is_leader {
            for target in workload.needed() {
                // The first candidate is the port that another workload has for this target already.
                if !numbers.contains_key(&target.name)
                    && self.is_reached_by_port(&target)
                    && let Some(port) =
                        self.open(&target, self.gateway.needs_ports(&target, self.advertised))
                {
                    numbers.insert(target.name.clone(), port.number);
                    open.insert(target.name, port);
                }
            }
        }
        numbers
    }

    fn is_reached_by_port(&self, target: &WorkloadId) -> bool {
        let Some(needed) = self.directory.get(target).map(|handle| handle.workload()) else {
            return false;
        };
        needed.route.as_ref().is_some_and(|route| route.tcp().is_none())
            && self.engine.direct_url(&needed).is_none()
    }

    /// Returns the first of `candidates` that is open for `target`, or can be opened for it.
    fn open(
        &self,
        target: &WorkloadId,
        mut candidates: impl Iterator<Item = u16>,
    ) -> Option<Arc<NeedsPort>> {
        let table = &mut *self.table.lock();
        let port = candidates.find_map(|number| {
            if let Some(port) = table.open.get(&number).and_then(Weak::upgrade) {
                return (port.target == *target).then_some(port);
            }
            if table.reserved.get(&number).is_some_and(|owner| owner != target) {
                return None;
            }
            let address = SocketAddr::new(self.advertised, number);
            self.gateway.open_needs_port(target, address).ok().map(Arc::new)
        })?;
        table.open.insert(port.number, Arc::downgrade(&port));
        table.by_target.entry(target.clone()).or_default().insert(port.number);
        if let Some(handle) = self.directory.get(target) {
            self.gateway.route_by_key(target, &handle.service);
        }
        Some(port)
    }

    pub(crate) fn has_port_for(&self, target: &WorkloadId) -> bool {
        let PortTable { open, by_target, .. } = &*self.table.lock();
        let numbers = by_target.get(target).into_iter().flatten();
        numbers.filter_map(|number| open.get(number)?.upgrade()).any(|port| port.target == *target)
    }

    /// Forgets the ports that have closed.
    pub(crate) fn prune(&self) {
        let PortTable { open, by_target, .. } = &mut *self.table.lock();
        open.retain(|_, port| port.strong_count() > 0);
        by_target.retain(|_, numbers| {
            numbers.retain(|number| open.contains_key(number));
            !numbers.is_empty()
        });
    }

    /// Returns the variables, such as `DB_URL`, that tell an instance where its dependencies are.
    pub(crate) fn variables(
        &self,
        workload: &Workload,
        open: &OpenPorts,
    ) -> Result<Vec<(String, String)>, String> {
        let mut variables = Vec::new();
        for handle in workload.needed().filter_map(|id| self.directory.get(&id)) {
            let needed = handle.workload();
            if let Some(url) = self.url(&needed, open)? {
                let name = needed.id.name.as_str().to_uppercase().replace('-', "_");
                variables.push((format!("{name}_URL"), url));
            }
        }
        Ok(variables)
    }

    fn url(&self, needed: &Workload, open: &OpenPorts) -> Result<Option<String>, String> {
        if let Some(url) = self.engine.direct_url(needed) {
            return Ok(Some(url));
        }
        let Some(route) = &needed.route else { return Ok(None) };
        let name = &needed.id.name;
        Ok(Some(match route.tcp() {
            Some(address) if address.ip().is_unspecified() => {
                format!("tcp://{}", self.authority(address.port()))
            }
            Some(address) => format!("tcp://{address}"),
            None => {
                let port = open.get(name).ok_or_else(|| {
                    format!(
                        "Wakeline cannot open a port at {} for its URL of {name}",
                        self.advertised
                    )
                })?;
                format!("http://{}", self.authority(port.number))
            }
        }))
    }

    fn authority(&self, port: u16) -> String {
        match &self.host {
            Some(host) => format!("{host}:{port}"),
            None => SocketAddr::new(self.advertised, port).to_string(),
        }
    }
}

fn sibling(workload: &Workload, name: &Name) -> WorkloadId {
    WorkloadId { namespace: workload.id.namespace.clone(), name: name.clone() }
}
