//! The engine, as the controller knows it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use wakeline_model::{
    Action, Definition, Diagnostic, Generation, InstanceId, Kind, Observed, SetCount, Usage,
    Workload, WorkloadId,
};
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{
    Documents, Engine, EngineError, LaunchEnv, LeaderLease, LogLine, NativeDeployer, Notifier,
};

use crate::api::Api;
use crate::cache::{Cache, Connectivity, WorkloadEntry};
use crate::deploy::Failure;
use crate::names::JobKey;
use crate::observe::Service;
use crate::refresh::JobLocks;
use crate::{Adoption, Connection, Namespaces, logs, validate};

/// For a Nomad that is starting at the same time. Nothing can be served without its variables.
const PATIENCE_AT_START: Duration = Duration::from_secs(30);
/// For a deployment to end, so that a group which is let go can be woken.
const PATIENCE_AT_PARTING: Duration = Duration::from_mins(30);
const LOG_LINES_AHEAD: usize = 256;

pub struct Settings {
    pub connection: Connection,
    pub namespaces: Namespaces,
    pub adoption: Adoption,
    pub is_read_only: bool,
    pub leader_lease: Arc<LeaderLease>,
}

pub struct NomadEngine {
    pub(crate) me: Weak<Self>,
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) api: Api,
    pub(crate) namespaces: Namespaces,
    pub(crate) adoption: Adoption,
    pub(crate) cache: Mutex<Cache>,
    pub(crate) turns: Mutex<JobLocks>,
    /// The namespaces whose event streams are down, and why.
    pub(crate) streamless: Mutex<BTreeMap<String, String>>,
    pub(crate) list_now: Notify,
    /// Of anything that a document may depend on.
    pub(crate) changes: watch::Sender<()>,
    pub(crate) documents: watch::Sender<Option<Documents>>,
    pub(crate) log_streams: Arc<Semaphore>,
}

