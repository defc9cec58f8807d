//! Which workloads exist, who owns each name and route, and how that changes.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use secrecy::SecretSlice;
use wakeline_model::{
    Definition, Diagnostic, Origin, PersistedState, RevisionNumber, SubmitSource, Workload,
    WorkloadId,
};
use wakeline_platform::{self as io, SecretId, StoreError, Tenancy, clock};

use crate::Controller;
use crate::reconciler::Reconciler;

pub(crate) struct Catalog {
    /// Stored, and not running: their files have not been read in this run.
    pub(crate) dormant: BTreeMap<WorkloadId, (Definition, PersistedState)>,
    /// What a follower has read, and has to store if it comes to lead.
    pub(crate) unremoved: HashSet<WorkloadId>,
    pub(crate) unstored_secrets: BTreeMap<SecretId, SecretSlice<u8>>,
}

impl Catalog {
    pub(crate) fn new(stored: Vec<(Definition, PersistedState)>) -> Self {
        Self {
            unremoved: HashSet::new(),
            unstored_secrets: BTreeMap::new(),
            dormant: stored
                .into_iter()
                .map(|record| (record.0.workload.id.clone(), record))
                .collect(),
        }
    }
}

/// What to do with a batch of definitions.
#[derive(Clone, Copy, Default)]
pub struct AdmitOptions<'a> {
    pub dry_run: bool,
    /// Try an untried revision even of a new or sleeping workload.
    pub try_now: bool,
    /// Have the platform run the job files, as `nomad job run` would.
    pub submit: bool,
    /// Workloads that have left their files, whose names and routes the batch may take.
    pub departed: &'a [WorkloadId],
    /// Set where the batch's author is not the operator, and so may take no host of anyone else's.
    pub tenancy: Option<Tenancy>,
}

