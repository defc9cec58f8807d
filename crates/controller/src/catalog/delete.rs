//! Deletes a workload: it loses its name and routes at once, and its instances when their work is done.

use std::collections::HashMap;
use std::sync::Arc;

use wakeline_model::{Origin, StartBlockerKind, Workload, WorkloadId, topological_order};
use wakeline_platform::{Engine, StoreOp};

use super::registry::{Catalog, State};
use crate::error::Error;
use crate::reconciler::Reconciler;

pub(crate) async fn delete(
    catalog: &Arc<Catalog>,
    id: &WorkloadId,
    origin: &Origin,
) -> Result<(), Error> {
    let env = &catalog.env;
    let mut state = catalog.lock().await;
    let running = catalog.reconciler(id).filter(|reconciler| !reconciler.is_deleted());
    let (definition, mut persisted) = if let Some(reconciler) = &running {
        let definition = reconciler.definition();
        if definition.origin != *origin && !is_removed(&*env.engine, id) {
            return Err(Error::Watched(id.clone(), definition.origin));
        }
        (definition, reconciler.persisted().await)
    } else if let Some(record) = state.unloaded.get(id) {
        record.clone()
    } else if catalog.reconciler(id).is_some() {
        return Err(Error::Deleted(id.clone()));
    } else if catalog.is_unreadable(id) {
        write(catalog, &mut state, id, origin, StoreOp::Remove(id.clone())).await?;
        return clean_up(catalog, state, id).await;
    } else {
        return Err(Error::Unknown(id.clone()));
    };

    // A record that stays tells the next run, or the next leader, that these instances are no orphans.
    let is_record_kept =
        env.peers.leads() && has_work_left(&*env.engine, &definition.workload, running.as_deref());
    persisted.is_deleted = is_record_kept;
    let op = if is_record_kept {
        StoreOp::Create(definition.clone(), persisted.clone())
    } else {
        StoreOp::Remove(id.clone())
    };
    write(catalog, &mut state, id, origin, op).await?;

    state.unloaded.remove(id);
    state.index.remove(id);
    match running {
        Some(reconciler) => catalog.withdraw(&mut state, &reconciler, is_record_kept).await,
        None if is_record_kept => catalog.resume_deletion(definition, persisted).await,
        None => return clean_up(catalog, state, id).await,
    }
    Ok(())
}

/// Returns whether the container whose labels defined the workload is gone. Anyone may then delete
/// the workload, since there are no labels left to change.
fn is_removed(engine: &dyn Engine, id: &WorkloadId) -> bool {
    let blocker = engine.observe(id).and_then(|observed| observed.start_blocker);
    blocker.is_some_and(|blocker| blocker.kind == StartBlockerKind::Removed)
}

/// Stores a deletion. A follower only notes it, for the case that it comes to lead.
async fn write(
    catalog: &Catalog,
    state: &mut State,
    id: &WorkloadId,
    origin: &Origin,
    op: StoreOp,
) -> Result<(), Error> {
    if catalog.env.peers.should_store(origin)? {
        catalog.env.store.write(vec![op]).await?;
        catalog.clear_unreadable(id);
    } else {
        state.unstored_removals.insert(id.clone());
    }
    Ok(())
}

/// Ends the deletion of a workload that has no reconciler.
async fn clean_up(
    catalog: &Arc<Catalog>,
    state: tokio::sync::MutexGuard<'_, State>,
    id: &WorkloadId,
) -> Result<(), Error> {
    tracing::info!("{id} is deleted");
    catalog.begin_cleanup(&state, id);
    drop(state);
    catalog.wait_for_cleanups(|other| other == id).await;
    Ok(())
}

pub(crate) async fn delete_now(
    catalog: &Arc<Catalog>,
    id: &WorkloadId,
    origin: &Origin,
) -> Result<(), Error> {
    if !catalog.reconciler(id).is_some_and(|reconciler| reconciler.is_deleted()) {
        delete(catalog, id, origin).await?;
    }
    if let Some(reconciler) = catalog.reconciler(id) {
        reconciler.terminate_now().await;
        reconciler.flush().await;
    }
    Ok(())
}

pub(crate) async fn remove_orphans(catalog: &Arc<Catalog>) {
    let state = catalog.lock().await;
    for id in catalog.env.engine.workloads() {
        let is_known = catalog.reconciler(&id).is_some()
            || state.unloaded.contains_key(&id)
            || catalog.is_unreadable(&id);
        if !is_known && catalog.env.peers.leads() {
            catalog.begin_cleanup(&state, &id);
        }
    }
}

pub(crate) fn sort_dependents_first(catalog: &Catalog, ids: &mut [WorkloadId]) {
    let workloads: Vec<_> =
        ids.iter().filter_map(|id| Some(catalog.reconciler(id)?.workload())).collect();
    let workloads: Vec<_> = workloads.iter().map(|workload| &**workload).collect();
    let order = topological_order(&workloads).unwrap_or_default();
    let positions: HashMap<_, _> =
        order.into_iter().rev().map(|index| &workloads[index].id).zip(0_usize..).collect();
    ids.sort_by_key(|id| positions.get(id).copied());
}

fn has_work_left(
    engine: &dyn Engine,
    workload: &Workload,
    reconciler: Option<&Reconciler>,
) -> bool {
    // The reconciler also knows the jobs whose starts have not reached the engine yet.
    let has_planned_work =
        reconciler.is_some_and(|reconciler| reconciler.snapshot().work_left().is_some());
    workload.has_open_ended_work()
        && match engine.observe(&workload.id) {
            Some(observed) => {
                !observed.is_adopted && (observed.has_live_instance() || has_planned_work)
            }
            None => workload.run.adopt.is_none(),
        }
}
