//! Definitions, revisions and secrets, as Nomad variables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use wakeline_model::{Definition, Name, Origin, PersistedState, WorkloadId};
use wakeline_platform::{SecretId, Snapshot, Store, StoreError, StoreOp};

use crate::NomadEngine;
use crate::api::{Caller, Error, IfFound, Priority};
use crate::job::StringMap;

const WORKLOADS: &str = "wakeline/workloads/";
const SECRETS: &str = "wakeline/secrets/";
pub(crate) const KEYS: &str = "wakeline/keys";
const FORMAT: &str = "1";
/// Nomad's limits.
const LARGEST: usize = 64 << 10;
const MAX_PATH: usize = 128;

pub struct NomadStore {
    engine: Arc<NomadEngine>,
    /// By path, what each variable holds.
    known: Mutex<BTreeMap<String, StringMap>>,
    /// By path, the index at which each was last read.
    read_at: Mutex<BTreeMap<String, u64>>,
    /// A change is made from what the last one left.
    writing: tokio::sync::Mutex<()>,
    has_warned: AtomicBool,
    has_loaded: AtomicBool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Variable {
    pub(crate) path: String,
    pub(crate) items: StringMap,
    pub(crate) modify_index: u64,
}

impl NomadStore {
    pub fn new(engine: Arc<NomadEngine>) -> Self {
        Self {
            engine,
            known: Mutex::default(),
            read_at: Mutex::default(),
            writing: Default::default(),
            has_warned: AtomicBool::new(false),
            has_loaded: AtomicBool::new(false),
        }
    }

    fn nomad(&self) -> Caller<'_> {
        self.engine.api.on(Priority::Follow, &self.engine.namespaces.home)
    }

    /// The path that `change` writes, and what it is to hold.
    fn prepare(&self, change: StoreOp) -> Result<(String, Option<StringMap>), StoreError> {
        let (id, definition, persisted) = match change {
            StoreOp::Create(definition, persisted) => {
                (definition.workload.id.clone(), Some(definition), Some(persisted))
            }
            StoreOp::Redefine(definition) => {
                (definition.workload.id.clone(), Some(definition), None)
            }
            StoreOp::Save(id, persisted) => (id, None, Some(persisted)),
            StoreOp::Remove(id) => {
                return Ok((workload_path(&id), None));
            }
            StoreOp::RemoveSecret(id) => {
                return Ok((path(SECRETS, &id.namespace, id.name.as_str()), None));
            }
            StoreOp::SetSecret(SecretId { namespace, name }, value) => {
                let value = BASE64_STANDARD.encode(value.expose_secret());
                let items = items([
                    ("namespace", namespace.to_string()),
                    ("name", name.to_string()),
                    ("value", value),
                ]);
                return if size(&items) <= LARGEST {
                    Ok((path(SECRETS, &namespace, name.as_str()), Some(items)))
                } else {
                    Err(StoreError(format!(
                        "the secret {name} is larger than the 47 KiB that a Nomad variable has room for"
                    )))
                };
            }
        };
        let path = workload_path(&id);
        let before =
            self.known.lock().get(&path).map(|items| workload(&path, items)).transpose()?.unzip();
        let (Some(definition), Some(mut persisted)) =
            (definition.or(before.0), persisted.or(before.1))
        else {
            return Err(StoreError(format!("{id} is not stored")));
        };
        loop {
            let items = items([
                ("definition", json!(definition).to_string()),
                ("durable", json!(persisted).to_string()),
            ]);
            if size(&items) <= LARGEST {
                return Ok((path, Some(items)));
            }
            if !persisted.forget_oldest() {
                return Err(StoreError(format!(
                    "{id} is too large for the 64 KiB of a Nomad variable"
                )));
            }
        }
    }

    async fn put(&self, path: &str, items: Option<&StringMap>) -> Result<(), Error> {
        match items {
            Some(items) => {
                self.nomad().put(&format!("var/{path}"), &json!({"Items": items})).await.map(drop)
            }
            None => self.nomad().delete(&format!("var/{path}")).await,
        }
    }

    /// What a file or a job says is read again at each start, so a token that may only scale will do.
    fn can_do_without(&self, path: &str, items: Option<&StringMap>) -> bool {
        let stored =
            items.or(self.known.lock().get(path)).and_then(|items| workload(path, items).ok());
        let can = stored.is_some_and(|(definition, _)| {
            definition.origin != Origin::Api && definition.workload.run.adopt.is_some()
        });
        if can && !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "the token may not write Nomad's variables under wakeline/, so a pause will not outlive a restart"
            );
        }
        can
    }
}

