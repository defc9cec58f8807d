//! Secrets, kept in memory so that a wake never waits for the store.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretSlice};
use tokio::sync::watch;
use wakeline_model::{Ident, Name};
use wakeline_platform::{SecretId, StoreError, StoreOp, secret_lines};

use crate::store::StoreWriter;

/// How many values that were replaced or removed are still hidden in logs.
const RETIRED_KEPT: usize = 100;

pub struct SecretStore {
    store: Arc<StoreWriter>,
    values: RwLock<BTreeMap<SecretId, SecretSlice<u8>>>,
    /// The values that were replaced or removed, oldest first.
    retired: RwLock<VecDeque<(Name, SecretSlice<u8>)>>,
    changes: watch::Sender<()>,
    /// It keeps the store and the memory changing in the same order.
    writing: tokio::sync::Mutex<()>,
}

impl SecretStore {
    /// The largest value, in bytes.
    pub const MAX_BYTES: usize = 1 << 20;

    pub(crate) fn new(store: Arc<StoreWriter>, values: Vec<(SecretId, SecretSlice<u8>)>) -> Self {
        Self {
            store,
            values: RwLock::new(values.into_iter().collect()),
            retired: RwLock::default(),
            changes: watch::Sender::default(),
            writing: tokio::sync::Mutex::default(),
        }
    }

    /// Returns the namespace in which Wakeline keeps values of its own. Users neither see nor change them.
    pub fn own_namespace() -> Name {
        "wakeline-internal".parse().expect("it is a valid name")
    }

    pub fn list(&self) -> Vec<SecretId> {
        let own = Self::own_namespace();
        self.values.read().keys().filter(|id| id.namespace != own).cloned().collect()
    }

    /// Returns the texts that must not be shown in a log. An earlier revision may have had any secret of its namespace.
    pub(crate) fn hidden(&self, namespace: &Name) -> Vec<String> {
        let values = self.values.read();
        let retired = self.retired.read();
        let present = values.iter().map(|(id, value)| (&id.namespace, value));
        let all = present.chain(retired.iter().map(|(namespace, value)| (namespace, value)));
        secret_lines(
            all.filter(|(owner, _)| *owner == namespace).map(|(_, value)| value.expose_secret()),
        )
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn has(&self, id: &SecretId) -> bool {
        self.values.read().contains_key(id)
    }

    pub async fn set(&self, id: SecretId, value: SecretSlice<u8>) -> Result<(), StoreError> {
        self.set_with(vec![(id, value)], Vec::new()).await
    }

    /// Writes the secrets that differ and `ops` together, or neither.
    pub(crate) async fn set_with(
        &self,
        mut secrets: Vec<(SecretId, SecretSlice<u8>)>,
        mut ops: Vec<StoreOp>,
    ) -> Result<(), StoreError> {
        let _writing = self.writing.lock().await;
        secrets.retain(|(id, value)| {
            self.values
                .read()
                .get(id)
                .is_none_or(|old| old.expose_secret() != value.expose_secret())
        });
        ops.extend(secrets.iter().map(|(id, value)| StoreOp::SetSecret(id.clone(), value.clone())));
        if !ops.is_empty() {
            self.store.write(ops).await?;
        }
        for (id, value) in secrets {
            self.replace(id, Some(value));
        }
        Ok(())
    }

    /// Returns whether there was such a secret.
    pub async fn remove(&self, id: &SecretId) -> Result<bool, StoreError> {
        let _writing = self.writing.lock().await;
        self.store.write(vec![StoreOp::RemoveSecret(id.clone())]).await?;
        Ok(self.replace(id.clone(), None))
    }

    /// Replaces all values with those that the leader has stored.
    pub(crate) fn replace_all(&self, secrets: Vec<(SecretId, SecretSlice<u8>)>) {
        let mut secrets: BTreeMap<_, _> = secrets.into_iter().collect();
        let known: Vec<_> = self.values.read().keys().cloned().collect();
        for id in known {
            let value = secrets.remove(&id);
            let is_same = self.values.read().get(&id).map(ExposeSecret::expose_secret)
                == value.as_ref().map(ExposeSecret::expose_secret);
            if !is_same {
                self.replace(id, value);
            }
        }
        for (id, value) in secrets {
            self.replace(id, Some(value));
        }
    }

    /// Returns whether there was a value before.
    fn replace(&self, id: SecretId, value: Option<SecretSlice<u8>>) -> bool {
        let mut values = self.values.write();
        let mut retired = self.retired.write();
        let before = values.remove(&id);
        let was_set = before.is_some();
        if id.namespace != Self::own_namespace() {
            retired.extend(before.map(|before| (id.namespace.clone(), before)));
        }
        let surplus = retired.len().saturating_sub(RETIRED_KEPT);
        retired.drain(..surplus);
        values.extend(value.map(|value| (id, value)));
        self.changes.send_replace(());
        was_set
    }

    pub fn get(&self, namespace: &Name, name: &Ident) -> Result<SecretSlice<u8>, String> {
        let id = SecretId { namespace: namespace.clone(), name: name.clone() };
        let value = self.values.read().get(&id).cloned();
        value.ok_or_else(|| id.absence())
    }
}