#[derive(Debug)]
pub struct Accepted {
    pub id: WorkloadId,
    pub change: Change,
    pub revision: RevisionNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    /// Its `run` made a revision.
    Revised,
    Reconfigured,
    Unchanged,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Revised => "revised",
            Self::Reconfigured => "reconfigured",
            Self::Unchanged => "unchanged",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    /// Each with the index of the definition at fault.
    #[error("it conflicts with what is running")]
    Conflicts(Vec<(usize, Diagnostic)>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Controller {
    /// Takes in all of `batch`, with the secrets that its files have, or none of it. Not safe to cancel.
    pub async fn admit(
        self: &Arc<Self>,
        batch: Vec<Definition>,
        secrets: Vec<(SecretId, SecretSlice<u8>)>,
        options: AdmitOptions<'_>,
    ) -> Result<Vec<Accepted>, Rejected> {
        let mut catalog = self.catalog.lock().await;
        let conflicts = self.conflicts(&catalog, &batch, options);
        if !conflicts.is_empty() {
            return Err(Rejected::Conflicts(conflicts));
        }

        let mut writes = Vec::new();
        let mut entries = Vec::with_capacity(batch.len());
        for definition in batch {
            let (entry, write) = self.entry(&catalog, definition).await;
            writes.extend(write);
            entries.push(entry);
        }
        if options.dry_run {
            return Ok(entries.iter().map(Entry::forecast).collect());
        }
        if entries
            .iter()
            .try_fold(self.leads(), |_, entry| self.stores(&entry.definition.origin))?
        {
            self.secret_store.set_with(secrets, writes).await?;
        } else {
            catalog.unstored_secrets.extend(secrets);
        }
        for entry in &entries {
            catalog.dormant.remove(&entry.definition.workload.id);
        }
        Ok(self.install(entries, options.try_now).await)
    }

    /// Runs what was applied in earlier runs and, `with_platform`, what was last read from there.
    pub async fn resume(self: &Arc<Self>, with_platform: bool) {
        let mut catalog = self.catalog.lock().await;
        let applied =
            catalog.dormant.extract_if(.., |_, (definition, _)| match definition.origin {
                Origin::Api => true,
                Origin::Platform(_) => with_platform,
                Origin::File(_) => false,
            });
        let entries = applied.map(|(_, (definition, persisted))| Entry {
            definition,
            persisted,
            reconciler: None,
            change: Change::Unchanged,
            how: SubmitSource::Watch,
        });
        self.install(entries.collect(), false).await;
    }

    /// What `definition` builds on, and what the store has to be told about it.
    async fn entry(
        &self,
        catalog: &Catalog,
        definition: Definition,
    ) -> (Entry, Option<io::StoreOp>) {
        let Workload { id, run, .. } = &*definition.workload;
        let how = if definition.origin == Origin::Api {
            SubmitSource::Apply
        } else {
            SubmitSource::Watch
        };
        let reconciler = self.reconciler(id);
        let (before, persisted) = match (&reconciler, catalog.dormant.get(id)) {
            (Some(reconciler), _) if !reconciler.view().deleted => {
                (Some(reconciler.view().definition), reconciler.persisted().await)
            }
            (None, Some((before, persisted))) if before.origin == definition.origin => {
                (Some(before.clone()), persisted.clone())
            }
            (None, Some((_, persisted))) => {
                (None, persisted.clone().with_new_owner(run, how.cause(), clock::wall()))
            }
            _ => {
                // Instances of a deleted namesake may still be stopping.
                let observed = self.deps.engine.observe(id).unwrap_or_default();
                let last = observed.instances.iter().map(|instance| instance.revision).max();
                let mut persisted =
                    PersistedState::new(Arc::clone(run), how.cause(), clock::wall())
                        .numbered_after(last);
                if let Some(namesake) = &reconciler {
                    persisted.needs_ports = namesake.persisted().await.needs_ports;
                }
                (None, persisted)
            }
        };
        let (definition, change, write) = match before {
            None => (
                definition.clone(),
                Change::Created,
                Some(io::StoreOp::Create(definition, persisted.clone())),
            ),
            // Keeping the copy that is in use frees the whole of what was just read.
            Some(before) if before == definition => (before, Change::Unchanged, None),
            Some(_) => {
                (definition.clone(), Change::Reconfigured, Some(io::StoreOp::Redefine(definition)))
            }
        };
        (Entry { definition, persisted, reconciler, change, how }, write)
    }

    pub(crate) async fn install(
        self: &Arc<Self>,
        entries: Vec<Entry>,
        try_now: bool,
    ) -> Vec<Accepted> {
        let mut accepted = Vec::new();
        let mut withdrawals = Vec::new();
        let mut tied = Vec::new();
        for Entry { definition, persisted, reconciler: existing, change, how } in entries {
            let workload = Arc::clone(&definition.workload);
            let id = workload.id.clone();
            // Saving a file must not reset the back-off of the workloads in it that did not change.
            if let Some(reconciler) = existing
                .as_ref()
                .filter(|_| change == Change::Unchanged && how == SubmitSource::Watch)
            {
                // It may be back from a short absence, in which another workload took its routes.
                workload
                    .route
                    .iter()
                    .for_each(|route| self.deps.gateway.route(route, &reconciler.service));
                accepted.push(Accepted { id, change, revision: persisted.target().number });
                continue;
            }
            let reconciler = match existing.clone() {
                Some(reconciler) if change == Change::Created => {
                    reconciler.recreate(persisted).await;
                    reconciler
                }
                Some(reconciler) => reconciler,
                None => Reconciler::new(self, definition.clone(), persisted),
            };
            let before = reconciler.view().definition.workload;
            let (revised, revision) = reconciler.redefine(definition, how, try_now).await;
            reconciler.service.set_needed(self.graph.read().is_needed(&id));
            if let Some(route) = &workload.route {
                self.deps.gateway.route(route, &reconciler.service);
            }
            self.deps.observer.defined(&reconciler);
            tied.push((existing.is_some().then(|| Arc::clone(&before)), Arc::clone(&workload)));
            if existing.is_some() {
                withdrawals.push((before, workload, Arc::clone(&reconciler)));
            } else {
                self.reconcilers.write().insert(id.clone(), Arc::clone(&reconciler));
                tokio::spawn(Arc::clone(&reconciler).run());
            }
            // From here on, whoever opens a port for it finds the reconciler and does this itself.
            if self.deps.routes_by_key || self.has_port_for(&id) {
                self.deps.gateway.route_by_key(&id, &reconciler.service);
            }
            let change =
                if revised && change != Change::Created { Change::Revised } else { change };
            accepted.push(Accepted { id, change, revision });
        }
        for (before, after) in tied {
            self.update_graph(before.as_deref(), Some(&after));
        }
        // Last, so that a host which moves from one workload to another is never without a route.
        for (before, after, reconciler) in withdrawals {
            if let Some(route) = &before.route {
                self.deps.gateway.withdraw(route, after.route.as_ref(), &reconciler.service);
            }
        }
        accepted
    }
}

/// A definition that has been found free of conflicts.
pub(crate) struct Entry {
    pub(crate) definition: Definition,
    pub(crate) persisted: PersistedState,
    pub(crate) reconciler: Option<Arc<Reconciler>>,
    pub(crate) change: Change,
    pub(crate) how: SubmitSource,
}

impl Entry {
    fn forecast(&self) -> Accepted {
        let mut memory = wakeline_core::WorkloadState::new(self.persisted.clone());
        let revised =
            memory.submit(&self.definition.workload.run, self.how, clock::wall()).is_some();
        Accepted {
            id: self.definition.workload.id.clone(),
            change: if revised && self.change != Change::Created {
                Change::Revised
            } else {
                self.change
            },
            revision: memory.persisted().target().number,
        }
    }
}
