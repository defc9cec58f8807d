//! From the order to start until the container runs. Each launch is a task, since a pull may take minutes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::{Method, StatusCode};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use wakeline_model::{Exit, Kind, Start, TargetRef, Workload};
use wakeline_platform::{EngineError, LaunchEnv, clock};

use crate::DockerEngine;
use crate::api::{Error, escaped};
use crate::cache::Cache;
use crate::container::{Config, Container, ContainerId, Status, or_default};
use crate::spec::SpecBuilder;
use crate::workload_entry::{InstanceRecord, Stage};

/// When someone else stops a container, it and its siblings are left alone for this long. Compose stops
/// them just before it removes them, and fails if one is running again.
const LEFT_ALONE: Duration = Duration::from_secs(2);
/// How long a launch waits for an adopted container to come free.
const MAX_WAIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(50);

struct Launch {
    engine: Arc<DockerEngine>,
    workload: Arc<Workload>,
    start: Start,
    stop: CancellationToken,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Described {
    id: ContainerId,
    #[serde(deserialize_with = "or_default")]
    pub(crate) config: Config,
    /// An image has none unless it has been pulled or pushed.
    #[serde(deserialize_with = "or_default")]
    repo_digests: Vec<String>,
}

impl DockerEngine {
    pub(crate) async fn launch(
        self: Arc<Self>,
        workload: Arc<Workload>,
        start: Start,
        launch_env: LaunchEnv,
        stop: CancellationToken,
    ) {
        let launch = Launch { engine: self, workload, start, stop };
        let outcome = launch.despite_outages(&launch_env).await;
        let Launch { engine, workload, start, .. } = launch;
        let must_stop = {
            let mut cache = engine.cache.lock();
            let started = outcome.map(|container| {
                cache.container(&container).and_then(|container| container.state.started_at)
            });
            let Some(life) = cache.life(&workload.id, start.id) else { return };
            match started {
                Ok(started) => (life.stage, life.started) = (Stage::Up, started),
                Err(cause) => life.end(Exit::NotLaunched(cause.message.into()), None),
            }
            life.awaits_child = workload.function.is_some();
            let must_stop = life.stop.is_cancelled();
            cache.reconcile(&workload.id);
            must_stop
        };
        if must_stop {
            engine.stop(&workload.id, start.id).await;
        } else if workload.function.is_some() {
            engine.await_child(&workload.id, start.id).await;
        }
    }
}

impl Launch {
    /// A restart of the daemon is no fault of the revision's, so it must not count as a failed start.
    async fn despite_outages(&self, launch_env: &LaunchEnv) -> Result<ContainerId, EngineError> {
        let mut prepared = None;
        loop {
            let outcome = self.attempt(launch_env, &mut prepared).await;
            if outcome.is_ok()
                || !matches!(
                    self.engine.api.get("/_ping").done().await,
                    Err(Error::Unreachable(..))
                )
            {
                return outcome;
            }
            self.unless_stopped(tokio::time::sleep(RETRY_AFTER).map(Ok)).await?;
        }
    }

    async fn attempt(
        &self,
        launch_env: &LaunchEnv,
        prepared: &mut Option<ContainerId>,
    ) -> Result<ContainerId, EngineError> {
        let container = match (prepared.take(), &self.workload.run.adopt, &self.start.run.image) {
            (Some(container), ..) => container,
            (_, Some(target_ref), _) => self.unless_stopped(self.adopted(target_ref)).await?,
            (_, None, Some(image)) => self.own(image, launch_env).await?,
            (_, None, None) => return Err(EngineError::permanent("there is no image to run")),
        };
        self.unless_stopped(async { Ok(()) }).await?;
        self.engine.tell(prepared.insert(container.clone()), "start").await?;
        Ok(container)
    }

