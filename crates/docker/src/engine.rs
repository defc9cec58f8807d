//! The engine, and the orders that take one call.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use http::Method;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use wakeline_model::{
    Action, Definition, Diagnostic, InstanceId, Observed, Run, Start, Usage, Workload, WorkloadId,
};
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{
    Documents, Engine, EngineError, LaunchEnv, LogLine, Notifier, environment,
};

use crate::api::{Endpoint, Error};
use crate::cache::{Cache, Connectivity};
use crate::container::{ContainerId, Status, variable};
use crate::workload_entry::{InstanceRecord, Stage};
use crate::{spec, validate};

/// How long `up` waits for the daemon's first answer, before it goes on without.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// For a container whose own grace period has no end.
const MAX_GRACE: Duration = Duration::from_hours(24);
/// On behalf of events. Beyond that, they wait in the stream.
const MAX_INSPECTIONS: usize = 64;

pub struct Settings {
    pub endpoint: Endpoint,
    /// Tells this Wakeline's containers from another's. Part of a DNS label.
    pub owner: String,
    /// Never use a container's own address.
    pub published_only: bool,
}

pub struct DockerEngine {
    me: Weak<Self>,
    pub(crate) api: Endpoint,
    pub(crate) owner: String,
    pub(crate) cache: Mutex<Cache>,
    /// Sent after each change to `cache`.
    pub(crate) changed: watch::Sender<()>,
    /// Asks for a listing.
    pub(crate) needs_relist: Notify,
    pub(crate) inspections: Arc<Semaphore>,
    pub(crate) documents: watch::Sender<Option<Documents>>,
    /// Docker would let two calls make two networks of one name.
    pub(crate) making_network: tokio::sync::Mutex<()>,
}

impl DockerEngine {
    /// Succeeds with no daemon too, and keeps trying.
    pub async fn open(Settings { endpoint, owner, published_only }: Settings) -> Arc<Self> {
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let mut cache = Cache::default();
        cache.own_mount =
            mounts.lines().find(|line| line.contains(" /etc/hostname ")).map(str::to_owned);
        cache.published_only = published_only;
        let engine = Arc::new_cyclic(|me| Self {
            me: Weak::clone(me),
            api: endpoint,
            owner,
            cache: cache.into(),
            changed: watch::Sender::new(()),
            needs_relist: Notify::new(),
            inspections: Semaphore::new(MAX_INSPECTIONS).into(),
            documents: watch::Sender::new(None),
            making_network: tokio::sync::Mutex::default(),
        });
        spawn_essential("watches Docker", Arc::clone(&engine).follow());
        spawn_essential("reads labels", Arc::clone(&engine).run_documents_loop());
        let mut changes = engine.changed.subscribe();
        let is_settled = |_: &()| {
            engine.documents.borrow().is_some()
                || matches!(engine.cache.lock().link, Connectivity::Down(_))
        };
        let _ = tokio::time::timeout(FIRST_ANSWER, changes.wait_for(is_settled)).await;
        engine
    }

    fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("a method is running, so the engine is alive")
    }

    /// Gives one of the daemon's verbs to a container, and looks at the effect.
    pub(crate) async fn tell(&self, container: &ContainerId, verb: &str) -> Result<(), Error> {
        let told = self.api.post(format!("/containers/{container}/{verb}")).done().await;
        let looked = self.refresh(container).await;
        told.and(looked)
    }

    /// The container of an instance that is up, if it has this status.
    pub(crate) fn container_if(
        &self,
        workload: &WorkloadId,
        id: InstanceId,
        status: Status,
    ) -> Option<ContainerId> {
        let mut cache = self.cache.lock();
        let container = cache
            .life(workload, id)
            .filter(|life| matches!(life.stage, Stage::Up))?
            .container
            .clone()?;
        (cache.container(&container)?.state.status == status).then_some(container)
    }

    async fn start(
        &self,
        workload: &WorkloadId,
        start: Start,
        launch_env: LaunchEnv,
    ) -> Result<(), Error> {
        if let Some(outcome) = self.thaw(workload, start.id).await {
            return outcome;
        }
        let mut cache = self.cache.lock();
        let Some(group) =
            cache.groups.get_mut(workload).filter(|group| !group.lives.contains_key(&start.id))
        else {
            return Ok(());
        };
        let Some(workload) = group.definition().map(|definition| Arc::clone(&definition.workload))
        else {
            return Ok(());
        };
        let stop = group
            .lives
            .entry(start.id)
            .or_insert(InstanceRecord::new(start.revision, start.trigger.clone()))
            .stop
            .clone();
        group.notify();
        tokio::spawn(self.shared().launch(workload, start, launch_env, stop));
        Ok(())
    }

    /// A launch that is under way sees the token, and does the rest itself.
    pub(crate) async fn order_stop(&self, workload: &WorkloadId, id: InstanceId) {
        let is_up = self
            .cache
            .lock()
            .life(workload, id)
            .filter(|life| !life.has_ended() && !life.stop.is_cancelled())
            .is_some_and(|life| {
                life.stop.cancel();
                matches!(life.stage, Stage::Up)
            });
        if is_up {
            let engine = self.shared();
            let workload = workload.clone();
            // The daemon answers only when it is over. This gets the order out, should Wakeline exit next.
            let stopping = tokio::spawn(async move { engine.stop(&workload, id).await });
            let _ = tokio::time::timeout(Duration::from_millis(5), stopping).await;
        }
    }

    pub(crate) async fn stop(&self, workload: &WorkloadId, id: InstanceId) {
        let Some((container, is_paused, timeout)) = self.stop_order(workload, id) else { return };
        if is_paused {
            let _ = self.tell(&container, "unpause").await;
        }
        let path = format!("/containers/{container}/stop?t={}", spec::whole_seconds(timeout));
        let stopped = self.api.post(path).allowing(timeout).done().await;
        let _ = self.refresh(&container).await;
        if let Some(error) = stopped.err().filter(|error| !error.is_not_found()) {
            tracing::warn!("{workload} cannot stop instance {id}: {error}");
            // It shows as live again, so the order will be repeated.
            if let Some(life) = self.cache.lock().life(workload, id) {
                life.stop = CancellationToken::new();
            }
        }
    }

    /// A container's own grace period is never cut short.
    fn stop_order(
        &self,
        workload: &WorkloadId,
        id: InstanceId,
    ) -> Option<(ContainerId, bool, Duration)> {
        let cache = self.cache.lock();
        let group = cache.groups.get(workload)?;
        group.notify();
        let container = cache.container(
            group.lives.get(&id).filter(|life| !life.has_ended())?.container.as_ref()?,
        )?;
        let own = container.config.stop_timeout.map(|seconds| {
            seconds.try_into().map_or(MAX_GRACE, Duration::from_secs).min(MAX_GRACE)
        });
        let ours = group
            .definition()
            .filter(|_| container.tag.is_none())
            .map(|definition| definition.workload.run.stop_timeout);
        Some((
            container.id.clone(),
            container.state.status == Status::Paused,
            own.max(ours).unwrap_or_default(),
        ))
    }

    /// A container of our own goes with the last instance that was in it.
    fn discard(&self, workload: &WorkloadId, id: InstanceId) -> Option<()> {
        let mut cache = self.cache.lock();
        let lives = &mut cache.groups.get_mut(workload)?.lives;
        let container = lives.extract_if(id..=id, |_, life| life.has_ended()).next()?.1.container?;
        (!lives.values().any(|life| life.is_in(&container))).then_some(())?;
        cache.container(&container)?.tag.as_ref()?;
        cache.groups.get_mut(workload)?.deleting.insert(container.clone());
        let engine = self.shared();
        let workload = workload.clone();
        tokio::spawn(async move {
            if let Err(error) = engine.delete(&container).await {
                tracing::warn!("{workload} cannot remove a container: {error}");
            }
            engine
                .cache
                .lock()
                .groups
                .get_mut(&workload)
                .map(|group| group.deleting.remove(&container))
        });
        Some(())
    }

    /// Of its volumes, only the one with its secrets goes too.
    async fn delete(&self, container: &ContainerId) -> Result<(), Error> {
        let secrets = self.cache.lock().container(container).and_then(|container| {
            container
                .mounts
                .iter()
                .find(|mount| spec::is_secrets_dir(&mount.destination))?
                .name
                .clone()
        });
        let volume = secrets.map(|name| format!("/volumes/{name}"));
        for path in [format!("/containers/{container}?force=true")].into_iter().chain(volume) {
            match self.api.call(Method::DELETE, path).done().await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        self.refresh(container).await
    }

    async fn usage(
        &self,
        id: InstanceId,
        container: ContainerId,
    ) -> Result<Option<(InstanceId, Usage)>, Error> {
        let stats: Value = match self
            .api
            .get(format!("/containers/{container}/stats?stream=false&one-shot=true"))
            .read()
            .await
        {
            // It has ended meanwhile.
            Err(Error::Refused(status, _)) if [404, 409].contains(&status.as_u16()) => {
                return Ok(None);
            }
            answer => answer?,
        };
        let memory = &stats["memory_stats"];
        // As `docker stats` has it, without the cache that the kernel would give up first.
        let cache = ["total_inactive_file", "inactive_file"]
            .iter()
            .find_map(|key| memory["stats"][key].as_u64());
        let memory_bytes = memory["usage"].as_u64().unwrap_or(0).saturating_sub(cache.unwrap_or(0));
        let cpu =
            stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64().filter(|nanos| *nanos > 0);
        Ok(cpu.map(|nanos| (id, Usage { cpu: Duration::from_nanos(nanos), memory_bytes })))
    }
}