#[async_trait]
impl Store for NomadStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        let _writing = self.writing.lock().await;
        let unreadable =
            |error: Error| StoreError(format!("cannot read Wakeline's variables: {error}"));
        let listed: Vec<Variable> =
            match self.nomad().get::<Option<_>>("vars?prefix=wakeline/").await {
                Err(Error::Denied(_)) => Vec::new(),
                listed => listed.map_err(unreadable)?.unwrap_or_default(),
            };
        // To a token that has lost its rights, the store seems empty.
        if self.has_loaded.swap(true, Ordering::Relaxed)
            && !listed.iter().any(|variable| variable.path == KEYS)
        {
            return Err(StoreError(format!(
                "the token cannot list Wakeline's variables, or {KEYS} has been purged"
            )));
        }
        let ours = listed.iter().filter(|variable| {
            [WORKLOADS, SECRETS].iter().any(|prefix| variable.path.starts_with(prefix))
        });
        let read = ours.map(async |Variable { path, modify_index, .. }| {
            // A follower reads them all after each change of one.
            let is_known = self.read_at.lock().get(path) == Some(modify_index);
            if let Some(items) = self.known.lock().get(path).filter(|_| is_known) {
                return Ok(Some(Variable {
                    path: path.clone(),
                    items: items.clone(),
                    modify_index: *modify_index,
                }));
            }
            match self.nomad().get::<Variable>(&format!("var/{path}")).await {
                // A shadow has no need of them.
                Err(Error::Denied(_)) if self.engine.api.is_read_only() => Ok(None),
                read => read.if_found(),
            }
        });
        let variables = try_join_all(read).await.map_err(unreadable)?;
        self.known.lock().clear();
        self.read_at.lock().clear();
        let mut contents = Snapshot::default();
        for Variable { path, items, modify_index } in variables.into_iter().flatten() {
            if path.starts_with(WORKLOADS) {
                contents.workloads.push(workload(&path, &items)?);
            } else {
                let read = || {
                    let id = SecretId {
                        namespace: items.get("namespace")?.parse().ok()?,
                        name: items.get("name")?.parse().ok()?,
                    };
                    Some((id, BASE64_STANDARD.decode(items.get("value")?).ok()?.into()))
                };
                contents.secrets.push(checked(&path, &items, read())?);
            }
            self.read_at.lock().insert(path.clone(), modify_index);
            self.known.lock().insert(path, items);
        }
        Ok(contents)
    }

    /// Nomad has no transactions, so after a failure the earlier changes are undone one by one.
    async fn write(&self, mut changes: Vec<StoreOp>) -> Result<(), StoreError> {
        let _writing = self.writing.lock().await;
        changes.retain(|change| !matches!(change, StoreOp::Save(id, _) if !self.known.lock().contains_key(&workload_path(id))));
        let writes: Vec<_> =
            changes.into_iter().map(|change| self.prepare(change)).collect::<Result<_, _>>()?;
        for (done, (path, items)) in writes.iter().enumerate() {
            match self.put(path, items.as_ref()).await {
                Ok(()) => {}
                Err(Error::Denied(_)) if self.can_do_without(path, items.as_ref()) => {}
                Err(error) => {
                    for (path, _) in &writes[..=done] {
                        let before = self.known.lock().get(path).cloned();
                        if self.put(path, before.as_ref()).await.is_err() {
                            break;
                        }
                    }
                    return Err(StoreError(format!("cannot write Wakeline's variables: {error}")));
                }
            }
        }
        let mut known = self.known.lock();
        for (path, items) in writes {
            _ = match items {
                Some(items) => known.insert(path, items),
                None => known.remove(&path),
            };
        }
        Ok(())
    }
}

pub(crate) async fn has_workload(engine: &NomadEngine, id: &WorkloadId) -> Result<bool, Error> {
    let nomad = engine.api.on(Priority::Act, &engine.namespaces.home);
    Ok(nomad.get::<Variable>(&format!("var/{}", workload_path(id))).await.if_found()?.is_some())
}

fn workload_path(id: &WorkloadId) -> String {
    path(WORKLOADS, &id.namespace, id.name.as_str())
}

/// A path has no dots, and one that would be too long ends in a digest.
fn path(prefix: &str, namespace: &Name, name: &str) -> String {
    let mut path = format!("{prefix}{namespace}/{}", name.replace('.', "~"));
    if path.len() > MAX_PATH {
        let digest = wakeline_platform::digest(&path);
        path.truncate(MAX_PATH - 17);
        path += &format!("~{digest:016x}");
    }
    path
}

fn items<const N: usize>(items: [(&str, String); N]) -> StringMap {
    items
        .into_iter()
        .chain([("format", FORMAT.to_owned())])
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn size(items: &StringMap) -> usize {
    items.iter().map(|(key, value)| key.len() + value.len()).sum()
}

fn workload(path: &str, items: &StringMap) -> Result<(Definition, PersistedState), StoreError> {
    let read = || {
        let definition: Definition = serde_json::from_str(items.get("definition")?).ok()?;
        let mut persisted: PersistedState = serde_json::from_str(items.get("durable")?).ok()?;
        persisted.share(&definition.workload.run);
        Some((definition, persisted))
    };
    checked(path, items, read())
}

fn checked<T>(path: &str, items: &StringMap, read: Option<T>) -> Result<T, StoreError> {
    match items.get("format") {
        Some(format) if format != FORMAT => {
            Err(StoreError(format!("the Nomad variable {path} is from a newer Wakeline")))
        }
        _ => read.ok_or_else(|| {
            StoreError(format!(
                "the Nomad variable {path} is damaged; `nomad var purge` removes it"
            ))
        }),
    }
}
