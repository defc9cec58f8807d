//! Writes a count, through `/scale` and nothing else.

use std::sync::Arc;

use serde_json::json;
use wakeline_model::{Generation, InstanceId, ManagedBy, SetCount, WorkloadId};

use crate::KubernetesEngine;
use crate::api::{Error, Permit, Priority, parse, unless_gone};
use crate::cache::{Cache, Item};
use crate::key::{Key, Kind};
use crate::pod::{DELETION_COST, DRAINED};
use crate::target::{Scale, Target};
use crate::workload_entry::WorkloadEntry;

/// Each change of the target's status is a conflict too.
const TRIES: usize = 4;

impl Cache {
    /// The order that waits, unless it has been overtaken.
    fn take_order(&mut self, id: &WorkloadId) -> Option<(SetCount, Key, Target)> {
        let order = self.watches.get_mut(id)?.scaling.order.take()?;
        let watch = self.watches.get(id).filter(|_| self.outage().is_none())?;
        let Some(ManagedBy::Platform(counted)) = &watch.control else { return None };
        let is_due = counted.scalability.is_open()
            && counted.generation == order.if_generation
            && order.to != counted.current
            && order.to >= watch.scaling.desired.min(counted.current)
            && watch.scaling.written != Some((order.if_generation, order.to));
        is_due.then_some((order, watch.family.clone(), self.target(&watch.family)?.clone()))
    }

    /// The count at adoption, and the one to leave behind. `None` if neither can be told now.
    pub(crate) fn counts_to_remember(
        &self,
        watch: &WorkloadEntry,
    ) -> Option<(Option<u32>, Option<u32>)> {
        let holding = self.holdings.all.get(watch.document()?)?;
        let primary = self.keda(&holding.primary)?;
        let recorded = || {
            let status =
                holding.folded.as_ref().and_then(|key| self.keda(key)).unwrap_or(primary).status();
            status["originalReplicaCount"].as_u64()?.try_into().ok()
        };
        let original = watch
            .scaling
            .original
            .or_else(recorded)
            .or(self.target(&watch.family).map(|target| target.replicas));
        // An HTTPScaledObject's status has no place for it, so after a restart 0 may be Wakeline's own.
        let least = u32::from(holding.primary.kind == Kind::HttpScaledObject);
        Some((
            original,
            original.filter(|_| primary.declared.restores_count).map(|count| count.max(least)),
        ))
    }

    /// A workload that was adopted by `run.adopt` is woken. KEDA's objects leave the count as KEDA would.
    fn last_count(&self, watch: &WorkloadEntry) -> Option<(Target, u32)> {
        let target = self.target(&watch.family)?;
        let has_successor = self.watchers.contains_key(&watch.family)
            || self.autoscalers(&watch.family).next().is_some();
        let mut scalers = [Kind::ScaledObject, Kind::HttpScaledObject]
            .iter()
            .flat_map(|kind| self.all_of_keda(kind));
        let is_named = scalers.any(|(_, object)| {
            !object.declared.is_deleted
                && object.declared.target.as_ref().is_some_and(|(key, _)| *key == watch.family)
        });
        let count = if watch.document().is_some() {
            watch.scaling.restore_count?
        } else {
            target.replicas.max(1)
        };
        (!has_successor && !is_named && count != target.replicas).then(|| (target.clone(), count))
    }
}

impl KubernetesEngine {
    /// Returns at once, so that a backlog holds up no decision. An order replaces one that still waits.
    pub(crate) fn order(&self, id: &WorkloadId, order: SetCount) {
        let priority = if order.has_waiters { Priority::Urgent } else { Priority::Routine };
        let has_errand = self.with_watch(id, |watch| {
            watch.scaling.desired = order.to;
            watch
                .scaling
                .order
                .replace(order)
                .is_some_and(|before| before.has_waiters || priority == Priority::Routine)
        });
        if let Some(engine) = self.me.upgrade().filter(|_| has_errand == Some(false)) {
            self.runtime.spawn(engine.write_order(id.clone(), priority));
        }
    }