impl NomadEngine {
    /// Returns once every job has been read.
    pub async fn open(settings: Settings) -> Result<Arc<Self>, EngineError> {
        let Settings { connection, namespaces, adoption, is_read_only, leader_lease } = settings;
        let engine = Arc::new_cyclic(|this| Self {
            me: this.clone(),
            runtime: tokio::runtime::Handle::current(),
            api: Api::new(connection, is_read_only, leader_lease),
            namespaces,
            adoption,
            cache: Mutex::default(),
            turns: Mutex::default(),
            streamless: Mutex::default(),
            list_now: Notify::new(),
            changes: watch::Sender::default(),
            documents: watch::Sender::default(),
            log_streams: Semaphore::new(logs::MAX_STREAMS).into(),
        });
        let began = tokio::time::Instant::now();
        let mut has_said = false;
        while let Err(error) = engine.list().await {
            if !error.is_transient() || began.elapsed() > PATIENCE_AT_START {
                return Err(error.into());
            }
            if !std::mem::replace(&mut has_said, true) {
                tracing::warn!("{error}; waiting for it");
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        spawn_essential(
            "reads jobs",
            Arc::clone(&engine).run_documents_loop(engine.changes.subscribe()),
        );
        engine.publish_documents();
        engine.follow();
        Ok(engine)
    }

    pub(crate) fn key_of(&self, id: &WorkloadId) -> Option<JobKey> {
        self.with_watch(id, |watch| watch.key.clone())
    }

    pub(crate) fn with_watch<T>(
        &self,
        id: &WorkloadId,
        read: impl FnOnce(&mut WorkloadEntry) -> T,
    ) -> Option<T> {
        self.cache.lock().watches.get_mut(id).map(read)
    }

    /// Gives an adopted group that sleeps its owner's count back, as soon as its count may change.
    async fn let_go(self: Arc<Self>, id: WorkloadId) {
        let began = tokio::time::Instant::now();
        while let Some(order) = self.last_order(&id) {
            if began.elapsed() > PATIENCE_AT_PARTING {
                tracing::warn!("{id} is left at 0, since its count could not be changed");
                break;
            }
            self.set_count(&id, order).await;
            if self.last_order(&id).is_some() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        if self.with_watch(&id, |entry| entry.is_releasing) == Some(true) {
            self.unwatch(&id);
        }
    }

    fn last_order(&self, id: &WorkloadId) -> Option<SetCount> {
        let cache = self.cache.lock();
        let service = cache.service(cache.watches.get(id).filter(|entry| entry.is_releasing)?)?;
        let Service { watch, job, group, detail, .. } = service;
        let has_successor = cache.adopters(&watch.key, job, group).next().is_some();
        let written = detail.authorship.written.get(&group.name).copied().unwrap_or(0);
        let to = written.max(1).min(*group.allowed().end());
        let is_due = !has_successor
            && !job.stop
            && detail.failed_rollout.is_none()
            && group.count == 0
            && to > 0;
        let if_generation = Generation(job.job_modify_index);
        is_due.then_some(SetCount { to, if_generation, victims: Vec::new(), has_waiters: false })
    }
}

#[async_trait]
impl Engine for NomadEngine {
    fn validate(&self, workload: &Workload) -> Vec<Diagnostic> {
        validate::diagnostics(&self.cache.lock(), workload, &self.namespaces)
    }

    fn workloads(&self) -> Vec<WorkloadId> {
        self.cache
            .lock()
            .jobs
            .values()
            .filter_map(|entry| entry.job.owner(&self.namespaces.home))
            .collect()
    }

    fn watch(&self, definition: &Definition, notifier: Notifier) {
        let mut cache = self.cache.lock();
        let id = definition.workload.id.clone();
        let key = cache.locate(&definition.workload, &self.namespaces);
        let definition = definition.clone();
        let watch = match cache.watches.remove(&id).filter(|entry| entry.key == key) {
            Some(before) => WorkloadEntry { definition, notifier, is_releasing: false, ..before },
            None => WorkloadEntry::new(definition, notifier, key.clone()),
        };
        cache.watches.insert(id, watch);
        cache.note_lives(&key);
        if cache.jobs.get(&key).is_some_and(|entry| entry.detail.is_none()) {
            self.refresh_soon(key.clone());
        }
        let unpurged = cache
            .children_of(&key)
            .filter(|(_, child)| child.ending.is_some() && child.last_lines.is_none());
        unpurged.for_each(|(child, _)| self.refresh_soon(child.clone()));
        self.changes.send_replace(());
    }

    fn observe(&self, workload: &WorkloadId) -> Option<Observed> {
        let cache = self.cache.lock();
        let watch = cache.watches.get(workload).filter(|entry| {
            cache.link == Connectivity::Up && !cache.unreadable.contains_key(&entry.key)
        })?;
        match watch.workload().kind {
            Kind::Service => cache.seen_service(watch, &self.namespaces.home),
            Kind::Job => cache.seen_jobs(watch),
        }
    }

    fn outage(&self) -> Option<Arc<str>> {
        if let Connectivity::Down(cause) = &self.cache.lock().link {
            return Some(Arc::clone(cause));
        }
        if let Some((key, cause)) = self.cache.lock().unreadable.first_key_value() {
            return Some(format!("{key} cannot be read: {cause}").into());
        }
        let cause = self.streamless.lock().values().next().cloned()?;
        Some(format!("Nomad is asked every second, since there is no event stream: {cause}").into())
    }

    fn engine_messages(&self, workload: &WorkloadId) -> Vec<Arc<str>> {
        let cache = self.cache.lock();
        let Some(watch) = cache.watches.get(workload) else { return Vec::new() };
        match (&cache.link, cache.unreadable.get(&watch.key), watch.workload().kind) {
            (Connectivity::Down(cause), ..) | (_, Some(cause), _) => vec![Arc::clone(cause)],
            (.., Kind::Service) => {
                cache.service(watch).map(|service| service.engine_messages()).unwrap_or_default()
            }
            (.., Kind::Job) => cache
                .children_of(&watch.key)
                .find_map(|(_, child)| child.remark())
                .into_iter()
                .map(Arc::from)
                .collect(),
        }
    }

    fn on_role_change(&self) {
        // Another replica may have written their secrets since.
        self.cache.lock().watches.values_mut().for_each(|watch| watch.written = Default::default());
        self.list_now.notify_one();
    }

    fn deployer(&self) -> Option<&dyn NativeDeployer> {
        Some(self)
    }

    async fn apply(
        &self,
        id: &WorkloadId,
        action: Action,
        launch_env: LaunchEnv,
    ) -> Result<(), EngineError> {
        let Some(kind) = self.with_watch(id, |entry| entry.workload().kind) else { return Ok(()) };
        let written = match (action, kind) {
            (Action::SetCount(order), _) => {
                self.set_count(id, order).await;
                Ok(())
            }
            (Action::Deploy(deploy), _) => self.deploy(id, &deploy, &launch_env).await,
            (Action::Start(start), _) => self.dispatch(id, &start, &launch_env).await,
            (Action::Stop(instance) | Action::Freeze(instance), Kind::Service) => {
                return self.release(id, instance).await;
            }
            (Action::Stop(instance) | Action::Freeze(instance), Kind::Job) => {
                return self.stop_child(id, instance).await;
            }
            // The leader purges it, and then it is gone here too.
            (Action::Discard(_), Kind::Job) if !self.api.leader_lease.holds() => Ok(()),
            (Action::Discard(instance), Kind::Job) => {
                return self.discard_child(id, instance).await;
            }
            (Action::Discard(instance), Kind::Service) => {
                self.with_watch(id, |watch| {
                    watch.past.retain(|past| past.id != instance);
                    watch.discarded.insert(instance);
                });
                Ok(())
            }
        };
        match written {
            Ok(()) => Ok(()),
            Err(Failure::Lasting(error)) => Err(error),
            // `core` repeats an order that has had no effect.
            Err(Failure::Passing(error)) => {
                tracing::warn!("{id}: {error}");
                Ok(())
            }
        }
    }

    async fn remove(&self, id: &WorkloadId) -> Result<(), EngineError> {
        let parting = |entry: &mut WorkloadEntry| {
            entry.is_releasing = entry.is_adopted();
            (entry.is_releasing, entry.written.has_secrets().then(|| entry.key.clone()))
        };
        let (is_releasing, with_secrets) = self.with_watch(id, parting).unwrap_or_default();
        match self.me.upgrade().filter(|_| is_releasing) {
            Some(engine) => drop(self.runtime.spawn(engine.let_go(id.clone()))),
            None => self.unwatch(id),
        }
        self.changes.send_replace(());
        let own = self.cache.lock().job_made_from(id, &self.namespaces.home);
        // Nomad may have refused the job after it took its secrets.
        let never_made = with_secrets.filter(|key| !self.cache.lock().jobs.contains_key(key));
        let Some(key) = own.or(never_made) else { return Ok(()) };
        // To a token that may not list them, there seem to be no definitions at all.
        match crate::store::has_workload(self, id).await {
            Ok(false) => Ok(self.purge(&key).await?),
            Ok(true) => Err(EngineError::permanent(format!(
                "{key} is left as it is, since its definition is stored but was not listed"
            ))),
            Err(error) => Err(EngineError::permanent(format!("{key} is left as it is: {error}"))),
        }
    }

    fn unwatch(&self, id: &WorkloadId) {
        let mut cache = self.cache.lock();
        if let Some(watch) = cache.watches.remove(id) {
            cache
                .children
                .retain(|_, child| child.name.parent != watch.key || child.last_lines.is_none());
        }
        self.changes.send_replace(());
    }

    async fn measure(&self, id: &WorkloadId) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        self.measure_service(id).await
    }

    fn logs(&self, id: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine> {
        let (sender, lines) = mpsc::channel(LOG_LINES_AHEAD);
        if let Some(engine) = self.me.upgrade() {
            self.runtime.spawn(engine.send_logs(id.clone(), follow, sender));
        }
        lines
    }
}
