//! The requests at a Wakeline that this one has replaced, and that is finishing its connections.
//!
//! They count as this one's own. In return it is sent the routes, since it decides nothing any more.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use wakeline_model::{Demand, RejectPolicy, RoutingUpdate, WorkloadId};
use wakeline_platform::clock;

use crate::directory::Directory;

#[derive(Default)]
pub struct Predecessor {
    workloads: Mutex<HashMap<WorkloadId, Remote>>,
    directory: OnceLock<Arc<Directory>>,
}

#[derive(Default)]
struct Remote {
    /// Only its counts are used. Its `last_use` is by the clock of this process.
    demand: Demand,
    unsent_routes: Option<RoutingUpdate>,
}

impl Predecessor {
    pub(crate) fn attach(&self, directory: &Arc<Directory>) {
        self.directory.get_or_init(|| Arc::clone(directory));
    }

    /// Takes in a report, which lists every workload that has a held request or an endpoint there.
    pub fn update(&self, report: Vec<(WorkloadId, Demand)>) {
        let mut reported: HashMap<_, _> = report.into_iter().collect();
        let mut workloads = self.workloads.lock();
        for id in reported.keys() {
            workloads.entry(id.clone()).or_default();
        }
        for (id, Remote { demand, .. }) in workloads.iter_mut() {
            let Demand { held, instances, .. } = reported.remove(id).unwrap_or_default();
            let has_changed = demand.held != held || demand.instances != instances;
            let was_in_use = demand.held + demand.in_flight() > 0;
            let last_use = if was_in_use { Some(clock::now()) } else { demand.last_use };
            *demand = Demand { held, instances, last_use, ..Demand::default() };
            if has_changed && let Some(directory) = self.directory.get() {
                directory.notify(id);
            }
        }
    }

    /// Returns the routes that have been decided since the last call. Their instances count as in
    /// use there until a later report says otherwise.
    pub fn take_routes(&self) -> Vec<(WorkloadId, RoutingUpdate)> {
        let take = |(id, remote): (&WorkloadId, &mut Remote)| {
            let routes = remote.unsent_routes.take()?;
            for (instance, _) in routes.endpoints() {
                remote.demand.instances.entry(instance).or_default();
            }
            Some((id.clone(), routes))
        };
        self.workloads.lock().iter_mut().filter_map(take).collect()
    }

    pub(crate) fn add_demand(&self, id: &WorkloadId, total: &mut Demand) {
        let workloads = self.workloads.lock();
        let Some(Remote { demand, .. }) = workloads.get(id) else { return };
        total.held = total.held.saturating_add(demand.held);
        total.last_use = total.last_use.max(demand.last_use);
        for (instance, load) in &demand.instances {
            total.instances.entry(*instance).or_default().in_flight += load.in_flight;
        }
    }

    pub(crate) fn publish(&self, id: &WorkloadId, routes: &RoutingUpdate) {
        let mut workloads = self.workloads.lock();
        let Some(remote) = workloads.get_mut(id) else { return };
        // Its requests are all older than any that have arrived here.
        let reject_policy = routes.reject_policy.map(|policy| match policy {
            RejectPolicy::CannotStart { .. } => RejectPolicy::CannotStart { arrivals: u64::MAX },
            policy => policy,
        });
        remote.unsent_routes = Some(RoutingUpdate { reject_policy, ..routes.clone() });
    }
}