    async fn write_order(self: Arc<Self>, id: WorkloadId, priority: Priority) {
        let mut turn = self.api.turn(priority).await;
        let Some((order, key, target)) = self.edit(|cache| cache.take_order(&id)) else { return };
        // Any replica may wake for requests.
        turn.needs_leader_lease = target.replicas > 0 || !order.has_waiters;
        let mut outcome = Ok(());
        if (1..target.replicas).contains(&order.to) && key.kind != Kind::StatefulSet {
            outcome = self.mark(&turn, &id, &order.victims).await;
        }
        // Meanwhile they may have been taken back, and given requests.
        let is_overtaken =
            self.with_watch(&id, |entry| entry.scaling.desired.min(target.replicas) > order.to);
        if outcome.is_ok() && is_overtaken == Some(false) {
            self.note_written(&id, Some((order.if_generation, order.to)));
            outcome = self.write_count(&turn, &key, target, order.to).await;
        }
        if outcome.is_err() {
            self.note_written(&id, None);
        }
        // `core` repeats an order that has had no effect.
        if !matches!(outcome, Err(Error::Conflict(_))) {
            self.note_write(&id, &outcome);
        }
    }

    pub(crate) fn note_written(&self, id: &WorkloadId, written: Option<(Generation, u32)>) {
        self.with_watch(id, |watch| watch.scaling.written = written);
    }

    /// Only over the count that `target` has.
    async fn write_count(
        &self,
        turn: &Permit<'_>,
        key: &Key,
        mut target: Target,
        to: u32,
    ) -> Result<(), Error> {
        let path = target.scale_path(key);
        let mut version = target.resource_version.clone();
        let mut tries = 1;
        let answer = loop {
            let change =
                json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": to}});
            match turn.patch(&path, &change).await {
                Err(conflict @ Error::Conflict(_)) if tries < TRIES => {
                    let scale: Scale = turn.get(&path).await?;
                    if scale.spec.replicas != target.replicas {
                        return Err(conflict);
                    }
                    version = scale.metadata.resource_version;
                    tries += 1;
                }
                answer => break answer?,
            }
        };
        if target.discovered.is_some() {
            target.rescale(&parse(&answer)?);
            target.writer = None;
            self.edit(|cache| cache.put(key, Some(Item::Target(target.into()))));
        }
        Ok(())
    }

    /// Makes `victims`, and the pods that have no instance, the cheapest to delete, and no others.
    pub(crate) async fn mark(
        &self,
        turn: &Permit<'_>,
        id: &WorkloadId,
        victims: &[InstanceId],
    ) -> Result<(), Error> {
        let changes: Vec<_> = self.edit(|cache| {
            let Some(watch) = cache.watches.get(id) else { return Vec::new() };
            let kept = watch
                .lives
                .values()
                .filter(|record| !record.has_ended() && !victims.contains(&record.instance.id));
            let kept: std::collections::BTreeSet<_> = kept.map(|record| &record.object).collect();
            let pods = cache.pods(&watch.family).into_iter().filter(|pod| pod.is_active());
            pods.filter(|pod| pod.is_marked == kept.contains(&pod.key))
                .map(|pod| (pod.key.path(), !pod.is_marked))
                .collect()
        });
        for (path, is_victim) in changes {
            let change =
                json!({"metadata": {"annotations": {DELETION_COST: is_victim.then_some(DRAINED)}}});
            unless_gone(turn.patch(&path, &change).await)?;
        }
        Ok(())
    }

    pub(crate) async fn let_go(&self, watch: &WorkloadEntry) -> Result<(), Error> {
        let Some((target, count)) = self.edit(|cache| cache.last_count(watch)) else {
            return Ok(());
        };
        let turn = self.api.turn(Priority::Urgent).await;
        unless_gone(self.write_count(&turn, &watch.family, target, count).await)
    }
}
