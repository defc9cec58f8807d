//! Definitions, revisions and secrets, each as a Secret in Wakeline's own namespace.
//!
//! One of KEDA's objects is its own record. It gets another only while a command, such as a pause, holds, or while
//! it is refused and its last version's route has to outlast a restart.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretSlice};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use wakeline_model::{Definition, Origin, PersistedState, WorkloadId};
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{SecretId, Snapshot, Store, StoreError, StoreOp, digest};

use crate::api::{Error, Permit, Priority};
use crate::key::{Key, Kind};
use crate::object::{Meta, StringMap};
use crate::{KubernetesEngine, spec};

const FORMAT_LABEL: &str = "wakeline/format";
const FORMAT: &str = "1";
/// Reviews come in runs.
const DEBOUNCE: Duration = Duration::from_millis(200);

pub struct KubernetesStore {
    engine: Arc<KubernetesEngine>,
    /// By the name of its Secret.
    records: Mutex<HashMap<String, Record>>,
    /// The names of those that the cluster has.
    stored: Mutex<HashSet<String>>,
    /// A change is made from what the last one left.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
enum Record {
    Workload(Definition, PersistedState),
    Secret(SecretId, SecretSlice<u8>),
}

/// A record before and after a change.
struct Step {
    name: String,
    before: Option<Record>,
    after: Option<Record>,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Stored>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    data: StringMap,
}

impl Record {
    fn data(&self) -> StringMap {
        let json = |value: serde_json::Value| BASE64_STANDARD.encode(value.to_string());
        let entries = match self {
            Self::Workload(definition, persisted) => {
                [("definition", json(json!(definition))), ("durable", json(json!(persisted)))]
            }
            Self::Secret(id, value) => [
                ("id", json(json!([id.namespace, id.name]))),
                ("value", BASE64_STANDARD.encode(value.expose_secret())),
            ],
        };
        entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    fn read(Stored { metadata, data }: &Stored) -> Option<Self> {
        fn json<T: DeserializeOwned>(text: Option<&String>) -> Option<T> {
            serde_json::from_slice(&BASE64_STANDARD.decode(text?).ok()?).ok()
        }
        metadata.label(FORMAT_LABEL).filter(|format| *format == FORMAT)?;
        if let Some((namespace, name)) = json(data.get("id")) {
            let value = BASE64_STANDARD.decode(data.get("value")?).ok()?;
            return Some(Self::Secret(SecretId { namespace, name }, value.into()));
        }
        let (definition, mut persisted): (Definition, PersistedState) =
            (json(data.get("definition"))?, json(data.get("durable"))?);
        persisted.share(&definition.workload.run);
        Some(Self::Workload(definition, persisted))
    }
}

fn workload_name(id: &WorkloadId) -> String {
    format!("wakeline.workload.{}.{}", id.namespace, id.name)
}

/// A secret's own name may have letters that an object's may not.
fn secret_name(id: &SecretId) -> String {
    format!("wakeline.secret.{}.{:016x}", id.namespace, digest(id.name.as_str()))
}

impl KubernetesStore {
    pub fn start(engine: Arc<KubernetesEngine>) -> Arc<Self> {
        let (records, stored, writing) = Default::default();
        let store = Arc::new(Self { engine, records, stored, writing });
        if !store.engine.api.is_read_only {
            spawn_essential("stores routes", Arc::clone(&store).follow_reviews());
        }
        store
    }

    async fn follow_reviews(self: Arc<Self>) {
        loop {
            self.engine.store_now.notified().await;
            tokio::time::sleep(DEBOUNCE).await;
            let _writing = self.writing.lock().await;
            if !self.engine.api.leader_lease.holds() {
                continue;
            }
            let is_due = |(name, record): &(&String, &Record)| {
                self.is_to_be_stored(name, record) != self.is_stored(name)
            };
            let due: Vec<_> = self
                .records
                .lock()
                .iter()
                .filter(is_due)
                .map(|(name, record)| (name.clone(), record.clone()))
                .collect();
            for (name, record) in due {
                let turn = self.engine.api.turn(Priority::Urgent).await;
                if let Err(error) = self.put(&turn, &name, Some(&record)).await {
                    tracing::warn!("cannot write the Secret {name}: {error}");
                }
            }
        }
    }

    fn is_stored(&self, name: &str) -> bool {
        self.stored.lock().contains(name)
    }

    fn is_to_be_stored(&self, name: &str, record: &Record) -> bool {
        let Record::Workload(
            Definition { origin: Origin::Platform(document), workload, .. },
            persisted,
        ) = record
        else {
            return true;
        };
        let is_refused = || {
            self.engine.cache.lock().backlog.reviews.get(document).map(|review| !review.is_accepted)
        };
        persisted.has_overrides()
            || (workload.route.is_some() && is_refused().unwrap_or_else(|| self.is_stored(name)))
    }

