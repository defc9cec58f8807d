//! Following what another replica has stored, and taking over from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_model::{Origin, PersistedState, SubmitSource};
use wakeline_platform::{self as io, StoreError, Term, clock};

use crate::catalog::Entry;
use crate::{Change, Controller};

impl Controller {
    /// Begins to lead, from what the last leader has left. Not safe to cancel.
    pub async fn take_over(self: &Arc<Self>, term: Term) -> Result<(), StoreError> {
        self.reload(Some(term)).await?;
        self.remove_orphans().await;
        Ok(())
    }

    /// Ends the leader lease between changes, and returns when no write of a workload's is under way.
    pub async fn retire(&self) {
        let _catalog = self.catalog.lock().await;
        self.deps.leader_lease.revoke();
        for reconciler in self.reconcilers() {
            reconciler.persisted().await;
        }
    }

    /// For after the leader lease has run out, from which moment each decision has been a follower's.
    pub fn step_down(&self) {
        if self.peers.term.send_if_modified(|term| term.take().is_some()) {
            self.peers.forget_leadership();
            self.deps.engine.on_role_change();
            self.notify_all();
        }
    }

    /// Takes in what the leader has stored. Not safe to cancel.
    pub async fn catch_up(self: &Arc<Self>) -> Result<(), StoreError> {
        self.reload(None).await
    }

    /// What was applied is as the store has it. Files and the platform's objects are as they were read here.
    async fn reload(self: &Arc<Self>, term: Option<Term>) -> Result<(), StoreError> {
        let mut catalog = self.catalog.lock().await;
        if self.leads() {
            return Ok(());
        }
        let contents = self.deps.store.load().await?;
        self.secret_store.replace_all(contents.secrets);
        self.ports.lock().reserve(contents.workloads.iter());
        let records =
            contents.workloads.into_iter().map(|record| (record.0.workload.id.clone(), record));
        let (deleted, mut stored) =
            records.partition::<BTreeMap<_, _>, _>(|(_, (_, persisted))| persisted.is_deleted);
        let mut entries = Vec::new();
        let mut writes = Vec::new();
        let how = SubmitSource::Watch;

        for reconciler in
            self.reconcilers().into_iter().filter(|reconciler| !reconciler.view().deleted)
        {
            let here = reconciler.view().definition;
            let own = reconciler.persisted().await;
            let persisted = match stored.remove(&here.workload.id) {
                Some((there, persisted)) if there == here => persisted,
                Some((definition, persisted))
                    if [&definition.origin, &here.origin].contains(&&Origin::Api) =>
                {
                    reconciler.inherit(persisted.clone(), None).await;
                    entries.push(Entry {
                        definition,
                        persisted,
                        reconciler: Some(reconciler),
                        change: Change::Reconfigured,
                        how,
                    });
                    continue;
                }
                Some((_, persisted)) => {
                    writes.push(io::StoreOp::Redefine(here.clone()));
                    persisted
                }
                None if here.origin == Origin::Api => {
                    self.withdraw(&reconciler).await;
                    continue;
                }
                None => {
                    // A store may drop a record once no command holds.
                    let fresh = || {
                        PersistedState::new(
                            Arc::clone(&here.workload.run),
                            how.cause(),
                            clock::wall(),
                        )
                    };
                    let persisted = if own.has_overrides() { fresh() } else { own.clone() };
                    writes.push(io::StoreOp::Create(here.clone(), persisted.clone()));
                    persisted
                }
            };
            if term.is_some() || persisted != own {
                reconciler.inherit(persisted, Some(how)).await;
            }
        }
        catalog.unremoved.retain(|id| {
            stored.get(id).is_some_and(|(definition, _)| definition.origin != Origin::Api)
        });
        for id in &catalog.unremoved {
            stored.remove(id);
            writes.push(io::StoreOp::Remove(id.clone()));
        }
        // One whose object has gone meanwhile is the leader's to delete.
        let is_to_run = |origin: &Origin| {
            *origin == Origin::Api || (term.is_some() && matches!(origin, Origin::Platform(_)))
        };
        for (id, (definition, persisted)) in
            stored.extract_if(.., |_, (definition, _)| is_to_run(&definition.origin))
        {
            entries.push(Entry {
                definition,
                persisted,
                reconciler: self.reconciler(&id),
                change: Change::Created,
                how,
            });
        }
        catalog.dormant = stored;
        self.install(entries, false).await;

        if term.is_some() {
            // One record that the store refuses must not leave the cluster without a leader.
            let secrets = std::mem::take(&mut catalog.unstored_secrets).into_iter().collect();
            let mut failure = self.secret_store.set_with(secrets, Vec::new()).await.err();
            for change in writes {
                failure = self.secret_store.write(vec![change]).await.err().or(failure);
            }
            failure.inspect(|error| {
                tracing::error!("not all that was read while following can be stored: {error}")
            });
            catalog.unremoved.clear();
            self.peers.forget_leadership();
            self.deps.engine.on_role_change();
            self.peers.term.send_replace(term);
            for (id, (definition, persisted)) in deleted {
                if self.reconciler(&id).is_none_or(|reconciler| reconciler.view().deleted) {
                    self.finish_deleting(definition, persisted).await;
                }
            }
            self.notify_all();
        }
        Ok(())
    }

    /// What is read from files and platforms is the leader's to store. What a caller hands in must not be lost.
    pub(crate) fn stores(&self, origin: &Origin) -> Result<bool, StoreError> {
        match self.leads() {
            false if *origin == Origin::Api => {
                Err(StoreError("this replica has just ceased to lead; try again".into()))
            }
            leads => Ok(leads),
        }
    }
}
