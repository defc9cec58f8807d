//! The engine, as the controller knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use wakeline_model::{
    Action, Definition, Diagnostic, Event, InstanceId, Observed, Status, Usage, Workload,
    WorkloadId,
};
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{
    Documents, Engine, EngineError, LaunchEnv, LeaderLease, LogLine, Notifier,
};

use crate::api::{Api, Error, Priority};
use crate::cache::{Cache, Effects};
use crate::key::{Kind, is_name};
use crate::names::{self, Namespaces};
use crate::usage::Meters;
use crate::validate;
use crate::watcher::Watcher;
use crate::workload_entry::WorkloadEntry;

/// For an API server that is starting at the same time.
const PATIENCE_AT_START: Duration = Duration::from_secs(30);
/// For a right that has just been granted to take effect.
const PATIENCE_WITH_DENIAL: Duration = Duration::from_secs(3);
const UNREAD: &str = "it has not been asked yet";
/// For what no feed tells of.
const TICK: Duration = Duration::from_secs(3);
const TICKS_BETWEEN_REREADS: u32 = 10;
const LOG_LINES_AHEAD: usize = 256;

pub struct Settings {
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Where a ClusterTriggerAuthentication finds its Secrets.
    pub cluster_object_namespace: String,
    /// The name of the Deployment by which KEDA is known to run. With none, it does not.
    pub keda_operator: Option<String>,
    pub asks_kubelets: bool,
    pub is_read_only: bool,
    pub leader_lease: Arc<LeaderLease>,
}

pub struct KubernetesEngine {
    pub(crate) me: Weak<Self>,
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) api: Api,
    pub(crate) namespaces: Arc<Namespaces>,
    pub(crate) asks_kubelets: bool,
    pub(crate) cache: Mutex<Cache>,
    pub(crate) meters: Meters,
    pub(crate) documents: watch::Sender<Option<Documents>>,
    pub(crate) publish_now: Notify,
    pub(crate) fetch_now: Notify,
    pub(crate) write_now: Notify,
    pub(crate) store_now: Notify,
}

impl KubernetesEngine {
    /// Returns once everything has been read.
    pub async fn open(settings: Settings) -> Result<Arc<Self>, EngineError> {
        let Settings {
            namespaces,
            cluster_object_namespace,
            keda_operator,
            asks_kubelets,
            is_read_only,
            leader_lease,
        } = settings;
        let given = namespaces.iter().chain([&cluster_object_namespace]).chain(&keda_operator);
        if let Some(name) = given.into_iter().find(|name| !is_name(name)) {
            return Err(EngineError::permanent(format!(
                "nothing in Kubernetes can have the name `{name}`"
            )));
        }
        let api = Api::connect(is_read_only, leader_lease).await?;
        let namespaces = Arc::new(Namespaces {
            home: api.own_namespace().into(),
            listed: namespaces,
            shared: cluster_object_namespace,
        });
        let mut cache = Cache::new(Arc::clone(&namespaces));
        let feeds = Watcher::all(&namespaces, keda_operator.as_deref());
        cache.operators = keda_operator.is_none().then(BTreeSet::new);
        let engine = Arc::new_cyclic(|this| Self {
            me: this.clone(),
            runtime: tokio::runtime::Handle::current(),
            api,
            namespaces,
            asks_kubelets,
            cache: cache.into(),
            meters: Meters::default(),
            documents: watch::Sender::default(),
            publish_now: Notify::new(),
            fetch_now: Notify::new(),
            write_now: Notify::new(),
            store_now: Notify::new(),
        });
        // A server that is starting refuses the optional ones just as one that lacks them does.
        let (optional, required) = feeds.into_iter().partition(Watcher::is_optional);
        engine.begin_to_follow(required).await?;
        engine.begin_to_follow(optional).await?;
        engine.first_documents().await;
        spawn_essential("reads KEDA's objects", Arc::clone(&engine).run_documents_loop());
        spawn_essential("fetches objects", Arc::clone(&engine).run_fetch_loop());
        spawn_essential("keeps the cluster's timers", Arc::clone(&engine).run_timer_loop());
        if !is_read_only {
            spawn_essential("writes status", Arc::clone(&engine).run_status_loop());
        }
        Ok(engine)
    }

