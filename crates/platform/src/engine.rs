//! What a platform must offer to run workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::sync::{Notify, mpsc};
use wakeline_model::{
    Action, Definition, Diagnostic, Event, InstanceId, Observed, Run, Status, Time, Usage,
    Workload, WorkloadId,
};

use crate::{EngineError, LaunchEnv, NativeDeployer};

/// Tells whoever controls a workload to look again. It carries no news, so notifications can be merged,
/// and one that comes while nobody listens is kept.
pub type Notifier = Arc<Notify>;

#[async_trait]
pub trait Engine: Send + Sync {
    /// What stands in the way of running `workload` here.
    fn validate(&self, workload: &Workload) -> Vec<Diagnostic>;

    /// Every workload that has instances of Wakeline's own here, ended ones included.
    fn workloads(&self) -> Vec<WorkloadId>;

    /// From now on, signals `notifier` whenever [`Engine::observe`] would give another answer. It is called
    /// again with each new definition.
    fn watch(&self, definition: &Definition, notifier: Notifier);

    /// `None` while the platform does not answer.
    fn observe(&self, workload: &WorkloadId) -> Option<Observed>;

    /// For `status`: what is wrong, or under way.
    fn engine_messages(&self, _workload: &WorkloadId) -> Vec<Arc<str>> {
        Vec::new()
    }

    /// What is wrong with no one workload, such as that the platform does not answer.
    fn outage(&self) -> Option<Arc<str>> {
        None
    }

    /// Where other instances reach `workload`, if they cannot reach the gateway's loopback.
    fn direct_url(&self, _workload: &Workload) -> Option<String> {
        None
    }

    /// Hears the outcome of each decision.
    fn publish_status(&self, _workload: &WorkloadId, _status: &Arc<Status>, _events: &[Event]) {}

    /// This replica has begun or ceased to lead, so what it has been told, and has left undone, is void.
    fn on_role_change(&self) {}

    fn deployer(&self) -> Option<&dyn NativeDeployer> {
        None
    }

    /// Returns once the platform has the order; the effect shows in [`Engine::observe`].
    async fn apply(
        &self,
        workload: &WorkloadId,
        action: Action,
        launch_env: LaunchEnv,
    ) -> Result<(), EngineError>;

    /// Stops watching a workload whose own instances have all ended, and discards them. One that was
    /// adopted is woken.
    async fn remove(&self, workload: &WorkloadId) -> Result<(), EngineError>;

    /// Stops watching a workload, and leaves its instances as they are.
    fn unwatch(&self, _workload: &WorkloadId) {}

    async fn measure(
        &self,
        workload: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError>;

    /// The value that `name` has in the environment of an instance of `run`.
    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, EngineError> {
        crate::environment::variable(run, name).map_err(EngineError::permanent)
    }

    /// The kept output of all instances, oldest first, and with `follow` what they write later.
    fn logs(&self, workload: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// By the calendar.
    pub at: Time,
    pub instance: InstanceId,
    pub text: String,
}
