//! Gathers each workload's inputs, asks `core` for a decision, saves it and carries it out.
//!
//! Every workload has a task of its own, which sleeps until it is notified or the time that `core`
//! named arrives. So a slow engine call or trigger delays no other workload.
//!
//! This API is internal to Wakeline and may change in any release.

mod admission;
mod catalog;
mod conflicts;
mod deletion;
mod dependencies;
mod failover;
mod history;
mod job_files;
mod latest_map;
mod logs;
mod needs;
mod peers;
mod probe;
mod reconciler;
mod secrets;
mod shadow;
mod tasks;
mod triggers;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use wakeline_core::DependencyGraph;
use wakeline_gateway::Gateway;
use wakeline_model::{
    Action, CommandError, Definition, Kind, Origin, PeerId, Phase, TriggerType, WorkloadId,
};
use wakeline_platform::{
    Engine, EngineError, LaunchEnv, LeaderLease, NativeDeployer, Poller, Store, StoreError,
};

pub use self::admission::{Admission, Outcome};
pub use self::catalog::{Accepted, AdmitOptions, Change, Rejected};
pub use self::history::{History, Point, Span, Totals};
pub use self::latest_map::{LatestMap, Reader};
pub use self::logs::Logs;
pub use self::peers::Peers;
pub use self::reconciler::{Reconciler, WorkloadSnapshot};
pub use self::secrets::SecretStore;

/// The outside world, as one Wakeline has it wired.
pub struct Dependencies {
    pub engine: Arc<dyn Engine>,
    pub store: Arc<dyn Store>,
    pub poller: Arc<dyn Poller>,
    pub trigger_types: Vec<TriggerType>,
    pub gateway: Arc<Gateway>,
    pub observer: Arc<dyn Observer>,
    /// Whether a proxy in front may name any workload by its key.
    pub routes_by_key: bool,
    /// Where instances reach this Wakeline.
    pub advertised: IpAddr,
    /// A name that leads to any replica, for instances to use in place of that address.
    pub needs_host: Option<String>,
    pub is_shadow: bool,
    pub replica: PeerId,
    pub leader_lease: Arc<LeaderLease>,
}

/// Hears of each change of definitions before whoever made it does.
pub trait Observer: Send + Sync {
    fn defined(&self, reconciler: &Arc<Reconciler>);
    fn deleted(&self, id: &WorkloadId);
}

