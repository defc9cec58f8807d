//! Starts, stops and discards the instances of a workload that runs to completion.

use std::sync::Arc;

use serde_json::json;
use wakeline_model::{Deploy, InstanceId, Start, WorkloadId};
use wakeline_platform::{EngineError, LaunchEnv};

use super::deploy::OwnJobs;
use crate::cache::SharedCache;
use crate::client::{Api, Priority};
use crate::names::{ChildName, JobKey};
use crate::spec::META_TRIGGER;
use crate::watch::Refresher;

/// The writer of the children of parameterized jobs.
pub(crate) struct Dispatcher {
    pub(crate) api: Arc<Api>,
    pub(crate) cache: Arc<SharedCache>,
    pub(crate) refresher: Arc<Refresher>,
    pub(crate) own_jobs: OwnJobs,
}

impl Dispatcher {
    /// Dispatches a child. When `core` repeats the action, its idempotency token keeps that from
    /// making a second one.
    pub(crate) async fn start(
        &self,
        id: &WorkloadId,
        start: &Start,
        launch_env: &LaunchEnv,
    ) -> Result<(), EngineError> {
        let Some((key, is_adopted)) =
            self.cache.with_workload(id, |entry| (entry.key.clone(), entry.is_adopted()))
        else {
            return Ok(());
        };
        if self.child_key(id, start.id).is_some() {
            return Ok(());
        }
        if !is_adopted {
            let run = Arc::clone(&start.run);
            let parent = Deploy { revision: start.revision, run, count: 1, victims: Vec::new() };
            self.own_jobs.deploy(id, &parent, launch_env).await?;
        }
        let meta = match &start.trigger {
            Some(trigger) if self.accepts_trigger(&key) => Some(json!({META_TRIGGER: trigger})),
            _ => None,
        };
        let body =
            json!({"JobID": key.id, "IdPrefixTemplate": ChildName::prefix(start), "Meta": meta});
        let path = key.path(&format!("/dispatch?idempotency_token=wakeline-{}", start.id));
        let response = self.api.caller(Priority::Action, &key.namespace).put(&path, &body).await?;
        if let Some(child) = response["DispatchedJobID"].as_str() {
            self.refresher.enqueue(JobKey { id: child.to_owned(), ..key });
        }
        Ok(())
    }

    pub(crate) async fn stop(
        &self,
        id: &WorkloadId,
        instance: InstanceId,
    ) -> Result<(), EngineError> {
        let Some(key) = self.child_key(id, instance) else { return Ok(()) };
        self.api.caller(Priority::Action, &key.namespace).delete(&key.path("")).await?;
        self.refresher.enqueue(key);
        Ok(())
    }

    pub(crate) async fn discard(
        &self,
        id: &WorkloadId,
        instance: InstanceId,
    ) -> Result<(), EngineError> {
        // The leader purges the child, and then it leaves a follower's cache too.
        if !self.api.is_leader() {
            return Ok(());
        }
        let Some(key) = self.child_key(id, instance) else { return Ok(()) };
        let _lock = self.refresher.lock(&key).await;
        if self.cache.lock().children.get(&key).is_some_and(|child| !child.is_purged()) {
            self.api
                .caller(Priority::Action, &key.namespace)
                .delete(&key.path("?purge=true"))
                .await?;
        }
        self.cache.lock().children.remove(&key);
        Ok(())
    }

    /// Returns whether the job allows the meta that names a trigger.
    fn accepts_trigger(&self, key: &JobKey) -> bool {
        let cache = self.cache.lock();
        let parameters = cache.jobs.get(key).and_then(|entry| entry.job.parameterized_job.as_ref());
        parameters.is_some_and(|parameters| {
            parameters.meta_optional.iter().any(|name| name == META_TRIGGER)
        })
    }

    fn child_key(&self, id: &WorkloadId, instance: InstanceId) -> Option<JobKey> {
        let parent = self.cache.key_of(id)?;
        let cache = self.cache.lock();
        let mut children = cache.children.of_parent(&parent);
        children.find(|(_, child)| child.name.id == instance).map(|(key, _)| key.clone())
    }
}
