//! Workloads and objects for the tests. All are in the namespace `apps`.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{Definition, Origin, Run, Scale, Workload, WorkloadId};

use crate::cache::{CachedObject, HousekeepingTask, KedaInstallation, WorkloadEntry};
use crate::client::{Key, Kind};
use crate::objects::names::Namespaces;
use crate::state::ClusterState;

pub(super) fn id(name: &str) -> WorkloadId {
    WorkloadId { namespace: "apps".parse().unwrap(), name: name.parse().unwrap() }
}

pub(super) fn key(kind: Kind, name: &str) -> Key {
    Key::new(kind, "apps", name)
}

/// Returns a workload that adopts `target`, or with none one of Wakeline's own.
pub(super) fn definition(
    name: &str,
    kind: wakeline_model::Kind,
    target: Option<&str>,
) -> Definition {
    let run = match target {
        Some(target) => Run { adopt: Some(target.parse().unwrap()), ..Run::default() },
        None => Run { image: Some("app:1".into()), ..Run::default() },
    };
    let workload = Workload::new(id(name), kind, run, Scale::default());
    Definition { origin: Origin::Api, workload: workload.into(), text: None }
}

/// Returns a running pod that is Ready, of the controller `(kind, name)`.
pub(super) fn pod(controller: (&str, &str), labels: Value) -> Value {
    json!({
        "metadata": {"labels": labels, "ownerReferences": [{"kind": controller.0, "name": controller.1}]},
        "spec": {"nodeName": "node", "containers": [{"name": "app"}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}}],
        },
    })
}

/// Returns a pod of one revision of the Deployment `web`.
pub(super) fn web_pod(revision: u32) -> Value {
    let revision = revision.to_string();
    let labels = json!({"pod-template-hash": revision, "wakeline/revision": revision});
    pod(("ReplicaSet", &format!("web-{revision}")), labels)
}

pub(super) struct Cluster {
    pub(super) state: ClusterState,
}

impl Cluster {
    pub(super) fn new() -> Self {
        let namespaces = Namespaces { home: "home".into(), ..Namespaces::default() };
        Self { state: ClusterState::new(Arc::new(namespaces), KedaInstallation::absent()) }
    }

    pub(super) fn watching(definition: Definition) -> Self {
        let mut cluster = Self::new();
        cluster.state.watch(definition, Arc::default());
        cluster
    }

    pub(super) fn put(&mut self, kind: Kind, name: &str, mut object: Value) {
        object["metadata"]["name"] = name.into();
        // The digests of very short UIDs are too alike to give distinct instance ids.
        object["metadata"]["uid"] = format!("{name}-0000-0000-0000").into();
        object["metadata"]["namespace"] = "apps".into();
        let object =
            CachedObject::parse(&kind, &object.to_string(), &self.state.namespaces).unwrap();
        self.state.set_object(&key(kind, name), object);
    }

    /// Returns the entry of the only workload.
    pub(super) fn entry(&self) -> &WorkloadEntry {
        self.state.workloads.iter().next().unwrap()
    }

    /// Returns the instance of a pod or a Job.
    pub(super) fn instance(&self, name: &str) -> &wakeline_model::Instance {
        let mut records = self.entry().instances.values();
        &records.find(|record| *record.object.name == *name).unwrap().instance
    }

    #[track_caller]
    pub(super) fn assert_tasks<const N: usize>(&self, expected: [HousekeepingTask; N]) {
        assert_eq!(self.entry().tasks, BTreeSet::from(expected));
    }
}
