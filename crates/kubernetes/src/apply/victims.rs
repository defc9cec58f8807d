//! Tells a ReplicaSet which pods to delete first, by their deletion cost.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wakeline_model::{InstanceId, WorkloadId};

use crate::client::{Error, Key, Permit, ignore_not_found};
use crate::objects::pod::{DELETION_COST, OWNERS_COST, VICTIM_COST};
use crate::state::{ClusterState, SharedState};

/// Makes the pods of `victims`, and those that have no instance, the only cheapest ones to delete.
pub(super) async fn mark_victims(
    permit: &Permit<'_>,
    state: &SharedState,
    id: &WorkloadId,
    victims: &[InstanceId],
) -> Result<(), Error> {
    let changes = cost_changes(&state.read(), id, victims);
    for (pod, annotations) in changes {
        let patch = json!({"metadata": {"annotations": annotations}});
        ignore_not_found(permit.patch(&pod.path(), &patch).await)?;
    }
    Ok(())
}

/// Returns the pods whose cost has to change, each with a patch of its annotations. An owner's own
/// cost is set aside while the pod is a victim.
fn cost_changes(
    state: &ClusterState,
    id: &WorkloadId,
    victims: &[InstanceId],
) -> Vec<(Key, Value)> {
    let Some(entry) = state.workloads.get(id) else { return Vec::new() };
    let kept: BTreeSet<_> = entry
        .instances
        .values()
        .filter(|record| !record.has_ended() && !victims.contains(&record.instance.id))
        .map(|record| &record.object)
        .collect();
    let mut changes = Vec::new();
    for pod in state.objects.pods(&entry.owner) {
        let is_victim = !kept.contains(&pod.key);
        if pod.is_active() && pod.is_victim != is_victim {
            let annotations = if is_victim {
                json!({DELETION_COST: VICTIM_COST, OWNERS_COST: pod.owners_cost})
            } else {
                json!({DELETION_COST: pod.owners_cost, OWNERS_COST: null})
            };
            changes.push((pod.key.clone(), annotations));
        }
    }
    changes
}
