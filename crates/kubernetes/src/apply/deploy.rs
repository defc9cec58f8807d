//! Creates and deletes Deployments and Jobs, with the Secrets and claims that their pods use.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::runtime::Handle;
use wakeline_model::{Deploy, Generation, InstanceId, Start, WorkloadId};
use wakeline_platform::{LaunchEnv, digest};

use super::overlay::PodOverlay;
use super::scaled_job;
use super::spec::SpecBuilder;
use super::victims::mark_victims;
use crate::client::{Api, Error, Kind, Permit, Priority};
use crate::objects::meta::{StringMap, new_object};
use crate::objects::names::{self, Namespaces};
use crate::state::SharedState;

pub(crate) struct Deployer {
    api: Arc<Api>,
    state: Arc<SharedState>,
    namespaces: Arc<Namespaces>,
    overlay: PodOverlay,
    runtime: Handle,
}

impl Deployer {
    pub(crate) fn new(api: &Arc<Api>, state: &Arc<SharedState>, overlay: PodOverlay) -> Self {
        let namespaces = Arc::clone(&state.read().namespaces);
        Self {
            api: Arc::clone(api),
            state: Arc::clone(state),
            namespaces,
            overlay,
            runtime: Handle::current(),
        }
    }

    pub(crate) async fn deploy(
        &self,
        id: &WorkloadId,
        action: &Deploy,
        launch_env: &LaunchEnv,
    ) -> Result<(), Error> {
        let watched = self.state.update(|state| {
            let entry = state.workloads.get_mut(id)?;
            entry.drained.extend(&action.victims);
            let has_no_pods = state.objects.pods(&entry.owner).is_empty();
            Some((Arc::clone(&entry.definition.workload), entry.owner.clone(), has_no_pods))
        });
        let Some((workload, key, has_no_pods)) = watched else { return Ok(()) };
        let builder = SpecBuilder {
            namespaces: &self.namespaces,
            workload: &workload,
            revision: action.revision,
            run: &action.run,
            launch_env,
            overlay: &self.overlay,
        };
        let deployment = builder.deployment(&key, action.count)?;
        let permit = self.api.permit(Priority::Urgent).await;
        self.write_secrets(&permit, &builder, has_no_pods).await?;
        create_claims(&permit, &key.namespace, &builder).await?;
        if !action.victims.is_empty() {
            mark_victims(&permit, &self.state, id, &action.victims).await?;
        }
        self.state.with_entry(id, |entry| {
            entry.scaling.written = Some((Generation::default(), action.count))
        });
        permit.apply(&key.path(), &deployment).await.map(drop)
    }

    pub(crate) async fn start_job(
        &self,
        id: &WorkloadId,
        start: &Start,
        launch_env: &LaunchEnv,
    ) -> Result<(), Error> {
        let watched = self.state.with_entry(id, |entry| {
            let is_idle = entry.instances.values().all(|record| record.has_ended());
            (Arc::clone(&entry.definition.workload), entry.owner.clone(), is_idle)
        });
        let Some((workload, owner, is_idle)) = watched else { return Ok(()) };
        if owner.kind == Kind::ScaledJob {
            // A webhook in its namespace may be slow, and must hold up no other object.
            if self.state.with_entry(id, |entry| entry.starting.insert(start.id)) == Some(true) {
                let api = Arc::clone(&self.api);
                let state = Arc::clone(&self.state);
                self.runtime.spawn(scaled_job::start_job(
                    api,
                    state,
                    id.clone(),
                    owner,
                    start.clone(),
                ));
            }
            return Ok(());
        }
        let builder = SpecBuilder {
            namespaces: &self.namespaces,
            workload: &workload,
            revision: start.revision,
            run: &start.run,
            launch_env,
            overlay: &self.overlay,
        };
        let permit = self.api.permit(Priority::Routine).await;
        self.write_secrets(&permit, &builder, is_idle).await?;
        create_claims(&permit, &owner.namespace, &builder).await?;
        let job = builder.job(&owner, start)?;
        permit.create(&Kind::Job.collection(&owner.namespace), &job).await.map(drop)
    }

