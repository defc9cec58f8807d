//! The storage of whatever must outlive a Wakeline process.

use async_trait::async_trait;
use secrecy::SecretSlice;
use wakeline_model::{Definition, Ident, Name, Origin, PersistedState, WorkloadId};

#[async_trait]
pub trait Store: Send + Sync {
    async fn load(&self) -> Result<Snapshot, StoreError>;

    /// Loads one workload, without secrets. A store that peers share reads only that record.
    async fn load_workload(&self, id: &WorkloadId) -> Result<Snapshot, StoreError> {
        let mut snapshot = self.load().await?;
        snapshot.workloads.retain(|(definition, _)| definition.workload.id == *id);
        snapshot.unreadable.retain(|record| record.workload.as_ref() == Some(id));
        snapshot.secrets.clear();
        Ok(snapshot)
    }

    /// Makes all of the changes durable, or none.
    async fn write(&self, changes: Vec<StoreOp>) -> Result<(), StoreError>;
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub workloads: Vec<(Definition, PersistedState)>,
    pub secrets: Vec<(SecretId, SecretSlice<u8>)>,
    pub unreadable: Vec<UnreadableRecord>,
}

/// A record that is damaged, or that a newer release has written. It is left as it is, and keeps
/// no other record from being read. [`StoreOp::Remove`] removes a workload's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnreadableRecord {
    /// The workload, or `None` for the record of a secret.
    pub workload: Option<WorkloadId>,
    /// A message that names the record. It quotes nothing from it, since values can be passwords.
    pub message: String,
    /// Whether enough of it can be read to tell that `apply` or an API call has made it.
    pub is_applied: bool,
}

/// Returns whether the JSON of a definition, which may not be readable whole, has [`Origin::Api`].
pub fn is_applied(definition: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Owned {
        origin: Origin,
    }
    serde_json::from_slice(definition).is_ok_and(|Owned { origin }| origin == Origin::Api)
}

#[derive(Debug)]
pub enum StoreOp {
    /// Replaces whatever was kept under the workload's name.
    Create(Definition, PersistedState),
    Redefine(Definition),
    /// Saves a workload's state. It does nothing for a workload that has been removed, which goes
    /// on deciding while its instances stop.
    Save(WorkloadId, PersistedState),
    Remove(WorkloadId),
    SetSecret(SecretId, SecretSlice<u8>),
    RemoveSecret(SecretId),
}

/// The id of a secret. A workload can name only the secrets of its own namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretId {
    pub namespace: Name,
    pub name: Ident,
}

impl SecretId {
    pub fn absence(&self) -> String {
        format!("the secret {} is not set in namespace {}", self.name, self.namespace)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);
