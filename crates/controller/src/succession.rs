//! Following what another replica has stored, and taking over from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_core::{Durable, Origin, Submission};
use wakeline_io::{self as io, StoreError, Term, clock};

use crate::catalog::Entry;
use crate::{Change, Controller};

impl Controller {
    /// Begins to lead, from what the last leader has left. Not safe to cancel.
    pub async fn take_over(self: &Arc<Self>, term: Term) -> Result<(), StoreError> {
        self.reload(Some(term)).await?;
        self.clear_strays().await;
        Ok(())
    }

    /// Ends the mandate between changes, and returns when no write of a workload's is under way.
    pub async fn retire(&self) {
        let _catalog = self.catalog.lock().await;
        self.parts.mandate.revoke();
        for worker in self.workers() {
            worker.durable().await;
        }
    }

    /// For after the mandate has run out, from which moment each decision has been a follower's.
    pub fn step_down(&self) {
        if self.company.term.send_if_modified(|term| term.take().is_some()) {
            self.company.forget_leadership();
            self.parts.engine.start_over();
            self.ring_all();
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
        let contents = self.parts.store.load().await?;
        self.vault.replace_all(contents.secrets);
        self.ports.lock().reserve(contents.workloads.iter());
        let records =
            contents.workloads.into_iter().map(|record| (record.0.workload.id.clone(), record));
        let (deleted, mut stored) =
            records.partition::<BTreeMap<_, _>, _>(|(_, (_, durable))| durable.is_deleted);
        let (mut entries, mut writes, how) = (Vec::new(), Vec::new(), Submission::Read);

        for worker in self.workers().into_iter().filter(|worker| !worker.view().deleted) {
            let (here, own) = (worker.view().definition, worker.durable().await);
            let durable = match stored.remove(&here.workload.id) {
                Some((there, durable)) if there == here => durable,
                Some((definition, durable))
                    if [&definition.origin, &here.origin].contains(&&Origin::Api) =>
                {
                    worker.inherit(durable.clone(), None).await;
                    entries.push(Entry {
                        definition,
                        durable,
                        worker: Some(worker),
                        change: Change::Reconfigured,
                        how,
                    });
                    continue;
                }
                Some((_, durable)) => {
                    writes.push(io::Change::Redefine(here.clone()));
                    durable
                }
                None if here.origin == Origin::Api => {
                    self.withdraw(&worker).await;
                    continue;
                }
                None => {
                    // A store may drop a record once no command holds.
                    let fresh =
                        || Durable::new(Arc::clone(&here.workload.run), how.cause(), clock::wall());
                    let durable = if own.is_commanded() { fresh() } else { own.clone() };
                    writes.push(io::Change::Create(here.clone(), durable.clone()));
                    durable
                }
            };
            if term.is_some() || durable != own {
                worker.inherit(durable, Some(how)).await;
            }
        }
        catalog
            .unremoved
            .retain(|id| stored.get(id).is_some_and(|(it, _)| it.origin != Origin::Api));
        for id in &catalog.unremoved {
            stored.remove(id);
            writes.push(io::Change::Remove(id.clone()));
        }
        // One whose object has gone meanwhile is the leader's to delete.
        let is_to_run = |origin: &Origin| {
            *origin == Origin::Api || (term.is_some() && matches!(origin, Origin::Platform(_)))
        };
        for (id, (definition, durable)) in stored.extract_if(.., |_, (it, _)| is_to_run(&it.origin))
        {
            entries.push(Entry {
                definition,
                durable,
                worker: self.worker(&id),
                change: Change::Created,
                how,
            });
        }
        catalog.dormant = stored;
        self.install(entries, false).await;

        if term.is_some() {
            // One record that the store refuses must not leave the cluster without a leader.
            let secrets = std::mem::take(&mut catalog.unstored_secrets).into_iter().collect();
            let mut failure = self.vault.set_with(secrets, Vec::new()).await.err();
            for change in writes {
                failure = self.vault.write(vec![change]).await.err().or(failure);
            }
            failure.inspect(|error| {
                tracing::error!("not all that was read while following can be stored: {error}")
            });
            catalog.unremoved.clear();
            self.company.forget_leadership();
            self.parts.engine.start_over();
            self.company.term.send_replace(term);
            for (id, (definition, durable)) in deleted {
                if self.worker(&id).is_none_or(|worker| worker.view().deleted) {
                    self.finish_deleting(definition, durable).await;
                }
            }
            self.ring_all();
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