    /// Deletes an instance's Job. A service's instance is only recorded as drained, which lets its
    /// rollout advance.
    pub(crate) async fn stop(&self, id: &WorkloadId, instance: InstanceId) -> Result<(), Error> {
        let job = self.state.update(|state| {
            let entry = state.workloads.get_mut(id)?;
            if entry.workload().kind == wakeline_model::Kind::Job {
                let known = entry.instances.get(&instance).map(|record| record.object.clone());
                return Some(known.unwrap_or_else(|| names::job(&entry.owner, instance)));
            }
            entry.drained.insert(instance);
            state.recompute(id);
            None
        });
        match job {
            Some(job) => self.api.permit(Priority::Routine).await.delete(&job.path()).await,
            None => Ok(()),
        }
    }

    /// Deletes an instance's pod, for which its Deployment makes another.
    pub(crate) async fn replace(&self, id: &WorkloadId, instance: InstanceId) -> Result<(), Error> {
        let pod =
            self.state.with_entry(id, |entry| Some(entry.instances.get(&instance)?.object.clone()));
        match pod.flatten() {
            Some(pod) => self.api.permit(Priority::Routine).await.delete(&pod.path()).await,
            None => Ok(()),
        }
    }

    /// Forgets an ended instance. Housekeeping then deletes its Job, unless that is a ScaledJob's,
    /// which is kept for as long as the ScaledJob's history limits say.
    pub(crate) fn discard(&self, id: &WorkloadId, instance: InstanceId) {
        self.state.update(|state| {
            let Some(entry) = state.workloads.get_mut(id) else { return };
            if entry.instances.remove(&instance).is_none() {
                return;
            }
            entry.discarded.insert(instance);
            if entry.owner.kind == Kind::Job {
                state.recompute(id);
            }
        });
    }

    /// Deletes all that Wakeline has made for a workload, except for its claims.
    pub(crate) async fn purge(&self, id: &WorkloadId) -> Result<(), Error> {
        let keys: Vec<_> = self
            .state
            .read()
            .objects
            .made_from(&self.namespaces.home)
            .filter(|(_, workload)| *workload == id)
            .map(|(key, _)| key.clone())
            .collect();
        let permit = self.api.permit(Priority::Urgent).await;
        for key in &keys {
            permit.delete(&key.path()).await?;
        }
        match permit.delete(&self.namespaces.secret(id).path()).await {
            // Without that permission, Wakeline cannot have created the Secret either.
            Err(Error::Denied(_)) => Ok(()),
            result => result,
        }
    }

    /// Writes the Secret that the pods read. A pod of an earlier revision may still need a key, so
    /// keys are removed only with `replace`.
    async fn write_secrets(
        &self,
        permit: &Permit<'_>,
        builder: &SpecBuilder<'_>,
        replace: bool,
    ) -> Result<(), Error> {
        let id = &builder.workload.id;
        let secrets = &builder.launch_env.secrets;
        let data: StringMap = secrets
            .iter()
            .map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value.expose_secret())))
            .collect();
        let new_digest = Some(digest(json!(data).to_string()));
        let old_digest = self.state.with_entry(id, |entry| entry.secrets_digest).flatten();
        if old_digest == new_digest || (data.is_empty() && (old_digest.is_none() || !replace)) {
            return Ok(());
        }
        let key = self.namespaces.secret(id);
        let secret = new_object(&key, &builder.labels(), "data", json!(data));
        if replace {
            permit.delete(&key.path()).await?;
        }
        match permit.create(&key.kind.collection(&key.namespace), &secret).await {
            Err(Error::Conflict(_)) => permit.patch(&key.path(), &secret).await?,
            created => created?,
        };
        self.state.with_entry(id, |entry| entry.secrets_digest = new_digest);
        Ok(())
    }
}

/// Creates the claims that are missing. One that exists is used as it is, so a user can create it
/// first, with a storage class of their choice.
async fn create_claims(
    permit: &Permit<'_>,
    namespace: &str,
    builder: &SpecBuilder<'_>,
) -> Result<(), Error> {
    let collection = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
    for claim in builder.claims() {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        // The claim is looked up first, since a quota that is used up refuses even to create what
        // exists.
        match permit.get::<IgnoredAny>(&format!("{collection}/{name}")).await {
            Err(Error::NotFound(_)) => drop(permit.create(&collection, &claim).await?),
            found => drop(found?),
        }
    }
    Ok(())
}