#[async_trait]
impl Engine for DockerEngine {
    fn validate(&self, workload: &Workload) -> Vec<Diagnostic> {
        validate::diagnostics(&self.cache.lock(), workload)
    }

    fn workloads(&self) -> Vec<WorkloadId> {
        let cache = self.cache.lock();
        let own = cache
            .groups
            .iter()
            .filter(|(_, group)| group.target_ref().is_none() && !group.lives.is_empty());
        own.map(|(id, _)| id.clone()).collect()
    }

    fn watch(&self, definition: &Definition, notifier: Notifier) {
        let mut cache = self.cache.lock();
        let id = &definition.workload.id;
        cache.groups.entry(id.clone()).or_default().watcher = Some((definition.clone(), notifier));
        cache.reconcile(id);
    }

    fn observe(&self, workload: &WorkloadId) -> Option<Observed> {
        self.cache.lock().observe(workload)
    }

    fn outage(&self) -> Option<Arc<str>> {
        match &self.cache.lock().link {
            Connectivity::Up => None,
            Connectivity::Untried => {
                Some(format!("Docker at {} has not answered yet", self.api).into())
            }
            Connectivity::Down(cause) => Some(Arc::clone(cause)),
        }
    }

    fn engine_messages(&self, workload: &WorkloadId) -> Vec<Arc<str>> {
        self.outage().map_or_else(
            || validate::engine_messages(&self.cache.lock(), workload),
            |cause| vec![cause],
        )
    }

    fn direct_url(&self, workload: &Workload) -> Option<String> {
        let cache = self.cache.lock();
        let (host, port) = match workload.run.adopt {
            None => (spec::alias(&workload.id, &self.owner), None),
            Some(_) => cache.members(&workload.id).next().map(|container| {
                (container.name().to_owned(), crate::cache::port(container, workload))
            })?,
        };
        let running = || {
            cache
                .members(&workload.id)
                .filter(|container| container.is_up())
                .find_map(|container| crate::cache::port(container, workload))
        };
        let port = port
            .or(workload.run.port.map(u16::from))
            .or_else(running)
            .unwrap_or(environment::DEFAULT_PORT);
        let is_tcp = workload.route.as_ref().is_some_and(|route| route.tcp().is_some());
        Some(format!("{}://{host}:{port}", if is_tcp { "tcp" } else { "http" }))
    }

    async fn apply(
        &self,
        workload: &WorkloadId,
        action: Action,
        launch_env: LaunchEnv,
    ) -> Result<(), EngineError> {
        match action {
            Action::Start(start) => self.start(workload, start, launch_env).await?,
            Action::Freeze(id) => self.freeze(workload, id).await?,
            Action::Stop(id) => self.order_stop(workload, id).await,
            Action::SetCount(_) | Action::Deploy(_) => return Err(EngineError::keeps_no_count()),
            Action::Discard(id) => _ = self.discard(workload, id),
        }
        Ok(())
    }

    async fn remove(&self, workload: &WorkloadId) -> Result<(), EngineError> {
        let (members, is_from_labels): (Vec<_>, _) = {
            let mut cache = self.cache.lock();
            let members = cache
                .members(workload)
                .map(|container| {
                    (container.id.clone(), container.tag.is_some(), container.state.status)
                })
                .collect();
            (members, cache.groups.remove(workload).is_some_and(|group| group.is_from_labels()))
        };
        let each = members.iter().map(async |(container, is_own, status)| match status {
            _ if *is_own => self.delete(container).await,
            // Its labels have gone, so whoever recreated it has left it as they want it.
            _ if is_from_labels => Ok(()),
            Status::Paused => self.tell(container, "unpause").await,
            Status::Down => self.tell(container, "start").await,
            _ => Ok(()),
        });
        let outcome = join_all(each).await.into_iter().collect::<Result<(), _>>();
        // The events of the removals may have put it back.
        self.cache.lock().groups.remove(workload);
        Ok(outcome?)
    }

    async fn measure(
        &self,
        workload: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        let ids: Vec<_> = self
            .cache
            .lock()
            .groups
            .get(workload)
            .iter()
            .flat_map(|group| group.lives.keys().copied())
            .collect();
        let each = ids.into_iter().filter_map(|id| {
            Some(self.usage(id, self.container_if(workload, id, Status::Running)?))
        });
        Ok(try_join_all(each).await?.into_iter().flatten().collect())
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, EngineError> {
        let adopted = run.adopt.as_ref().and_then(|target_ref| {
            Some(
                self.cache
                    .lock()
                    .containers()
                    .find(|container| container.is(target_ref))?
                    .id
                    .clone(),
            )
        });
        let Some(container) = adopted else {
            return environment::variable(run, name).map_err(EngineError::permanent);
        };
        let described: Value = self.api.get(format!("/containers/{container}/json")).read().await?;
        Ok(variable(&described, name).map(Into::into))
    }

    fn logs(&self, workload: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine> {
        self.shared().read_logs(workload.clone(), follow)
    }
}
