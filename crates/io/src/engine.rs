//! What a platform must offer to run workloads.

use std::collections::BTreeMap;

use async_trait::async_trait;
use secrecy::{SecretSlice, SecretString};
use tokio::sync::mpsc;
use wakeline_core::{
    Action, InstanceId, Label, Objection, Run, Seen, Time, Usage, Workload, WorkloadId,
};

use crate::Bell;

#[async_trait]
pub trait Engine: Send + Sync {
    /// What stands in the way of running `workload` here.
    fn accepts(&self, workload: &Workload) -> Vec<Objection>;

    /// Every workload that has instances here, ended ones included.
    fn workloads(&self) -> Vec<WorkloadId>;

    /// From now on, rings `bell` whenever [`Engine::seen`] would give another answer.
    fn watch(&self, workload: &WorkloadId, bell: Bell);

    /// `None` until the platform has answered.
    fn seen(&self, workload: &WorkloadId) -> Option<Seen>;

    /// Returns once the platform has the order; the effect shows in [`Engine::seen`].
    /// `secrets` are those that a start's `run` names.
    async fn act(
        &self,
        workload: &WorkloadId,
        action: Action,
        secrets: Secrets,
    ) -> Result<(), EngineError>;

    /// Stops watching a workload whose instances have all ended, and discards them.
    async fn remove(&self, workload: &WorkloadId) -> Result<(), EngineError>;

    async fn measure(
        &self,
        workload: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError>;

    /// The value that `name` has in the environment of an instance of `run`.
    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, EngineError>;

    /// The kept output of all instances, oldest first, and with `follow` what they write later.
    fn logs(&self, workload: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine>;
}

pub type Secrets = BTreeMap<Label, SecretSlice<u8>>;

/// A cause that is fit for `status`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EngineError(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// By the calendar.
    pub at: Time,
    pub instance: InstanceId,
    pub text: String,
}