    async fn begin_to_follow(self: &Arc<Self>, feeds: Vec<Watcher>) -> Result<(), EngineError> {
        for feed in feeds {
            self.cache.lock().broken.insert(feed.clone(), Error::Unanswered(UNREAD.into()));
            spawn_essential("watches the cluster", Arc::clone(self).follow(feed));
        }
        let began = tokio::time::Instant::now();
        loop {
            match self.edit(|cache| cache.outage().cloned()) {
                None => return Ok(()),
                // A large cluster takes its time, and each call has a limit of its own.
                Some(Error::Unanswered(why)) if why == UNREAD => {}
                Some(Error::Unanswered(_)) if began.elapsed() < PATIENCE_AT_START => {}
                Some(_) if began.elapsed() < PATIENCE_WITH_DENIAL => {}
                Some(error) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// A target that has been fetched may name Secrets in its turn.
    async fn first_documents(&self) {
        let began = tokio::time::Instant::now();
        self.publish_documents();
        while self.cache.lock().has_unfetched() && began.elapsed() < PATIENCE_AT_START {
            self.fetch_due().await;
            self.publish_documents();
            self.edit(|cache| cache.invalidate_unwatched(false));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if self.cache.lock().holdings.keda_runs {
            tracing::info!(
                "KEDA runs, so Wakeline takes only the objects that are paused and annotated wakeline/take-over"
            );
        }
    }

    async fn run_timer_loop(self: Arc<Self>) {
        for tick in (1..=TICKS_BETWEEN_REREADS).cycle() {
            tokio::time::sleep(TICK).await;
            self.edit(|cache| {
                cache.invalidate_unwatched(tick == TICKS_BETWEEN_REREADS);
                if tick == TICKS_BETWEEN_REREADS {
                    cache.look_at_the_handed_over();
                }
                let unsettled = cache.watches.iter().filter(|(_, entry)| entry.is_unsettled);
                Vec::from_iter(unsettled.map(|(id, _)| id.clone()))
                    .iter()
                    .for_each(|id| cache.review(id));
            });
        }
    }

    /// Changes the cache, and sets going whatever that has made due.
    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Cache) -> T) -> T {
        let mut cache = self.cache.lock();
        let outcome = change(&mut cache);
        let Effects { chores, documents, fetches } = std::mem::take(&mut cache.effects);
        let notifiers = [
            (documents, &self.publish_now),
            (fetches, &self.fetch_now),
            (!cache.backlog.is_empty(), &self.write_now),
        ];
        drop(cache);
        notifiers
            .into_iter()
            .filter(|(is_due, _)| *is_due)
            .for_each(|(_, notifier)| notifier.notify_one());
        let may_write = |_: &_| !self.api.is_read_only && self.api.leader_lease.holds();
        for (id, chore) in chores.into_iter().filter(may_write) {
            self.me.upgrade().map(|engine| self.runtime.spawn(engine.carry_out(id, chore)));
        }
        outcome
    }

    pub(crate) fn with_watch<T>(
        &self,
        id: &WorkloadId,
        change: impl FnOnce(&mut WorkloadEntry) -> T,
    ) -> Option<T> {
        self.cache.lock().watches.get_mut(id).map(change)
    }

    /// A failure shows in `status` until a write succeeds.
    pub(crate) fn note_write(&self, id: &WorkloadId, outcome: &Result<(), Error>) {
        let failure = outcome.as_ref().err().map(|error| Arc::from(error.to_string()));
        self.with_watch(id, |watch| {
            if std::mem::replace(&mut watch.failure, failure) != watch.failure {
                watch.failure.iter().for_each(|why| tracing::warn!("{id}: {why}"));
                watch.notifier.notify_one();
            }
        });
    }

    async fn stop(&self, id: &WorkloadId, instance: InstanceId) -> Result<(), Error> {
        let job = self.edit(|cache| {
            let watch = cache.watches.get_mut(id)?;
            if watch.workload().kind == wakeline_model::Kind::Job {
                let known = watch.lives.get(&instance).map(|life| life.object.clone());
                return known.or_else(|| Some(names::job(&watch.family, instance)));
            }
            watch.drained.insert(instance);
            cache.review(id);
            None
        });
        match job {
            Some(job) => self.api.turn(Priority::Routine).await.delete(&job.path()).await,
            None => Ok(()),
        }
    }

    /// A ScaledJob's Jobs are kept for as long as its own limits say.
    fn discard(&self, id: &WorkloadId, instance: InstanceId) {
        self.edit(|cache| {
            let watch = cache.watches.get_mut(id)?;
            watch.lives.remove(&instance)?;
            watch.discarded.insert(instance);
            (watch.family.kind == Kind::Job).then(|| cache.review(id))
        });
    }
}

#[async_trait]
impl Engine for KubernetesEngine {
    fn validate(&self, workload: &Workload) -> Vec<Diagnostic> {
        validate::diagnostics(&self.cache.lock(), workload)
    }

    fn workloads(&self) -> Vec<WorkloadId> {
        let all: BTreeSet<_> = self.cache.lock().made_here().map(|(_, id)| id.clone()).collect();
        all.into_iter().collect()
    }

    fn watch(&self, definition: &Definition, notifier: Notifier) {
        self.edit(|cache| cache.watch(definition.clone(), notifier));
    }

    fn observe(&self, workload: &WorkloadId) -> Option<Observed> {
        let cache = self.cache.lock();
        cache.watches.get(workload).filter(|_| cache.outage().is_none())?.seen()
    }

    fn engine_messages(&self, workload: &WorkloadId) -> Vec<Arc<str>> {
        let own = |watch: &mut WorkloadEntry| {
            watch.failure.iter().chain(&watch.engine_messages).cloned().collect()
        };
        self.outage()
            .map(|why| vec![why])
            .or_else(|| self.with_watch(workload, own))
            .unwrap_or_default()
    }

    fn outage(&self) -> Option<Arc<str>> {
        self.cache.lock().outage().map(|why| why.to_string().into())
    }

    fn publish_status(&self, workload: &WorkloadId, status: &Arc<Status>, events: &[Event]) {
        self.edit(|cache| cache.note_decision(workload, status, events));
    }

    fn on_role_change(&self) {
        self.edit(Cache::on_role_change);
    }

    async fn apply(
        &self,
        id: &WorkloadId,
        action: Action,
        launch_env: LaunchEnv,
    ) -> Result<(), EngineError> {
        let outcome = match action {
            Action::SetCount(order) => {
                self.order(id, order);
                Ok(())
            }
            Action::Deploy(order) => self.deploy(id, &order, &launch_env).await,
            Action::Start(start) => self.start_job(id, &start, &launch_env).await,
            Action::Stop(instance) | Action::Freeze(instance) => self.stop(id, instance).await,
            Action::Discard(instance) => {
                self.discard(id, instance);
                Ok(())
            }
        };
        match outcome {
            // `core` repeats an order that has had no effect.
            Err(Error::Conflict(_)) => Ok(()),
            Err(error @ Error::Unanswered(_)) => {
                tracing::warn!("{id}: {error}");
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    async fn remove(&self, id: &WorkloadId) -> Result<(), EngineError> {
        match self.edit(|cache| cache.unwatch(id)).filter(WorkloadEntry::is_adopted) {
            Some(watch) => Ok(self.let_go(&watch).await?),
            None => Ok(self.purge(id).await?),
        }
    }

    fn unwatch(&self, id: &WorkloadId) {
        self.edit(|cache| cache.unwatch(id));
    }

    async fn measure(&self, id: &WorkloadId) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        self.measure_pods(id).await
    }

    fn logs(&self, id: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine> {
        let (sender, lines) = mpsc::channel(LOG_LINES_AHEAD);
        if let Some(engine) = self.me.upgrade() {
            self.runtime.spawn(engine.send_logs(id.clone(), follow, sender));
        }
        lines
    }
}
