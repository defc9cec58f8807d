//! Deleting a workload: it loses its name and routes at once, and its instances when their work is done.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_core::{Definition, Durable, Origin, Phase, Workload, WorkloadId, in_order_of_need};
use wakeline_io::Change;

use crate::worker::{Closing, Worker};
use crate::{Controller, Error};

impl Controller {
    /// Forgets a workload at once, and drains and stops its instances afterwards. `origin` is who
    /// asks; anyone may delete a dormant workload. Not safe to cancel.
    pub async fn delete(self: &Arc<Self>, id: &WorkloadId, origin: &Origin) -> Result<(), Error> {
        let mut catalog = self.catalog.lock().await;
        let worker = self.worker(id).filter(|worker| !worker.view().deleted);
        let (definition, mut durable) = match (&worker, catalog.dormant.get(id)) {
            (Some(worker), _) => (worker.view().definition, worker.durable().await),
            (None, Some(record)) => record.clone(),
            (None, None) if self.worker(id).is_some() => return Err(Error::Deleted(id.clone())),
            (None, None) => return Err(Error::Unknown(id.clone())),
        };
        if worker.is_some() && definition.origin != *origin {
            return Err(Error::Watched(id.clone(), definition.origin));
        }
        // The record tells the next run, or the next leader, that these instances are no strays.
        durable.is_deleted = self.leads() && self.has_work_left(&definition.workload);
        if !self.stores(origin)? {
            catalog.unremoved.insert(id.clone());
        } else if durable.is_deleted {
            let change = Change::Create(definition.clone(), durable.clone());
            self.vault.write(vec![change]).await?;
        } else {
            self.vault.write(vec![Change::Remove(id.clone())]).await?;
        }

        catalog.dormant.remove(id);
        match worker {
            Some(worker) if durable.is_deleted => {
                worker.mark_deleted().await;
                self.withdraw(&worker).await;
            }
            Some(worker) => self.withdraw(&worker).await,
            None if durable.is_deleted => self.finish_deleting(definition, durable).await,
            None => {
                tracing::info!("{id} is deleted");
                self.clear_away(id).await;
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
        if !self.worker(id).is_some_and(|worker| worker.view().deleted) {
            self.delete(id, origin).await?;
        }
        if let Some(worker) = self.worker(id) {
            worker.force_close().await;
        }
        Ok(())
    }

    /// Puts `ids` in the order to delete them in, so that none goes before what needs it.
    pub fn dependents_first(&self, ids: &mut [WorkloadId]) {
        let workloads: Vec<_> =
            ids.iter().filter_map(|id| Some(self.worker(id)?.view().definition.workload)).collect();
        let workloads: Vec<_> = workloads.iter().map(|workload| &**workload).collect();
        let order = in_order_of_need(&workloads).unwrap_or_default();
        let places: HashMap<_, _> =
            order.into_iter().rev().map(|index| &workloads[index].id).zip(0_usize..).collect();
        ids.sort_by_key(|id| places.get(id).copied());
    }

    fn has_work_left(&self, workload: &Workload) -> bool {
        workload.has_open_ended_work()
            && self.parts.engine.seen(&workload.id).map_or(workload.run.adopt.is_none(), |seen| {
                let mut instances = seen.instances.iter();
                !seen.is_adopted && instances.any(|each| !matches!(each.phase, Phase::Ended(_)))
            })
    }

    /// Looks after the instances of a workload that was deleted while they had work.
    pub(crate) async fn finish_deleting(
        self: &Arc<Self>,
        definition: Definition,
        durable: Durable,
    ) {
        if let Some(worker) = self.worker(&definition.workload.id) {
            worker.inherit(durable, None).await;
            return worker.close(Closing::ForGood).await;
        }
        let worker = Worker::new(self, definition.clone(), durable);
        self.workers.write().insert(definition.workload.id.clone(), Arc::clone(&worker));
        self.retie(None, Some(&definition.workload));
        worker.watch();
        worker.close(Closing::ForGood).await;
        tokio::spawn(worker.run());
    }

    pub(crate) async fn withdraw(&self, worker: &Worker) {
        let Workload { id, route, .. } = &*worker.view().definition.workload;
        self.parts.observer.deleted(id);
        if let Some(route) = route {
            self.parts.gateway.withdraw(route, None, &worker.lane);
        }
        // A workload that is deleted with it may need it for as long as its own work lasts.
        if !self.is_needed_by_deleted(&worker.view().definition.workload) {
            self.parts.gateway.withdraw_key(id, &worker.lane);
        }
        worker.close(Closing::ForGood).await;
        match worker.view().work_left() {
            Some(work) => tracing::info!("{id} is deleted; {work}"),
            None => tracing::info!("{id} is deleted"),
        }
    }

    pub(crate) fn is_needed_by_deleted(&self, workload: &Workload) -> bool {
        let dependent = self.ties(workload).needed_by.and_then(|id| self.worker(&id));
        dependent.is_some_and(|worker| worker.view().deleted)
    }

    /// Drops the worker of a deleted workload, unless it has been defined again meanwhile.
    pub(crate) async fn bury(&self, worker: &Worker) -> bool {
        let _catalog = self.catalog.lock().await;
        let view = worker.view();
        let id = &view.definition.workload.id;
        if !view.deleted || !worker.is_empty() {
            return false;
        }
        if worker.durable().await.is_deleted && self.leads() {
            // A record that stays is found to have no instances by the next run.
            let removed = self.vault.write(vec![Change::Remove(id.clone())]).await;
            removed.unwrap_or_else(|error| tracing::warn!("{id}: {error}"));
        }
        self.workers.write().remove(id);
        self.parts.gateway.withdraw_key(id, &worker.lane);
        worker.close_ports().await;
        self.retie(Some(&view.definition.workload), None);
        self.clear_away(id).await;
        true
    }

    /// Instances that no stored workload owns are what an interrupted deletion left behind, and go.
    pub async fn clear_strays(&self) {
        let catalog = self.catalog.lock().await;
        for id in self.parts.engine.workloads() {
            if self.leads() && self.worker(&id).is_none() && !catalog.dormant.contains_key(&id) {
                self.clear_away(&id).await;
            }
        }
    }

    /// For a workload with no worker. The logs of instances that still run go at the next start.
    async fn clear_away(&self, id: &WorkloadId) {
        let engine = &self.parts.engine;
        self.company.disown(id);
        if !self.leads() {
            return engine.unwatch(id);
        }
        let own = engine.seen(id).filter(|seen| !seen.is_adopted).unwrap_or_default();
        if !own.instances.iter().all(|i| matches!(i.phase, Phase::Ended(_))) {
            self.signal_instances(id).await;
        } else if let Err(error) = engine.remove(id).await {
            tracing::warn!("{id}: {error}");
        }
    }
}
