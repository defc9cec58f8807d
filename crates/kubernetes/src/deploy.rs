//! Makes and deletes Deployments, Jobs, and the Secrets that their pods read.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;
use serde_json::json;
use wakeline_model::{Deploy, Generation, Start, WorkloadId};
use wakeline_platform::{EngineError, LaunchEnv, digest};

use crate::KubernetesEngine;
use crate::api::{Error, Permit, Priority};
use crate::key::Kind;
use crate::object::StringMap;
use crate::spec::{self, SpecBuilder};

impl KubernetesEngine {
    pub(crate) async fn deploy(
        &self,
        id: &WorkloadId,
        order: &Deploy,
        launch_env: &LaunchEnv,
    ) -> Result<(), Error> {
        let known = self.edit(|cache| {
            let watch = cache.watches.get_mut(id)?;
            watch.drained.extend(&order.victims);
            let workload = watch.definition.workload.clone();
            let family = watch.family.clone();
            Some((workload, cache.pods(&family).is_empty(), family))
        });
        let Some((workload, has_no_pods, family)) = known else { return Ok(()) };
        let builder = SpecBuilder {
            namespaces: &self.namespaces,
            workload: &workload,
            revision: order.revision,
            run: &order.run,
            launch_env,
        };
        let deployment = builder.deployment(&family, order.count).map_err(unmakeable)?;
        let turn = self.api.turn(Priority::Urgent).await;
        self.write_secrets(&turn, &builder, has_no_pods).await?;
        make_claims(&turn, &family.namespace, &builder).await?;
        if !order.victims.is_empty() {
            self.mark(&turn, id, &order.victims).await?;
        }
        self.note_written(id, Some((Generation::default(), order.count)));
        turn.apply(&family.path(), &deployment).await.map(drop)
    }

    pub(crate) async fn start_job(
        &self,
        id: &WorkloadId,
        start: &Start,
        launch_env: &LaunchEnv,
    ) -> Result<(), Error> {
        let known = self.with_watch(id, |watch| {
            let is_first = watch.lives.values().all(|record| record.has_ended());
            (watch.definition.workload.clone(), watch.family.clone(), is_first)
        });
        let Some((workload, family, is_first)) = known else { return Ok(()) };
        if family.kind == Kind::ScaledJob {
            // A webhook in its namespace may be slow, and must hold up no other object.
            if self.with_watch(id, |watch| watch.starting.insert(start.id)) == Some(true) {
                let task =
                    |engine: Arc<Self>| engine.start_scaled_job(id.clone(), family, start.clone());
                self.me.upgrade().map(|engine| self.runtime.spawn(task(engine)));
            }
            return Ok(());
        }
        let namespaces = &*self.namespaces;
        let revision = start.revision;
        let builder =
            SpecBuilder { namespaces, workload: &workload, revision, run: &start.run, launch_env };
        let turn = self.api.turn(Priority::Routine).await;
        self.write_secrets(&turn, &builder, is_first).await?;
        make_claims(&turn, &family.namespace, &builder).await?;
        let job = builder.job(&family, start).map_err(unmakeable)?;
        turn.create(&Kind::Job.collection(&family.namespace), &job).await.map(drop)
    }

    /// A pod of an earlier revision may still need a key, so only with `afresh` is any taken out.
    async fn write_secrets(
        &self,
        turn: &Permit<'_>,
        builder: &SpecBuilder<'_>,
        afresh: bool,
    ) -> Result<(), Error> {
        let id = &builder.workload.id;
        let secrets = &builder.launch_env.secrets;
        let data: StringMap = secrets
            .iter()
            .map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value.expose_secret())))
            .collect();
        let key = self.namespaces.secret(id);
        let written = Some(digest(json!(data).to_string()));
        let before = self.with_watch(id, |entry| entry.secrets_digest).flatten();
        if before == written || (data.is_empty() && (before.is_none() || !afresh)) {
            return Ok(());
        }
        let secret = spec::object(&key, &builder.labels(), ("data", json!(data)));
        if afresh {
            turn.delete(&key.path()).await?;
        }
        match turn.create(&key.kind.collection(&key.namespace), &secret).await {
            Err(Error::Conflict(_)) => turn.patch(&key.path(), &secret).await?,
            created => created?,
        };
        self.with_watch(id, |entry| entry.secrets_digest = written);
        Ok(())
    }

    /// Deletes all that Wakeline has made for a workload, but for its claims.
    pub(crate) async fn purge(&self, id: &WorkloadId) -> Result<(), Error> {
        let made = self.edit(|cache| {
            cache
                .made_here()
                .filter(|(_, owner)| *owner == id)
                .map(|(key, _)| key.clone())
                .collect::<Vec<_>>()
        });
        let turn = self.api.turn(Priority::Urgent).await;
        for key in &made {
            turn.delete(&key.path()).await?;
        }
        match turn.delete(&self.namespaces.secret(id).path()).await {
            // Then it could not make one either.
            Err(Error::Denied(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

/// One that exists is used as it is, so its owner can make it first, with a class of their choice.
async fn make_claims(
    turn: &Permit<'_>,
    namespace: &str,
    builder: &SpecBuilder<'_>,
) -> Result<(), Error> {
    let collection = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
    for claim in builder.claims() {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        // A quota that is used up refuses even the creation of what exists.
        match turn.get::<IgnoredAny>(&format!("{collection}/{name}")).await {
            Err(Error::NotFound(_)) => drop(turn.create(&collection, &claim).await?),
            found => drop(found?),
        }
    }
    Ok(())
}

fn unmakeable(error: EngineError) -> Error {
    Error::Refused(error.message)
}
