//! Takes in new and changed definitions.

use std::collections::HashSet;
use std::sync::Arc;

use secrecy::SecretSlice;
use wakeline_core::WorkloadState;
use wakeline_model::{Definition, Origin, PersistedState, SubmitSource};
use wakeline_platform::{SecretId, StoreOp, clock};

use super::conflicts;
use super::outcome::{Accepted, AdmitOptions, Change, Rejected};
use super::registry::{Catalog, Entry, State};
use crate::reconciler::Reconciler;

pub(crate) async fn admit(
    catalog: &Arc<Catalog>,
    batch: Vec<Definition>,
    secrets: Vec<(SecretId, SecretSlice<u8>)>,
    options: AdmitOptions<'_>,
) -> Result<Vec<Accepted>, Rejected> {
    let env = &catalog.env;
    let ids: HashSet<_> = batch.iter().map(|definition| &definition.workload.id).collect();
    let mut state = catalog.lock_after_cleanup(|id| ids.contains(id)).await;
    let conflicts = conflicts::find(env, &state.index, &catalog.unreadable(), &batch, options);
    if !conflicts.is_empty() {
        return Err(Rejected::Conflicts(conflicts));
    }

    let is_applied = batch.iter().any(|definition| definition.origin == Origin::Api);
    let mut entries = Vec::with_capacity(batch.len());
    for definition in batch {
        entries.push(entry(catalog, &state, definition).await);
    }
    if options.dry_run {
        return Ok(entries.iter().map(dry_run).collect());
    }

    let should_store =
        if is_applied { env.peers.should_store(&Origin::Api)? } else { env.peers.leads() };
    if should_store {
        env.secrets
            .set_with(
                secrets,
                entries.iter().filter_map(|entry| store_op(catalog, entry)).collect(),
            )
            .await?;
    } else {
        state.unstored_secrets.extend(secrets);
    }
    for Entry { definition, reconciler, .. } in &entries {
        let id = &definition.workload.id;
        state.unloaded.remove(id);
        if should_store && catalog.is_unreadable(id) {
            // A workload that still runs has its state in memory.
            let loss = if reconciler.is_some() {
                ""
            } else {
                "; any pause and earlier revisions are lost"
            };
            tracing::warn!(
                "the unreadable record of {id} is replaced from {}{loss}",
                definition.origin
            );
            catalog.clear_unreadable(id);
        }
    }
    let accepted = catalog.install(&mut state, entries, options.try_now).await;
    drop(state);

    // A caller may go on to ask the platform, which by then has to have the first actions.
    if is_applied {
        for reconciler in accepted.iter().filter_map(|accepted| catalog.reconciler(&accepted.id)) {
            reconciler.flush().await;
        }
    }
    Ok(accepted)
}

pub(crate) async fn resume(catalog: &Arc<Catalog>, is_chosen: impl Fn(&Origin) -> bool) {
    let mut state = catalog.lock().await;
    let stored = state.unloaded.extract_if(.., |_, (definition, _)| is_chosen(&definition.origin));
    let entries = stored.map(|(_, (definition, persisted))| Entry {
        definition,
        persisted,
        reconciler: None,
        change: Change::Unchanged,
        source: SubmitSource::Watch,
    });
    let entries = entries.collect();
    catalog.install(&mut state, entries, false).await;
}

/// Finds what `definition` builds on: a running workload, a stored one, or nothing.
async fn entry(catalog: &Catalog, state: &State, mut definition: Definition) -> Entry {
    let workload = Arc::clone(&definition.workload);
    let source =
        if definition.origin == Origin::Api { SubmitSource::Apply } else { SubmitSource::Watch };
    let reconciler = catalog.reconciler(&workload.id);
    let (before, persisted) = match (&reconciler, state.unloaded.get(&workload.id)) {
        (Some(running), _) if !running.is_deleted() => {
            (Some(running.definition()), running.persisted().await)
        }
        (None, Some((before, persisted))) if before.origin == definition.origin => {
            (Some(before.clone()), persisted.clone())
        }
        (_, Some((_, persisted))) => {
            (None, persisted.clone().with_new_owner(&workload.run, source.cause(), clock::wall()))
        }
        (namesake, None) => {
            (None, first_state(catalog, &definition, source, namesake.as_deref()).await)
        }
    };
    let change = match before {
        None => Change::Created,
        Some(before) if before == definition => {
            // Keeping the copy that is in use frees the whole of what was just read.
            definition = before;
            Change::Unchanged
        }
        Some(_) => Change::Reconfigured,
    };
    Entry { definition, persisted, reconciler, change, source }
}

/// Makes the state of a new workload. Instances of a deleted `namesake` may still be stopping, so it
/// takes neither their revision numbers nor their ports away.
async fn first_state(
    catalog: &Catalog,
    definition: &Definition,
    source: SubmitSource,
    namesake: Option<&Reconciler>,
) -> PersistedState {
    let workload = &definition.workload;
    let observed = catalog.env.engine.observe(&workload.id).unwrap_or_default();
    let last_revision = observed.instances.iter().map(|instance| instance.revision).max();
    let mut persisted =
        PersistedState::new(Arc::clone(&workload.run), source.cause(), clock::wall())
            .numbered_after(last_revision);
    if let Some(namesake) = namesake {
        persisted.needs_ports = namesake.persisted().await.needs_ports;
    }
    persisted
}

fn store_op(catalog: &Catalog, entry: &Entry) -> Option<StoreOp> {
    // A record that cannot be read can only be replaced whole.
    let is_unreadable = catalog.is_unreadable(&entry.definition.workload.id);
    match if is_unreadable { Change::Created } else { entry.change } {
        Change::Created => Some(StoreOp::Create(entry.definition.clone(), entry.persisted.clone())),
        Change::Reconfigured | Change::Revised => Some(StoreOp::Redefine(entry.definition.clone())),
        Change::Unchanged => None,
    }
}

fn dry_run(entry: &Entry) -> Accepted {
    let workload = &entry.definition.workload;
    let mut state = WorkloadState::new(entry.persisted.clone());
    let is_revised = state.submit(&workload.run, entry.source, clock::wall()).is_some();
    Accepted {
        id: workload.id.clone(),
        change: entry.change.with_revision(is_revised),
        revision: state.persisted().target().number,
    }
}
