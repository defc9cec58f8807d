//! The dynamic host volumes of Wakeline's own jobs. Nomad places a job on the node that has them.
//! Wakeline never deletes one.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Caller, Error};
use crate::spec::{Constraints, SpecBuilder, VOLUME_ACCESS_MODE};

#[derive(Deserialize)]
struct HostVolume {
    #[serde(rename = "Name")]
    name: String,
    #[serde(rename = "NodeID")]
    node: String,
}

/// Creates the job's volumes that are missing, all on one node.
pub(super) async fn create_missing(
    nomad: Caller<'_>,
    builder: &SpecBuilder<'_>,
) -> Result<(), Error> {
    let names: Vec<_> = builder.volumes().map(|(name, _)| name).collect();
    if names.is_empty() {
        return Ok(());
    }
    let mut present: Vec<HostVolume> =
        nomad.get::<Option<_>>("volumes?type=host").await?.unwrap_or_default();
    present.retain(|volume| names.contains(&volume.name));
    let mut node = present.first().map(|volume| Value::from(&*volume.node));

    for name in names.iter().filter(|name| present.iter().all(|volume| volume.name != **name)) {
        let volume = json!({
            "Name": name,
            "Namespace": builder.key.namespace,
            "NodeID": node,
            "PluginID": "mkdir",
            // The image may run as any user.
            "Parameters": {"mode": "0777"},
            "Constraints": Constraints::split(&builder.run.constraints).for_volume(),
            "RequestedCapabilities": [{"AccessMode": VOLUME_ACCESS_MODE, "AttachmentMode": "file-system"}],
        });
        let mut created = nomad.put("volume/host/create", &json!({"Volume": volume})).await?;
        node = Some(created["Volume"]["NodeID"].take());
    }
    Ok(())
}
