//! Workloads for the tests of this crate.

use wakeline_model::{Definition, Kind, Origin, Route, Run, Scale, Workload, WorkloadId};

pub(crate) fn id(name: &str) -> WorkloadId {
    WorkloadId { namespace: "default".parse().unwrap(), name: name.parse().unwrap() }
}

/// Returns the service `web`, with a route.
pub(crate) fn service(run: Run) -> Workload {
    let route = Some(Route::local("web.localhost".into(), &run));
    Workload { route, ..Workload::new(id("web"), Kind::Service, run, Scale::default()) }
}

pub(crate) fn image() -> Run {
    Run { image: Some("nginx".into()), ..Run::default() }
}

pub(crate) fn definition(workload: Workload) -> Definition {
    Definition { origin: Origin::Api, workload: workload.into(), text: None }
}
