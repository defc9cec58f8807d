//! Containers, workloads and caches for the unit tests.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{Definition, Kind, Origin, Run, Scale, Workload, WorkloadId};

use crate::cache::{Cache, Connectivity, Subscriber};
use crate::client::Container;

pub(crate) const OWNER: &str = "0a1b";

pub(crate) fn shop() -> WorkloadId {
    WorkloadId { namespace: "default".parse().unwrap(), name: "shop".parse().unwrap() }
}

pub(crate) fn service(run: Run) -> Workload {
    Workload::new(shop(), Kind::Service, run, Scale::default())
}

pub(crate) fn with_image() -> Workload {
    service(Run { image: Some("shop:1".into()), ..Run::default() })
}

pub(crate) fn adopting(target: &str) -> Workload {
    service(Run { adopt: Some(target.parse().unwrap()), ..Run::default() })
}

/// Returns the `Config` of a container that the Wakeline `owner` made for the workload `shop`.
pub(crate) fn tagged(owner: &str, id: u64, kind: Kind) -> Value {
    let tag = json!({
        "owner": owner, "workload": shop(), "kind": kind, "id": id, "revision": 2,
        "trigger": null, "port": 8080, "recipe": 99,
    });
    json!({"Labels": {"io.wakeline.tag": tag.to_string()}})
}

/// Reads the daemon's description of a container. `name` is its id too.
pub(crate) fn container(name: &str, mut description: Value) -> Container {
    description["Id"] = name.into();
    description["Name"] = format!("/{name}").into();
    let mut container: Container = serde_json::from_value(description).unwrap();
    container.derive_fields(OWNER);
    container
}

/// Returns a connected cache in which `workload` is watched.
pub(crate) fn cache_for(workload: Workload) -> Cache {
    let mut cache = Cache::default();
    cache.set_connectivity(Connectivity::Up);
    let entry = cache.workloads.entry(workload.id.clone()).or_default();
    let definition = Definition { origin: Origin::Api, workload: Arc::new(workload), text: None };
    entry.subscriber = Some(Subscriber { definition, notifier: Arc::default() });
    cache
}

pub(crate) fn store(cache: &mut Cache, container: Container) {
    let seq = cache.next_seq();
    cache.upsert(&container.id.clone(), seq, Some(container));
}
