//! Deleting a workload: it loses its name and routes at once, and its instances when their work is done.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_model::{Definition, Origin, PersistedState, Workload, WorkloadId, topological_order};
use wakeline_platform::StoreOp;

use crate::reconciler::{Reconciler, StopReason};
use crate::{Controller, Error};

impl Controller {
    /// Forgets a workload at once, and drains and stops its instances afterwards. `origin` is who
    /// asks; anyone may delete a dormant workload. Not safe to cancel.
    pub async fn delete(self: &Arc<Self>, id: &WorkloadId, origin: &Origin) -> Result<(), Error> {
        let mut catalog = self.catalog.lock().await;
        let reconciler = self.reconciler(id).filter(|reconciler| !reconciler.view().deleted);
        let (definition, mut persisted) = match (&reconciler, catalog.dormant.get(id)) {
            (Some(reconciler), _) => (reconciler.view().definition, reconciler.persisted().await),
            (None, Some(record)) => record.clone(),
            (None, None) if self.reconciler(id).is_some() => {
                return Err(Error::Deleted(id.clone()));
            }
            (None, None) => return Err(Error::Unknown(id.clone())),
        };
        if reconciler.is_some() && definition.origin != *origin {
            return Err(Error::Watched(id.clone(), definition.origin));
        }
        // The record tells the next run, or the next leader, that these instances are no orphans.
        persisted.is_deleted = self.leads() && self.has_work_left(&definition.workload);
        if !self.stores(origin)? {
            catalog.unremoved.insert(id.clone());
        } else if persisted.is_deleted {
            let change = StoreOp::Create(definition.clone(), persisted.clone());
            self.secret_store.write(vec![change]).await?;
        } else {
            self.secret_store.write(vec![StoreOp::Remove(id.clone())]).await?;
        }

        catalog.dormant.remove(id);
        match reconciler {
            Some(reconciler) => {
                if persisted.is_deleted {
                    reconciler.mark_deleted().await;
                }
                self.withdraw(&reconciler).await;
            }
            None if persisted.is_deleted => self.finish_deleting(definition, persisted).await,
            None => {
                tracing::info!("{id} is deleted");
                self.cleanup(id).await;
            }
        }
        Ok(())
    }

    /// The same, but that the instances are signalled at once. It also ends the wait for a workload
    /// that has been deleted already.
    pub async fn delete_now(
        self: &Arc<Self>,
        id: &WorkloadId,
        origin: &Origin,
    ) -> Result<(), Error> {
        if !self.reconciler(id).is_some_and(|reconciler| reconciler.view().deleted) {
            self.delete(id, origin).await?;
        }
        if let Some(reconciler) = self.reconciler(id) {
            reconciler.force_close().await;
        }
        Ok(())
    }

    /// Puts `ids` in the order to delete them in, so that none goes before what needs it.
    pub fn dependents_first(&self, ids: &mut [WorkloadId]) {
        let workloads: Vec<_> = ids
            .iter()
            .filter_map(|id| Some(self.reconciler(id)?.view().definition.workload))
            .collect();
        let workloads: Vec<_> = workloads.iter().map(|workload| &**workload).collect();
        let order = topological_order(&workloads).unwrap_or_default();
        let places: HashMap<_, _> =
            order.into_iter().rev().map(|index| &workloads[index].id).zip(0_usize..).collect();
        ids.sort_by_key(|id| places.get(id).copied());
    }

    fn has_work_left(&self, workload: &Workload) -> bool {
        workload.has_open_ended_work()
            && self
                .deps
                .engine
                .observe(&workload.id)
                .map_or(workload.run.adopt.is_none(), |observed| {
                    !observed.is_adopted && observed.has_live_instance()
                })
    }

    /// Looks after the instances of a workload that was deleted while they had work.
    pub(crate) async fn finish_deleting(
        self: &Arc<Self>,
        definition: Definition,
        persisted: PersistedState,
    ) {
        if let Some(reconciler) = self.reconciler(&definition.workload.id) {
            reconciler.inherit(persisted, None).await;
            return reconciler.close(StopReason::Delete).await;
        }
        let reconciler = Reconciler::new(self, definition.clone(), persisted);
        self.reconcilers.write().insert(definition.workload.id.clone(), Arc::clone(&reconciler));
        self.update_graph(None, Some(&definition.workload));
        reconciler.watch();
        reconciler.close(StopReason::Delete).await;
        tokio::spawn(reconciler.run());
    }

    pub(crate) async fn withdraw(&self, reconciler: &Reconciler) {
        let Workload { id, route, .. } = &*reconciler.view().definition.workload;
        self.deps.observer.deleted(id);
        if let Some(route) = route {
            self.deps.gateway.withdraw(route, None, &reconciler.service);
        }
        // A workload that is deleted with it may need it for as long as its own work lasts.
        if !self.is_needed_by_deleted(&reconciler.view().definition.workload) {
            self.deps.gateway.withdraw_key(id, &reconciler.service);
        }
        reconciler.close(StopReason::Delete).await;
        match reconciler.view().work_left() {
            Some(work) => tracing::info!("{id} is deleted; {work}"),
            None => tracing::info!("{id} is deleted"),
        }
    }

    pub(crate) fn is_needed_by_deleted(&self, workload: &Workload) -> bool {
        let dependent = self.dependencies(workload).needed_by.and_then(|id| self.reconciler(&id));
        dependent.is_some_and(|reconciler| reconciler.view().deleted)
    }

    /// Drops the reconciler of a deleted workload, unless it has been defined again meanwhile.
    pub(crate) async fn finalize(&self, reconciler: &Reconciler) -> bool {
        let _catalog = self.catalog.lock().await;
        let view = reconciler.view();
        let id = &view.definition.workload.id;
        if !view.deleted || !reconciler.is_empty() {
            return false;
        }
        if reconciler.persisted().await.is_deleted && self.leads() {
            // A record that stays is found to have no instances by the next run.
            let removed = self.secret_store.write(vec![StoreOp::Remove(id.clone())]).await;
            removed.unwrap_or_else(|error| tracing::warn!("{id}: {error}"));
        }
        self.reconcilers.write().remove(id);
        self.deps.gateway.withdraw_key(id, &reconciler.service);
        reconciler.close_ports().await;
        self.update_graph(Some(&view.definition.workload), None);
        self.cleanup(id).await;
        true
    }

    /// Instances that no stored workload owns are what an interrupted deletion left behind, and go.
    pub async fn remove_orphans(&self) {
        let catalog = self.catalog.lock().await;
        for id in self.deps.engine.workloads() {
            if self.leads() && self.reconciler(&id).is_none() && !catalog.dormant.contains_key(&id)
            {
                self.cleanup(&id).await;
            }
        }
    }

    /// For a workload with no reconciler. The logs of instances that still run go at the next start.
    async fn cleanup(&self, id: &WorkloadId) {
        let engine = &self.deps.engine;
        self.peers.forget(id);
        if !self.leads() {
            return engine.unwatch(id);
        }
        let own = engine.observe(id).filter(|observed| !observed.is_adopted).unwrap_or_default();
        if own.has_live_instance() {
            self.signal_instances(id).await;
        } else if let Err(error) = engine.remove(id).await {
            tracing::warn!("{id}: {error}");
        }
    }
}