    fn needs_write(&self, Step { name, after, .. }: &Step) -> bool {
        self.is_stored(name)
            || after.as_ref().is_some_and(|record| self.is_to_be_stored(name, record))
    }

    fn step(&self, change: &StoreOp) -> Result<Step, StoreError> {
        let name = match change {
            StoreOp::Create(definition, _) | StoreOp::Redefine(definition) => {
                workload_name(&definition.workload.id)
            }
            StoreOp::Save(id, _) | StoreOp::Remove(id) => workload_name(id),
            StoreOp::SetSecret(id, _) | StoreOp::RemoveSecret(id) => secret_name(id),
        };
        let before = self.records.lock().get(&name).cloned();
        let after = match (change, &before) {
            (StoreOp::Remove(_) | StoreOp::RemoveSecret(_), _) | (StoreOp::Save(..), None) => None,
            (StoreOp::SetSecret(id, value), _) => Some(Record::Secret(id.clone(), value.clone())),
            (StoreOp::Create(definition, persisted), _)
            | (StoreOp::Redefine(definition), Some(Record::Workload(_, persisted)))
            | (StoreOp::Save(_, persisted), Some(Record::Workload(definition, _))) => {
                Some(Record::Workload(definition.clone(), persisted.clone()))
            }
            _ => return Err(StoreError(format!("the record {name} is missing"))),
        };
        Ok(Step { name, before, after })
    }

    fn steps(&self, changes: &[StoreOp]) -> Result<Vec<Step>, StoreError> {
        changes.iter().map(|change| self.step(change)).collect()
    }

    fn remember(&self, steps: Vec<Step>) {
        let mut records = self.records.lock();
        for Step { name, after, .. } in steps {
            match after {
                Some(record) => records.insert(name, record),
                None => records.remove(&name),
            };
        }
    }

    async fn put(
        &self,
        turn: &Permit<'_>,
        name: &str,
        record: Option<&Record>,
    ) -> Result<(), Error> {
        let key = Key::new(Kind::Secret, &self.engine.namespaces.home, name);
        let Some(record) = record.filter(|record| self.is_to_be_stored(name, record)) else {
            turn.delete(&key.path()).await?;
            self.stored.lock().remove(name);
            return Ok(());
        };
        let labels = StringMap::from([(FORMAT_LABEL.into(), FORMAT.into())]);
        turn.apply(&key.path(), &spec::object(&key, &labels, ("data", json!(record.data()))))
            .await?;
        self.stored.lock().insert(name.into());
        Ok(())
    }
}

#[async_trait]
impl Store for KubernetesStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        let _writing = self.writing.lock().await;
        let api = &self.engine.api;
        let home = &self.engine.namespaces.home;
        let path = format!("{}?labelSelector={FORMAT_LABEL}", Kind::Secret.collection(home));
        let List { items } = match api.turn(Priority::Reading).await.get(&path).await {
            Err(Error::Denied(_)) if api.is_read_only => return Ok(Snapshot::default()),
            list => list
                .map_err(|error| StoreError(format!("cannot read Wakeline's records: {error}")))?,
        };
        let mut contents = Snapshot::default();
        // Another replica may have written since the last time.
        self.stored.lock().clear();
        self.records.lock().clear();
        for stored in items {
            let name = stored.metadata.name.clone();
            let unreadable = || {
                StoreError(format!(
                    "the Secret {home}/{name} is damaged, or was written by a newer Wakeline"
                ))
            };
            let record = Record::read(&stored).ok_or_else(unreadable)?;
            self.stored.lock().insert(name.clone());
            self.records.lock().insert(name, record.clone());
            match record {
                Record::Workload(definition, persisted) => {
                    contents.workloads.push((definition, persisted))
                }
                Record::Secret(id, value) => contents.secrets.push((id, value)),
            }
        }
        Ok(contents)
    }

    async fn write(&self, changes: Vec<StoreOp>) -> Result<(), StoreError> {
        let steps = self.steps(&changes)?;
        if !steps.iter().any(|step| self.needs_write(step)) {
            self.remember(steps);
            return Ok(());
        }
        let _writing = self.writing.lock().await;
        let steps = self.steps(&changes)?;
        let turn = self.engine.api.turn(Priority::Urgent).await;
        let writes: Vec<_> = steps.iter().filter(|step| self.needs_write(step)).collect();
        for (index, step) in writes.iter().enumerate() {
            if let Err(error) = self.put(&turn, &step.name, step.after.as_ref()).await {
                // Kubernetes has no transactions, and this write too may have lost only its reply.
                for done in &writes[..=index] {
                    let _ = self.put(&turn, &done.name, done.before.as_ref()).await;
                }
                return Err(StoreError(format!("cannot write the Secret {}: {error}", step.name)));
            }
        }
        self.remember(steps);
        Ok(())
    }
}
