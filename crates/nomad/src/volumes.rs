//! The dynamic host volumes of Wakeline's own jobs. Nomad places a job on the node that has them.
//! Wakeline never deletes one.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Caller, Error};
use crate::spec::{SpecBuilder, constraint, is_datacenter};

pub(crate) const ACCESS_MODE: &str = "single-node-multi-writer";

#[derive(Deserialize)]
struct HostVolume {
    #[serde(rename = "Name")]
    name: String,
    #[serde(rename = "NodeID")]
    node: String,
}

/// Makes those that are missing, all on one node.
pub(crate) async fn provide(nomad: Caller<'_>, builder: &SpecBuilder<'_>) -> Result<(), Error> {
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
            "Constraints": constraints(builder),
            "RequestedCapabilities": [{"AccessMode": ACCESS_MODE, "AttachmentMode": "file-system"}],
        });
        let mut created = nomad.put("volume/host/create", &json!({"Volume": volume})).await?;
        node = Some(created["Volume"]["NodeID"].take());
    }
    Ok(())
}

/// Those of the job, so that it can run where its volumes are.
fn constraints(builder: &SpecBuilder<'_>) -> Vec<Value> {
    let (datacenters, others) =
        builder.run.constraints.iter().partition::<Vec<_>, _>(is_datacenter);
    let datacenters: Vec<_> = datacenters.iter().map(|each| &*each.value).collect();
    let in_datacenter = (!datacenters.is_empty()).then(|| {
        json!({"LTarget": "${node.datacenter}", "Operand": "set_contains_any", "RTarget": datacenters.join(",")})
    });
    let has_docker = json!({"LTarget": "${attr.driver.docker}", "Operand": "is_set"});
    others.into_iter().map(constraint).chain(in_datacenter).chain([has_docker]).collect()
}
