//! The labels that Wakeline writes on its own containers, and those that it reads on others.

use serde::{Deserialize, Serialize};
use wakeline_model::{Ident, InstanceId, Kind, RevisionNumber, WorkloadId};

/// The label that holds a [`Tag`].
pub(crate) const TAG_LABEL: &str = "io.wakeline.tag";
/// The label that shows people which workload a container or a volume belongs to.
pub(crate) const WORKLOAD_LABEL: &str = "io.wakeline.workload";

const KNOWN_PREFIXES: [&str; 4] = ["wakeline.", "sablier.", "traefik.http.", "traefik.enable"];

/// Returns whether a label can be part of a workload's definition.
pub(crate) fn is_known_label(key: &str) -> bool {
    KNOWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// What a container of Wakeline's own was created for. Containers outlive an upgrade of Wakeline,
/// so this JSON must not change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tag {
    /// The id of the data folder, since several Wakelines may share a daemon.
    pub(crate) owner: String,
    pub(crate) workload: WorkloadId,
    pub(crate) kind: Kind,
    /// The instance that was the container's first run.
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) port: u16,
    /// A digest of all that the container was created from.
    #[serde(rename = "recipe")]
    pub(crate) digest: u64,
    /// The set of volumes that it has for the folders that its image declares.
    #[serde(default)]
    pub(crate) slot: u32,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_label_of_a_container_of_the_first_release_is_read() {
        let mut label = serde_json::json!({
            "owner": "0a1b", "workload": {"namespace": "default", "name": "shop"}, "kind": "service",
            "id": 7, "revision": 2, "trigger": null, "port": 8080, "recipe": 99,
        });
        let tag: super::Tag = serde_json::from_value(label.clone()).unwrap();
        label["slot"] = 0.into();
        assert_eq!(serde_json::json!(tag), label);
    }
}
