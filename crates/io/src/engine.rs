//! What a platform must offer to run workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::{SecretSlice, SecretString};
use tokio::sync::{mpsc, watch};
use wakeline_core::{
    Action, Definition, Diagnostic, Event, Ident, InstanceId, Observed, Run, Status, Time, Usage,
    Verdict, Workload, WorkloadId,
};

use crate::Notifier;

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
        crate::environment::variable(run, name).map_err(EngineError)
    }

    /// The kept output of all instances, oldest first, and with `follow` what they write later.
    fn logs(&self, workload: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine>;
}

/// A platform that keeps the versions of adopted workloads. It is written to only at a user's word.
#[async_trait]
pub trait NativeDeployer: Send + Sync {
    /// Returns when [`Engine::observe`] has everything that was done before the call.
    async fn catch_up(&self, workload: &WorkloadId);

    /// Oldest first, without those that changed only a count.
    async fn versions(&self, workload: &WorkloadId) -> Result<Vec<PlatformVersion>, EngineError>;

    /// Deploys the last good version again at the present count, and returns its number.
    async fn revert(&self, workload: &WorkloadId) -> Result<u64, EngineError>;

    /// Says whether the job has changed, or with `dry_run` would.
    async fn submit(&self, file: &JobFile<'_>, dry_run: bool) -> Result<bool, EngineError>;
}

pub struct PlatformVersion {
    pub number: u64,
    /// By the calendar.
    pub submitted: Time,
    pub verdict: Verdict,
}

pub struct JobFile<'a> {
    pub text: &'a str,
    /// As a variables file.
    pub variables: &'a SecretString,
    /// These keep the counts that they have.
    pub scaled_groups: &'a [String],
}

pub type PendingCertificate =
    std::pin::Pin<Box<dyn Future<Output = Result<Vec<u8>, EngineError>> + Send>>;

/// Definitions that are kept on a platform.
pub trait Source: Send + Sync {
    /// The whole of them, from when the platform first answers.
    fn documents(&self) -> watch::Receiver<Option<Documents>>;

    fn tenancy(&self) -> Tenancy;

    /// Set where the documents are the objects of a cluster, each of which speaks only for its namespace.
    /// It is the namespace whose secrets all may share.
    fn cluster_namespace(&self) -> Option<String> {
        None
    }

    /// The chain and the key of one of the platform's own TLS secrets, in PEM. `None` if it has no such things.
    fn certificate(&self, _namespace: &str, _name: &str) -> Option<PendingCertificate> {
        None
    }

    /// Of two documents that clash, the one with the lower rank is read first, and so wins.
    fn rank(&self, _document: &str) -> i64 {
        0
    }

    /// Hears what came of reading a document.
    fn report(&self, _document: &str, _review: AdmissionResult) {}
}

/// What the author of a document controls, and so may share a host with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    Namespace,
    Document,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdmissionResult {
    pub is_accepted: bool,
    /// The errors if there are any, and else the warnings.
    pub findings: Vec<String>,
}

/// Their texts, by words for what each was made from. A line that starts with a name in quotes is about
/// the object of that name. An empty text is one that could not be read, and changes nothing.
pub type Documents = BTreeMap<Arc<str>, Arc<str>>;

/// What a start or a deployment needs besides its `run`.
#[derive(Default)]
pub struct LaunchEnv {
    pub secrets: Secrets,
    /// Such as where the workloads that it needs are. Its own `env` wins over them.
    pub variables: Vec<(String, String)>,
}

pub type Secrets = BTreeMap<Ident, SecretSlice<u8>>;

/// A cause that is fit for `status`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EngineError(pub String);

impl EngineError {
    pub fn keeps_no_count() -> Self {
        Self("this engine takes orders only for single instances".into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// By the calendar.
    pub at: Time,
    pub instance: InstanceId,
    pub text: String,
}
