//! Secrets, kept in memory so that a wake never waits for the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretSlice};
use wakeline_core::{Label, Name, Workload};
use wakeline_io::{Change, SecretId, Store, StoreError, secret_lines};

pub struct Vault {
    store: Arc<dyn Store>,
    values: RwLock<BTreeMap<SecretId, SecretSlice<u8>>>,
    /// Keeps the store and the memory changing in the same order.
    writing: tokio::sync::Mutex<()>,
}

impl Vault {
    /// In bytes, for one value.
    pub const LARGEST: usize = 1 << 20;

    pub(crate) fn new(store: Arc<dyn Store>, values: Vec<(SecretId, SecretSlice<u8>)>) -> Self {
        Self {
            store,
            values: RwLock::new(values.into_iter().collect()),
            writing: tokio::sync::Mutex::default(),
        }
    }

    pub fn list(&self) -> Vec<SecretId> {
        self.values.read().keys().cloned().collect()
    }

    /// The values that must not be shown in what `workload` writes.
    pub(crate) fn hidden(&self, workload: &Workload) -> Vec<String> {
        let value = |name| self.get(&workload.id.namespace, name).ok();
        let values: Vec<_> = workload.run.secret_names().filter_map(value).collect();
        secret_lines(values.iter().map(ExposeSecret::expose_secret))
    }

    pub fn has(&self, id: &SecretId) -> bool {
        self.values.read().contains_key(id)
    }

    pub async fn set(&self, id: SecretId, value: SecretSlice<u8>) -> Result<(), StoreError> {
        self.set_with(vec![(id, value)], Vec::new()).await
    }

    /// Writes the secrets that differ and `changes` together, or neither.
    pub(crate) async fn set_with(
        &self,
        mut secrets: Vec<(SecretId, SecretSlice<u8>)>,
        mut changes: Vec<Change>,
    ) -> Result<(), StoreError> {
        let _writing = self.writing.lock().await;
        secrets.retain(|(id, value)| {
            self.values
                .read()
                .get(id)
                .is_none_or(|old| old.expose_secret() != value.expose_secret())
        });
        changes
            .extend(secrets.iter().map(|(id, value)| Change::SetSecret(id.clone(), value.clone())));
        if !changes.is_empty() {
            self.store.write(changes).await?;
        }
        self.values.write().extend(secrets);
        Ok(())
    }

    /// Says whether there was such a secret.
    pub async fn remove(&self, id: &SecretId) -> Result<bool, StoreError> {
        let _writing = self.writing.lock().await;
        self.store.write(vec![Change::RemoveSecret(id.clone())]).await?;
        Ok(self.values.write().remove(id).is_some())
    }

    pub(crate) fn get(&self, namespace: &Name, name: &Label) -> Result<SecretSlice<u8>, String> {
        let id = SecretId { namespace: namespace.clone(), name: name.clone() };
        let value = self.values.read().get(&id).cloned();
        value.ok_or_else(|| format!("the secret {name} is not set in namespace {namespace}"))
    }
}
