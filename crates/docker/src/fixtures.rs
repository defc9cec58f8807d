//! Containers, workloads and caches for the unit tests.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{Definition, Kind, Origin, Run, Scale, Time, Workload, WorkloadId};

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

/// Returns a time of the tests' own clock, which counts in seconds.
pub(crate) fn at(seconds: i64) -> Time {
    Time::from_micros((1_700_000_000 + seconds) * 1_000_000)
}

/// Builds a container of the Compose project `shop`. It is created, and has not been started.
pub(crate) struct Composed(Value);

impl Composed {
    pub(crate) fn new(service: &str) -> Self {
        let networks = json!({"Networks": {"shop_default": {}}});
        Self(json!({"Id": service, "NetworkSettings": networks}))
            .created(0)
            .label("com.docker.compose.project", "shop")
            .label("com.docker.compose.service", service)
            .label("com.docker.compose.config-hash", "1")
            .label("com.docker.compose.container-number", "1")
    }

    pub(crate) fn id(mut self, id: &str) -> Self {
        self.0["Id"] = id.into();
        self
    }

    pub(crate) fn label(mut self, key: &str, value: &str) -> Self {
        self.0["Config"]["Labels"][key] = value.into();
        self
    }

    pub(crate) fn enabled(self) -> Self {
        self.label("wakeline.enable", "true")
    }

    pub(crate) fn depends_on(self, label: &str) -> Self {
        self.label("com.docker.compose.depends_on", label)
    }

    pub(crate) fn created(mut self, seconds: i64) -> Self {
        self.0["Created"] = at(seconds).timestamp().to_string().into();
        self
    }

    pub(crate) fn running(mut self, since: i64) -> Self {
        self.0["State"] =
            json!({"Status": "running", "StartedAt": at(since).timestamp().to_string()});
        self
    }

    pub(crate) fn exited(mut self, started: i64, finished: i64, code: i32) -> Self {
        let [started, finished] = [started, finished].map(|time| at(time).timestamp().to_string());
        self.0["State"] = json!({"Status": "exited", "StartedAt": started, "FinishedAt": finished, "ExitCode": code});
        self
    }

    pub(crate) fn build(self) -> Container {
        let id = self.0["Id"].as_str().unwrap().to_owned();
        container(&id, self.0)
    }
}
