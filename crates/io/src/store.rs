//! What must outlive a Wakeline process.

use async_trait::async_trait;
use secrecy::SecretSlice;
use wakeline_core::{Definition, Ident, Name, PersistedState, WorkloadId};

#[async_trait]
pub trait Store: Send + Sync {
    async fn load(&self) -> Result<Snapshot, StoreError>;

    /// Makes all of the changes durable, or none.
    async fn write(&self, changes: Vec<StoreOp>) -> Result<(), StoreError>;
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub workloads: Vec<(Definition, PersistedState)>,
    pub secrets: Vec<(SecretId, SecretSlice<u8>)>,
}

#[derive(Debug)]
pub enum StoreOp {
    /// Replaces whatever was kept under the workload's name.
    Create(Definition, PersistedState),
    Redefine(Definition),
    /// It does nothing for one that has been removed, which goes on deciding while its instances leave.
    Save(WorkloadId, PersistedState),
    Remove(WorkloadId),
    SetSecret(SecretId, SecretSlice<u8>),
    RemoveSecret(SecretId),
}

/// A workload can name only the secrets of its own namespace.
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