    async fn unless_stopped<T>(
        &self,
        step: impl Future<Output = Result<T, EngineError>>,
    ) -> Result<T, EngineError> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(EngineError::permanent("it was no longer wanted")),
            outcome = step => outcome,
        }
    }

    fn update(&self, change: impl FnOnce(&mut InstanceRecord)) {
        let mut cache = self.engine.cache.lock();
        cache.life(&self.workload.id, self.start.id).map(change);
        cache.groups.get(&self.workload.id).inspect(|group| group.notify());
    }

    /// Takes the newest stopped container that `fits`, and that no other launch has taken.
    fn claim(&self, fits: impl Fn(&Cache, &Container) -> bool) -> Option<ContainerId> {
        let mut cache = self.engine.cache.lock();
        let id = &self.workload.id;
        let group = cache.groups.get(id)?;
        let free = cache.members(id).filter(|container| {
            container.state.status == Status::Down
                && !group.is_using(&container.id)
                && fits(&cache, container)
        });
        let container = free.max_by_key(|container| container.created)?.id.clone();
        cache.life(id, self.start.id)?.container = Some(container.clone());
        Some(container)
    }

    async fn adopted(&self, target_ref: &TargetRef) -> Result<ContainerId, EngineError> {
        let is_disturbed = |cache: &Cache, container: &Container| {
            let stopped_for = container.state.finished_at.map(|at| clock::wall().since(at));
            // The second bound holds even if the daemon's calendar is ahead of ours.
            let is_recent = |signalled: &Instant| {
                stopped_for < Some(LEFT_ALONE)
                    && signalled.elapsed() < MAX_WAIT + self.start.run.stop_timeout
            };
            cache.signalled.get(&container.id).is_some_and(is_recent)
        };
        let is_left = |cache: &Cache, _: &Container| {
            !cache.members(&self.workload.id).any(|container| is_disturbed(cache, container))
        };
        for _ in 0..MAX_WAIT.as_millis() / LOOK_EVERY.as_millis() {
            if let Some(container) = self.claim(is_left) {
                self.engine.cache.lock().signalled.remove(&container);
                return Ok(container);
            }
            if self.engine.cache.lock().members(&self.workload.id).next().is_none() {
                return Err(EngineError::permanent(format!("there is no {target_ref} to adopt")));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Err(EngineError::permanent(format!("{target_ref} has no further container to start")))
    }

    /// One that was put to sleep is used again. After a failure, and for a job, it is a new one.
    async fn own(&self, image: &str, launch_env: &LaunchEnv) -> Result<ContainerId, EngineError> {
        let slot = self
            .engine
            .cache
            .lock()
            .take_slot(&self.workload.id, self.start.id)
            .unwrap_or_default();
        let builder = SpecBuilder {
            slot,
            owner: &self.engine.owner,
            workload: &self.workload,
            start: &self.start,
            launch_env,
        };
        let digest = builder.digest()?;
        let is_asleep = |cache: &Cache, container: &Container| {
            let last = cache
                .groups
                .get(&self.workload.id)
                .and_then(|group| group.lives.values().rfind(|life| life.is_in(&container.id)));
            let slept = |life: &InstanceRecord| {
                life.started.is_some()
                    && matches!(&life.stage, Stage::Ended(ending) if ending.stopped)
            };
            container.tag.as_ref().is_some_and(|tag| {
                tag.digest == digest && tag.kind == Kind::Service && tag.slot == slot
            }) && last.is_some_and(slept)
        };
        if let Some(container) = self.claim(is_asleep) {
            return Ok(container);
        }

        let config = self.unless_stopped(self.image(image)).await?;
        if slot > 0 {
            crate::volumes::check_surge(&self.workload, &self.start.run, &config)?;
        }
        self.engine.provide_network().await?;
        let api = &self.engine.api;
        let volumes = self.engine.cache.lock().volumes(
            &self.engine.owner,
            &self.workload.id,
            &self.start.run,
            &config,
            slot,
        );
        let create = api
            .post(format!("/containers/create?name={}", builder.name()))
            .json(&builder.body(image, &config, digest, &volumes)?);
        let Described { id, .. } = match create.read().await {
            // The daemon made it, and went away before it could say so.
            Err(Error::Refused(StatusCode::CONFLICT, _)) => {
                api.get(format!("/containers/{}/json", builder.name())).read().await?
            }
            created => created?,
        };
        self.update(|life| life.container = Some(id.clone()));
        if let Some(archive) = builder.secret_files()? {
            api.call(Method::PUT, format!("/containers/{id}/archive?path={}", builder.unpack_in()))
                .body("application/x-tar", archive)
                .done()
                .await?;
        }
        Ok(id)
    }

    async fn image(&self, image: &str) -> Result<Config, EngineError> {
        let path = format!("/images/{}/json", escaped(image).replace("%2F", "/"));
        let describe = || self.engine.api.get(&path).read::<Described>();
        match describe().await {
            Err(error) if error.is_not_found() => self.pull(image).await?,
            Ok(found) if self.may_be_stale(image, &found) => {
                if let Err(error) = self.pull(image).await {
                    tracing::warn!("{}: {error}; using the copy that is here", self.workload.id);
                }
            }
            described => return Ok(described?.config),
        }
        Ok(describe().await?.config)
    }

    /// Functions are deployed again under the same tag, and expected to be what was last pushed. An image
    /// that was built here and not pushed is the newer one.
    fn may_be_stale(&self, image: &str, found: &Described) -> bool {
        let cache = self.engine.cache.lock();
        let mut tags =
            cache.members(&self.workload.id).filter_map(|container| container.tag.as_ref());
        self.workload.function.is_some()
            && !found.repo_digests.is_empty()
            && !image.contains('@')
            && tags.all(|tag| tag.revision != self.start.revision)
    }

    async fn pull(&self, image: &str) -> Result<(), EngineError> {
        let report =
            |words: String| self.update(|life| life.stage = Stage::Launching(Some(words.into())));
        let pulled = crate::pull::pull(&self.engine.api, image, report).await;
        self.update(|life| life.stage = Stage::Launching(None));
        pulled.map_err(|cause| EngineError::permanent(format!("cannot pull {image}: {cause}")))
    }
}
