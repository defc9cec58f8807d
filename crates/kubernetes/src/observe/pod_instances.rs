//! The instances of a service's pod, each of which is one run of its main container.

use std::sync::Arc;

use wakeline_model::{Instance, Phase, RevisionNumber, Time};

use crate::cache::{InstanceRecord, LogSource, WorkloadEntry};
use crate::objects::pod::{ContainerRun, Pod};

/// Returns the instances that `pod` still reports, the latest first. `has_ready_pod` says
/// whether any pod of the workload is Ready.
pub(super) fn instances(
    entry: &WorkloadEntry,
    pod: &Pod,
    has_ready_pod: bool,
    now: Time,
) -> Vec<InstanceRecord> {
    let port = port(entry, pod);
    let Some(container) = pod.main_container(port) else { return Vec::new() };
    let (latest, previous) = pod.runs(container, now);
    let known = entry.instances.get(&latest.id);
    let was_ready = pod.is_ready() || known.is_some_and(|record| record.was_ready);
    // Only a wake gains from being early. A pod that was let in then stays in.
    let is_tried_early = known.is_some_and(|record| !record.instance.is_unhealthy);
    // Once the kubelet has reported Ready, its verdict counts. Until then it may only be slow to
    // probe.
    let (is_unhealthy, check) = if was_ready {
        (!pod.is_ready(), None)
    } else if !entry.is_adopted() {
        (false, None)
    } else if entry.workload().route.is_some()
        && (!has_ready_pod || is_tried_early)
        && let Some(check) = pod.early_check(container)
    {
        (false, check)
    } else {
        (true, None)
    };
    let record = |ContainerRun { id, launched, termination }, is_previous| {
        let phase = match termination {
            Some(termination) => Phase::Ended(termination),
            None if pod.is_deleted => Phase::Stopping,
            None => Phase::Live,
        };
        let instance = Instance {
            id,
            revision: pod.revision().unwrap_or(RevisionNumber(0)),
            trigger: None,
            address: port.and_then(|port| pod.address(port)),
            is_forwarded: false,
            is_unhealthy,
            check: check.clone().map(Arc::new),
            // A virtual node may report Ready and nothing about the containers.
            launched: launched.or(was_ready.then_some(pod.created)),
            phase,
        };
        let log = launched.map(|_| LogSource {
            pod: pod.key.clone(),
            container: container.name.as_str().into(),
            is_previous,
        });
        InstanceRecord { was_ready, ..InstanceRecord::new(instance, &pod.key, log) }
    };
    let mut records = vec![record(latest, false)];
    records.extend(previous.map(|run| record(run, true)));
    records
}

/// Returns the port that requests go to. It is never guessed, since a wrong one may bypass a
/// sidecar.
fn port(entry: &WorkloadEntry, pod: &Pod) -> Option<u16> {
    if !entry.is_adopted() {
        // A pod of an earlier revision may have another port than the workload has now.
        return pod.first_port();
    }
    let run = &entry.workload().run;
    match (run.port, &run.port_name) {
        (Some(number), _) => Some(number.get()),
        (None, Some(name)) => pod.port_named(name.as_str()),
        (None, None) => pod.only_port(),
    }
}

/// Returns a message if the workload has a route, and `pod` has no port for it.
pub(super) fn missing_port(entry: &WorkloadEntry, pod: &Pod) -> Option<Arc<str>> {
    let workload = entry.workload();
    if workload.route.is_none() || port(entry, pod).is_some() {
        return None;
    }
    let cause = match &workload.run.port_name {
        Some(name) => format!("has no port named {name}"),
        None => "does not have just one port, and `run.port` names none".to_owned(),
    };
    Some(format!("{} gets no requests, since it {cause}", pod.key).into())
}
