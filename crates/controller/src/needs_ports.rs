//! The URLs by which instances reach the workloads that they need.
//!
//! An instance cannot be told a new URL. So the port in it is stored with the workload whose instances
//! have it, is opened again by every replica and after every restart, and closes with its last user.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use wakeline_gateway::NeedsPort;
use wakeline_model::{Definition, Name, PersistedState, Workload, WorkloadId};

use crate::Controller;

/// The ports of all workloads.
#[derive(Default)]
pub(crate) struct Ports {
    open: HashMap<u16, Weak<NeedsPort>>,
    /// What the store had when it was last read. Their users may not have opened them yet.
    stored: HashMap<u16, WorkloadId>,
}

/// The ports that one workload keeps open, by the name of what it needs.
pub(crate) type OpenPorts = BTreeMap<Name, Arc<NeedsPort>>;

impl Ports {
    pub(crate) fn reserve<'r>(
        &mut self,
        stored: impl Iterator<Item = &'r (Definition, PersistedState)>,
    ) {
        self.stored.clear();
        for (definition, persisted) in stored {
            for (name, port) in &persisted.needs_ports {
                self.stored.insert(*port, sibling(&definition.workload, name));
            }
        }
    }
}

fn sibling(workload: &Workload, name: &Name) -> WorkloadId {
    WorkloadId { namespace: workload.id.namespace.clone(), name: name.clone() }
}

impl Controller {
    /// Opens and closes `workload`'s ports, and returns those that are to be stored. While it
    /// `has_instances`, no port that they may have been given is changed or closed.
    pub(crate) fn keep_ports(
        &self,
        workload: &Workload,
        open: &mut OpenPorts,
        stored: &BTreeMap<Name, u16>,
        has_instances: bool,
    ) -> BTreeMap<Name, u16> {
        let mut numbers = stored.clone();
        let may_change = self.leads() && !has_instances;
        numbers.retain(|name, _| !may_change || workload.needs.contains(name));
        open.retain(|name, port| numbers.get(name) == Some(&port.number));

        numbers.retain(|name, number| {
            if !open.contains_key(name) {
                let port = self.open_port(&sibling(workload, name), [*number].into_iter());
                open.extend(port.map(|port| (name.clone(), port)));
            }
            // Another program has taken it meanwhile.
            open.contains_key(name) || !may_change
        });
        for target in workload.needed().filter(|_| self.leads()) {
            if !numbers.contains_key(&target.name)
                && self.is_reached_by_port(&target)
                && let Some(port) = self.any_port(&target)
            {
                numbers.insert(target.name.clone(), port.number);
                open.insert(target.name, port);
            }
        }
        numbers
    }

    fn is_reached_by_port(&self, target: &WorkloadId) -> bool {
        self.reconciler(target).is_some_and(|reconciler| {
            let needed = reconciler.view().definition.workload;
            needed.route.as_ref().is_some_and(|route| route.tcp().is_none())
                && self.deps.engine.direct_url(&needed).is_none()
        })
    }

    /// The one that another workload has for `target` already, or else a free one.
    fn any_port(&self, target: &WorkloadId) -> Option<Arc<NeedsPort>> {
        self.open_port(target, self.deps.gateway.needs_ports(target, self.deps.advertised))
    }

    fn open_port(
        &self,
        target: &WorkloadId,
        mut candidates: impl Iterator<Item = u16>,
    ) -> Option<Arc<NeedsPort>> {
        let gateway = &self.deps.gateway;
        let ports = &mut *self.ports.lock();
        let port = candidates.find_map(|number| {
            if let Some(port) = ports.open.get(&number).and_then(Weak::upgrade) {
                return (port.target == *target).then_some(port);
            }
            if ports.stored.get(&number).is_some_and(|owner| owner != target) {
                return None;
            }
            let address = SocketAddr::new(self.deps.advertised, number);
            gateway.open_needs_port(target, address).ok().map(Arc::new)
        })?;
        ports.open.insert(port.number, Arc::downgrade(&port));
        self.reconciler(target)
            .inspect(|reconciler| gateway.route_by_key(target, &reconciler.service));
        Some(port)
    }

    pub(crate) fn has_port_for(&self, target: &WorkloadId) -> bool {
        let is_for_it = |port: Arc<NeedsPort>| port.target == *target;
        self.ports.lock().open.values().filter_map(Weak::upgrade).any(is_for_it)
    }

    /// The variables, such as `DB_URL`, that tell an instance where the workloads that it needs are.
    pub(crate) fn needs_variables(
        &self,
        workload: &Workload,
        open: &OpenPorts,
    ) -> Result<Vec<(String, String)>, String> {
        let mut variables = Vec::new();
        for reconciler in workload.needed().filter_map(|id| self.reconciler(&id)) {
            let needed = reconciler.view().definition.workload;
            let WorkloadId { name, .. } = &needed.id;
            let url = match (self.deps.engine.direct_url(&needed), &needed.route) {
                (Some(url), _) => url,
                (None, None) => continue,
                (None, Some(route)) => match route.tcp() {
                    Some(address) if address.ip().is_unspecified() => {
                        format!("tcp://{}", self.own_address(address.port()))
                    }
                    Some(address) => format!("tcp://{address}"),
                    None => {
                        let port = open.get(name).ok_or_else(|| {
                            let host = self.deps.advertised;
                            format!("Wakeline cannot open a port at {host} for its URL of {name}")
                        })?;
                        format!("http://{}", self.own_address(port.number))
                    }
                },
            };
            variables
                .push((format!("{}_URL", name.as_str().to_uppercase().replace('-', "_")), url));
        }
        Ok(variables)
    }

    fn own_address(&self, port: u16) -> String {
        match &self.deps.needs_host {
            Some(host) => format!("{host}:{port}"),
            None => SocketAddr::new(self.deps.advertised, port).to_string(),
        }
    }
}
