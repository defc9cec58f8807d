//! The interface by which polled triggers are read.

use std::collections::BTreeMap;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use wakeline_model::{Ident, Name, Polled, Reading, Run, Setting, Time, Workload, WorkloadId};

#[async_trait]
pub trait Poller: Send + Sync {
    /// Returns a reading that began at `since` or later. It never fails and never hangs: a failure
    /// or a timeout becomes the reading's result.
    async fn read(&self, query: &Query, since: Time) -> Reading;

    /// Calls `report` with a reading each time that a trigger's source pushes, until the stream
    /// ends.
    async fn listen(&self, query: &Query, report: &(dyn Fn(Reading) + Sync)) -> Result<(), String>;
}

/// A trigger's settings with secrets and variables filled in. For that reason it has no `Debug`.
pub struct Query {
    pub workload: WorkloadId,
    /// Whether it was written on the platform, as a label, a tag or an object, and not by the
    /// operator.
    pub is_from_tenant: bool,
    pub kind: Ident,
    pub settings: BTreeMap<String, String>,
    /// The values that came from secrets or variables, which no message may repeat.
    pub hidden: Vec<String>,
}

/// The source of the settings that refer to secrets and variables.
pub trait SecretResolver {
    fn secret(&self, namespace: &Name, name: &Ident) -> Result<SecretSlice<u8>, String>;

    fn variable(
        &self,
        run: &Run,
        name: &str,
    ) -> impl Future<Output = Result<Option<SecretString>, String>> + Send;
}

impl Query {
    pub async fn new(
        workload: &Workload,
        polled: &Polled,
        resolver: &impl SecretResolver,
    ) -> Result<Self, String> {
        let secret = |name| {
            let value = resolver.secret(&workload.id.namespace, name)?;
            Ok::<_, String>(String::from_utf8_lossy(value.expose_secret()).into_owned())
        };
        let mut settings = BTreeMap::new();
        let mut hidden = Vec::new();
        for (key, setting) in &polled.settings {
            let value = match setting {
                Setting::Text(text) | Setting::Resolved(text) => text.clone(),
                Setting::Missing(reason) => return Err(reason.clone()),
                Setting::Secret(name) => secret(name)?,
                Setting::Variable(name) if let Some(name) = workload.run.secret_env.get(name) => {
                    secret(name)?
                }
                Setting::Variable(name) => match resolver.variable(&workload.run, name).await? {
                    Some(value) => value.expose_secret().to_owned(),
                    None => return Err(format!("the variable {name} is not set")),
                },
            };
            if !matches!(setting, Setting::Text(_)) {
                hidden.push(value.clone());
            }
            settings.insert(key.clone(), value);
        }
        Ok(Self {
            workload: workload.id.clone(),
            is_from_tenant: false,
            kind: polled.kind.clone(),
            settings,
            hidden,
        })
    }
}

/// The pods of a Kubernetes cluster.
#[async_trait]
pub trait Pods: Send + Sync {
    /// Returns the node of each pod that matches and has not ended, or `None` for a pod that has no
    /// node yet.
    async fn nodes(&self, namespace: &Name, selector: &str) -> Result<Vec<Option<String>>, String>;
}

/// The resource usage that Nomad measures.
#[async_trait]
pub trait Allocations: Send + Sync {
    /// Returns the usage of each running allocation of the group.
    async fn usage(&self, group: &GroupPath) -> Result<Vec<AllocationUsage>, String>;
}

#[derive(Default, Hash)]
pub struct GroupPath {
    pub namespace: String,
    pub job: String,
    pub group: String,
}

#[derive(Clone, Copy, Debug)]
pub struct AllocationUsage {
    pub cores: f64,
    pub megahertz: f64,
    pub reserved_megahertz: f64,
    pub bytes: f64,
    pub reserved_bytes: f64,
}
