//! Writes and removes the jobs of Wakeline's own workloads.

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use wakeline_model::{Deploy, InstanceId, Kind, WorkloadId};
use wakeline_platform::{EngineError, LaunchEnv};

use crate::NomadEngine;
use crate::api::{Error, IfFound, Priority};
use crate::job::digest;
use crate::names::JobKey;
use crate::scale::register;
use crate::spec::{SpecBuilder, secrets_path};

/// Digests of what was last written for a workload, so that each dispatch need not write it again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Written {
    secrets: Option<u64>,
    /// With the job's index after the write.
    job: Option<(u64, u64)>,
}

impl Written {
    pub(crate) fn has_secrets(self) -> bool {
        self.secrets.is_some()
    }
}

pub(crate) enum Failure {
    /// It may succeed if it is tried again.
    Passing(Error),
    Lasting(EngineError),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_transient() || error.is_outdated() {
            Self::Passing(error)
        } else {
            Self::Lasting(error.into())
        }
    }
}

impl NomadEngine {
    pub(crate) async fn deploy(
        &self,
        id: &WorkloadId,
        deploy: &Deploy,
        launch_env: &LaunchEnv,
    ) -> Result<(), Failure> {
        let Some(key) = self.key_of(id) else { return Ok(()) };
        let mut turn = self.turn(&key).await;
        let Some((workload, before)) =
            self.with_watch(id, |entry| (entry.definition.workload.clone(), entry.written))
        else {
            return Ok(());
        };
        let home = &self.namespaces.home;
        let found = self.cache.lock().jobs.get(&key).map(|entry| entry.job.clone());
        if let Some(obstacle) = crate::validate::obstacle(&workload, &key, found.as_deref(), home) {
            return Err(Failure::Lasting(EngineError::permanent(obstacle.message)));
        }
        let builder = SpecBuilder {
            key: &key,
            home,
            workload: &workload,
            revision: deploy.revision,
            run: &deploy.run,
            launch_env,
        };
        let job = builder.job(deploy.count).map_err(Failure::Lasting)?;
        let secrets = launch_env.secrets.iter().map(|(name, secret)| {
            (name.to_string(), BASE64_STANDARD.encode(secret.expose_secret()).into())
        });
        let secrets = Value::Object(secrets.collect());
        let index = found.as_ref().map_or(0, |job| job.job_modify_index);
        let digests = (digest(&secrets), digest(&job));

        let is_in_use = self.cache.lock().has_live_allocations(&key);
        let is_current = is_in_use && before.secrets == Some(digests.0);
        if !launch_env.secrets.is_empty() && !is_current {
            self.write_secrets(&key, secrets, is_in_use).await?;
            self.with_watch(id, |entry| entry.written.secrets = Some(digests.0));
        }
        if before.job != Some((digests.1, index)) {
            let nomad = self.api.on(Priority::Act, &key.namespace);
            crate::volumes::provide(nomad, &builder).await?;
            // A deleted namesake of the other kind, whose type cannot change.
            let is_other_kind = found
                .is_some_and(|job| job.parameterized_job.is_some() != (workload.kind == Kind::Job));
            if is_other_kind {
                nomad.delete(&key.path("?purge=true")).await?;
            }
            let registered =
                register(nomad, job, None, if is_other_kind { 0 } else { index }).await;
            turn.has_written = true;
            self.refresh(&turn, Priority::Act).await;
            registered?;
        }
        let index = self.cache.lock().jobs.get(&key).map(|entry| entry.job.job_modify_index);
        self.with_watch(id, |entry| entry.written.job = index.map(|index| (digests.1, index)));
        Ok(())
    }

    /// While the variable `is_in_use`, allocations of an earlier revision may need its other items.
    async fn write_secrets(
        &self,
        key: &JobKey,
        mut items: Value,
        is_in_use: bool,
    ) -> Result<(), Error> {
        let nomad = self.api.on(Priority::Act, &key.namespace);
        let path = format!("var/{}", secrets_path(key));
        let before: Value = if is_in_use {
            nomad.get(&path).await.if_found()?.unwrap_or_default()
        } else {
            Value::Null
        };
        for (name, value) in before["Items"].as_object().into_iter().flatten() {
            if items.get(name).is_none() {
                items[name] = value.clone();
            }
        }
        nomad.put(&path, &json!({"Items": items})).await.map(drop)
    }

    /// Ends the `shutdown_delay` of an allocation that Nomad has chosen to stop.
    pub(crate) async fn release(
        &self,
        id: &WorkloadId,
        instance: InstanceId,
    ) -> Result<(), EngineError> {
        let find = || {
            let cache = self.cache.lock();
            let service = cache.service(cache.watches.get(id)?)?;
            let allocation = service.allocations().find(|allocation| {
                !allocation.is_wanted() && allocation.life(service.task()).id == instance
            })?;
            Some((service.watch.key.clone(), allocation.id.clone()))
        };
        let Some((key, allocation)) = find() else { return Ok(()) };
        let path = format!("allocation/{allocation}/stop?no_shutdown_delay=true");
        self.api.on(Priority::Act, &key.namespace).put(&path, &json!({})).await.if_found()?;
        self.refresh_soon(key);
        Ok(())
    }

    pub(crate) async fn purge(&self, key: &JobKey) -> Result<(), Error> {
        let turn = self.turn(key).await;
        let nomad = self.api.on(Priority::Act, &key.namespace);
        let children: Vec<_> =
            self.cache.lock().children_of(key).map(|(key, _)| key.clone()).collect();
        // First, since only the job would tell a later Wakeline of it.
        nomad.delete(&format!("var/{}", secrets_path(key))).await?;
        for job in children.iter().chain([key]) {
            nomad.delete(&job.path("?purge=true&no_shutdown_delay=true")).await?;
            self.cache.lock().children.remove(job);
        }
        self.refresh(&turn, Priority::Act).await;
        Ok(())
    }
}
