//! Which workloads exist, who owns each name and route, and how that changes.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use secrecy::SecretSlice;
use wakeline_core::{
    Definition, Durable, Objection, Origin, RevisionNumber, Submission, Workload, WorkloadId,
};
use wakeline_io::{self as io, SecretId, StoreError, Tenancy, clock};

use crate::Controller;
use crate::worker::Worker;

pub(crate) struct Catalog {
    /// Stored, and not running: their files have not been read in this run.
    pub(crate) dormant: BTreeMap<WorkloadId, (Definition, Durable)>,
    /// What a follower has read, and has to store if it comes to lead.
    pub(crate) unremoved: HashSet<WorkloadId>,
    pub(crate) unstored_secrets: BTreeMap<SecretId, SecretSlice<u8>>,
}

impl Catalog {
    pub(crate) fn new(stored: Vec<(Definition, Durable)>) -> Self {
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
pub struct Intent<'a> {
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
    Conflicts(Vec<(usize, Objection)>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Controller {
    /// Takes in all of `batch`, with the secrets that its files have, or none of it. Not safe to cancel.
    pub async fn admit(
        self: &Arc<Self>,
        batch: Vec<Definition>,
        secrets: Vec<(SecretId, SecretSlice<u8>)>,
        intent: Intent<'_>,
    ) -> Result<Vec<Accepted>, Rejected> {
        let mut catalog = self.catalog.lock().await;
        let conflicts = self.conflicts(&catalog, &batch, intent);
        if !conflicts.is_empty() {
            return Err(Rejected::Conflicts(conflicts));
        }

        let (mut writes, mut entries) = (Vec::new(), Vec::with_capacity(batch.len()));
        for definition in batch {
            let (entry, write) = self.entry(&catalog, definition).await;
            writes.extend(write);
            entries.push(entry);
        }
        if intent.dry_run {
            return Ok(entries.iter().map(Entry::forecast).collect());
        }
        if entries.iter().try_fold(self.leads(), |_, it| self.stores(&it.definition.origin))? {
            self.vault.set_with(secrets, writes).await?;
        } else {
            catalog.unstored_secrets.extend(secrets);
        }
        for entry in &entries {
            catalog.dormant.remove(&entry.definition.workload.id);
        }
        Ok(self.install(entries, intent.try_now).await)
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
        let entries = applied.map(|(_, (definition, durable))| Entry {
            definition,
            durable,
            worker: None,
            change: Change::Unchanged,
            how: Submission::Read,
        });
        self.install(entries.collect(), false).await;
    }

    /// What `definition` builds on, and what the store has to be told about it.
    async fn entry(
        &self,
        catalog: &Catalog,
        definition: Definition,
    ) -> (Entry, Option<io::Change>) {
        let Workload { id, run, .. } = &*definition.workload;
        let how =
            if definition.origin == Origin::Api { Submission::Applied } else { Submission::Read };
        let worker = self.worker(id);
        let (before, durable) = match (&worker, catalog.dormant.get(id)) {
            (Some(worker), _) if !worker.view().deleted => {
                (Some(worker.view().definition), worker.durable().await)
            }
            (None, Some((before, durable))) if before.origin == definition.origin => {
                (Some(before.clone()), durable.clone())
            }
            (None, Some((_, durable))) => {
                (None, durable.clone().passed_on(run, how.cause(), clock::wall()))
            }
            _ => {
                // Instances of a deleted namesake may still be stopping.
                let seen = self.parts.engine.seen(id).unwrap_or_default();
                let last = seen.instances.iter().map(|instance| instance.revision).max();
                let mut durable =
                    Durable::new(Arc::clone(run), how.cause(), clock::wall()).numbered_after(last);
                if let Some(namesake) = &worker {
                    durable.needs_ports = namesake.durable().await.needs_ports;
                }
                (None, durable)
            }
        };
        let (definition, change, write) = match before {
            None => (
                definition.clone(),
                Change::Created,
                Some(io::Change::Create(definition, durable.clone())),
            ),
            // Keeping the copy that is in use frees the whole of what was just read.
            Some(before) if before == definition => (before, Change::Unchanged, None),
            Some(_) => {
                (definition.clone(), Change::Reconfigured, Some(io::Change::Redefine(definition)))
            }
        };
        (Entry { definition, durable, worker, change, how }, write)
    }

    pub(crate) async fn install(
        self: &Arc<Self>,
        entries: Vec<Entry>,
        try_now: bool,
    ) -> Vec<Accepted> {
        let (mut accepted, mut withdrawals, mut tied) = (Vec::new(), Vec::new(), Vec::new());
        for Entry { definition, durable, worker: existing, change, how } in entries {
            let workload = Arc::clone(&definition.workload);
            let id = workload.id.clone();
            // Saving a file must not reset the back-off of the workloads in it that did not change.
            if let Some(worker) =
                existing.as_ref().filter(|_| change == Change::Unchanged && how == Submission::Read)
            {
                // It may be back from a short absence, in which another workload took its routes.
                workload
                    .route
                    .iter()
                    .for_each(|route| self.parts.gateway.route(route, &worker.lane));
                accepted.push(Accepted { id, change, revision: durable.target().number });
                continue;
            }
            let worker = match existing.clone() {
                Some(worker) if change == Change::Created => {
                    worker.begin_anew(durable).await;
                    worker
                }
                Some(worker) => worker,
                None => Worker::new(self, definition.clone(), durable),
            };
            let before = worker.view().definition.workload;
            let (revised, revision) = worker.redefine(definition, how, try_now).await;
            worker.lane.set_needed(self.neighbours.read().is_needed(&id));
            if let Some(route) = &workload.route {
                self.parts.gateway.route(route, &worker.lane);
            }
            self.parts.observer.defined(&worker);
            tied.push((existing.is_some().then(|| Arc::clone(&before)), Arc::clone(&workload)));
            if existing.is_some() {
                withdrawals.push((before, workload, Arc::clone(&worker)));
            } else {
                self.workers.write().insert(id.clone(), Arc::clone(&worker));
                tokio::spawn(Arc::clone(&worker).run());
            }
            // From here on, whoever opens a port for it finds the worker and does this itself.
            if self.parts.routes_by_key || self.has_port_for(&id) {
                self.parts.gateway.route_by_key(&id, &worker.lane);
            }
            let change =
                if revised && change != Change::Created { Change::Revised } else { change };
            accepted.push(Accepted { id, change, revision });
        }
        for (before, after) in tied {
            self.retie(before.as_deref(), Some(&after));
        }
        // Last, so that a host which moves from one workload to another is never without a route.
        for (before, after, worker) in withdrawals {
            if let Some(route) = &before.route {
                self.parts.gateway.withdraw(route, after.route.as_ref(), &worker.lane);
            }
        }
        accepted
    }
}

/// A definition that has been found free of conflicts.
pub(crate) struct Entry {
    pub(crate) definition: Definition,
    pub(crate) durable: Durable,
    pub(crate) worker: Option<Arc<Worker>>,
    pub(crate) change: Change,
    pub(crate) how: Submission,
}

impl Entry {
    fn forecast(&self) -> Accepted {
        let mut memory = wakeline_core::Memory::new(self.durable.clone());
        let revised =
            memory.submit(&self.definition.workload.run, self.how, clock::wall()).is_some();
        Accepted {
            id: self.definition.workload.id.clone(),
            change: if revised && self.change != Change::Created {
                Change::Revised
            } else {
                self.change
            },
            revision: memory.durable().target().number,
        }
    }
}
