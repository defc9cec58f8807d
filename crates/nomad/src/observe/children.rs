//! The instances of a workload that runs to completion, each of which is a dispatched child.

use wakeline_model::{Exit, Instance, Observed, Phase, Termination, Workload};
use wakeline_platform::clock;

use crate::cache::{Cache, Child, WorkloadEntry};
use crate::names::ChildName;
use crate::objects::allocation::from_nanos;
use crate::objects::ports::Endpoint;

/// Returns the workload's instances, or `None` while one of its children cannot be read.
pub(crate) fn observe(cache: &Cache, entry: &WorkloadEntry) -> Option<Observed> {
    let is_own_child = |key| ChildName::parse(key).is_some_and(|child| child.parent == entry.key);
    if cache.unreadable.keys().any(is_own_child) {
        return None;
    }
    let children = cache.children.of_parent(&entry.key);
    let instances = children.map(|(_, child)| instance(child, entry.workload())).collect();
    // The children are Wakeline's own even if their parent is adopted.
    Some(Observed { instances, ..Observed::default() })
}

/// Returns why the child has not started yet.
pub(crate) fn pending_reason(child: &Child) -> Option<String> {
    if child.has_ended() {
        return None;
    }
    let unplaced = child.scheduling.blockers.values().next().cloned();
    unplaced.or_else(|| child.allocation.as_ref()?.pending_reason(child.task()))
}

/// Works out how the child ended. It has not while Nomad may still place it, or place it again.
pub(crate) fn termination(child: &Child) -> Option<Termination> {
    let stopped = child.job.stop;
    let may_be_placed = child.scheduling.is_unfinished;
    if may_be_placed && !stopped {
        return None;
    }
    match &child.allocation {
        Some(allocation) => {
            Some(Termination { stopped, ..allocation.current_run(child.task()).termination? })
        }
        None if stopped && !may_be_placed => Some(Termination {
            at: clock::wall().max(from_nanos(child.job.submit_time)),
            exit: Exit::NotLaunched("it was no longer wanted".into()),
            stopped,
        }),
        None => None,
    }
}

fn instance(child: &Child, workload: &Workload) -> Instance {
    let endpoint = child.job.group(None).map(|group| Endpoint::of(group, workload.run.port));
    let port = endpoint.as_ref().and_then(|endpoint| endpoint.port);
    let allocation = child.allocation.as_ref();
    Instance {
        id: child.name.id,
        revision: child.name.revision,
        trigger: child.name.trigger.clone(),
        address: allocation
            .zip(port)
            .and_then(|(allocation, port)| allocation.placement.address(&port.label)),
        is_forwarded: endpoint.is_some_and(|endpoint| endpoint.is_forwarded()),
        is_unhealthy: false,
        check: None,
        launched: allocation.and_then(|allocation| allocation.current_run(child.task()).started),
        phase: match &child.termination {
            Some(termination) => Phase::Ended(termination.clone()),
            None if child.job.stop => Phase::Stopping,
            None => Phase::Live,
        },
    }
}