pub struct Controller {
    deps: Dependencies,
    pub secret_store: SecretStore,
    /// Held for the whole of a change of definitions, so that one is judged against the last.
    catalog: tokio::sync::Mutex<catalog::Catalog>,
    /// Those of deleted workloads too, until their instances are gone.
    reconcilers: RwLock<BTreeMap<WorkloadId, Arc<Reconciler>>>,
    graph: RwLock<DependencyGraph>,
    ports: Mutex<needs::Ports>,
    runtime: tokio::runtime::Handle,
    pub peers: Peers,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no workload {0}; `wakeline status` lists them")]
    Unknown(WorkloadId),
    #[error(
        "{0} is deleted, and its instances are finishing; `wakeline delete --now {0}` stops them"
    )]
    Deleted(WorkloadId),
    #[error("{0} belongs to {1}; remove it there")]
    Watched(WorkloadId, Origin),
    #[error("{0}: {1}")]
    Refused(WorkloadId, CommandError),
    #[error("{0}: {1}")]
    Engine(WorkloadId, EngineError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    pub fn http_status(&self) -> http::StatusCode {
        match self {
            Self::Unknown(_) | Self::Deleted(_) => http::StatusCode::NOT_FOUND,
            Self::Watched(..) | Self::Refused(..) | Self::Engine(..) => http::StatusCode::CONFLICT,
            Self::Store(_) => http::StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl Controller {
    /// Reads the store. Nothing runs until it is admitted, or [`Controller::resume`] is called.
    pub async fn load(mut deps: Dependencies) -> Result<Arc<Self>, StoreError> {
        if deps.is_shadow {
            deps.engine = Arc::new(shadow::ReadOnly(deps.engine));
            deps.store = Arc::new(shadow::ReadOnly(deps.store));
        }
        let term = deps.leader_lease.term();
        let contents = deps.store.load().await?;
        let mut ports = needs::Ports::default();
        ports.reserve(contents.workloads.iter());
        let (deleted, stored) = contents
            .workloads
            .into_iter()
            .partition::<Vec<_>, _>(|(_, persisted)| persisted.is_deleted);
        let controller = Arc::new(Self {
            secret_store: SecretStore::new(Arc::clone(&deps.store), contents.secrets),
            peers: Peers::new(deps.replica.clone(), term),
            deps,
            catalog: catalog::Catalog::new(stored).into(),
            reconcilers: RwLock::default(),
            graph: RwLock::default(),
            ports: ports.into(),
            runtime: tokio::runtime::Handle::current(),
        });
        for (definition, persisted) in deleted.into_iter().filter(|_| controller.leads()) {
            controller.finish_deleting(definition, persisted).await;
        }
        Ok(controller)
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.deps.engine
    }

    pub fn is_shadow(&self) -> bool {
        self.deps.is_shadow
    }

    /// The platform's own versions of `id`, if it is adopted and the platform keeps any.
    pub fn deployer_of(&self, id: &WorkloadId) -> Option<&dyn NativeDeployer> {
        let workload = self.reconciler(id)?.view().definition.workload;
        self.engine().deployer().filter(|_| workload.run.adopt.is_some())
    }

    pub fn gateway(&self) -> &Gateway {
        &self.deps.gateway
    }

    pub fn reconciler(&self, id: &WorkloadId) -> Option<Arc<Reconciler>> {
        self.reconcilers.read().get(id).cloned()
    }

    /// In order of namespace and name.
    pub fn reconcilers(&self) -> Vec<Arc<Reconciler>> {
        self.reconcilers.read().values().cloned().collect()
    }

    /// What is stored from files that this run was not given.
    pub async fn dormant(&self) -> Vec<Definition> {
        self.catalog
            .lock()
            .await
            .dormant
            .values()
            .map(|(definition, _)| definition.clone())
            .collect()
    }

    pub async fn is_dormant(&self, id: &WorkloadId) -> bool {
        self.catalog.lock().await.dormant.contains_key(id)
    }

    /// The first step of a stop, since the jobs that run will be waited for.
    pub async fn start_no_more_jobs(&self) {
        for reconciler in self.reconcilers() {
            if reconciler.view().definition.workload.kind == Kind::Job {
                reconciler.close(reconciler::StopReason::Shutdown).await;
            }
        }
    }

    /// Drains and stops the instances of every running workload, and returns when they are gone.
    /// With `cut_requests`, only jobs and instances that say that they are busy are waited for.
    pub async fn stop_all(&self, cut_requests: bool) {
        let _no_more_changes = self.catalog.lock().await;
        let reconcilers = self.reconcilers();
        for reconciler in &reconcilers {
            let workload = reconciler.view().definition.workload;
            let is_needed = self.dependencies(&workload).needed_by.is_some();
            if cut_requests && !workload.has_open_ended_work() && !is_needed {
                reconciler.force_close().await;
            } else {
                reconciler.close(reconciler::StopReason::Shutdown).await;
            }
            if let Some(work) = reconciler.view().work_left() {
                tracing::info!("{}: {work}", workload.id);
            }
        }
        let emptied = async {
            for reconciler in &reconcilers {
                reconciler.emptied().await;
            }
        };
        tokio::join!(emptied, self.end_ports(&reconcilers));
    }

    /// Each TCP route is closed when the last workload that needs it has stopped.
    async fn end_ports(&self, reconcilers: &[Arc<Reconciler>]) {
        let workloads = reconcilers.iter().map(|reconciler| reconciler.view().definition.workload);
        let mut open: Vec<_> = workloads
            .filter_map(|workload| Some((workload.route.as_ref()?.tcp()?, workload)))
            .collect();
        while !open.is_empty() {
            for (address, _) in
                open.extract_if(.., |(_, workload)| self.dependencies(workload).needed_by.is_none())
            {
                self.deps.gateway.end_port(address);
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Signals every instance that is left, without waiting for its work or its end.
    pub async fn signal_all(&self) {
        for id in self.deps.engine.workloads() {
            self.signal_instances(&id).await;
        }
    }

    async fn signal_instances(&self, id: &WorkloadId) {
        let engine = &self.deps.engine;
        let observed =
            engine.observe(id).filter(|observed| !observed.is_adopted).unwrap_or_default();
        for instance in
            observed.instances.iter().filter(|i| matches!(i.phase, Phase::Live | Phase::Frozen))
        {
            if let Err(error) =
                engine.apply(id, Action::Stop(instance.id), LaunchEnv::default()).await
            {
                tracing::warn!("{id} cannot stop instance {}: {error}", instance.id);
            }
        }
    }
}
