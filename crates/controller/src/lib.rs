//! Gathers each workload's inputs, asks `core` for a decision, saves it and carries it out.
//!
//! Every workload has a task of its own, which sleeps until its bell rings or the time that `core`
//! named arrives. So a slow engine call or trigger delays no other workload.
//!
//! This API is internal to Wakeline and may change in any release.

mod admission;
mod board;
mod catalog;
mod company;
mod conflicts;
mod deletion;
mod errands;
mod job_files;
mod logs;
mod needs;
mod probe;
mod shadow;
mod succession;
mod ties;
mod triggers;
mod vault;
mod worker;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use wakeline_core::{
    Action, Definition, Kind, Neighbours, Origin, Phase, Refused, ReplicaId, TriggerType,
    WorkloadId,
};
use wakeline_gateway::Gateway;
use wakeline_io::{Engine, EngineError, Mandate, Poller, Registry, Store, StoreError, Supplies};

pub use self::admission::{Admission, Outcome};
pub use self::board::{Board, Reader};
pub use self::catalog::{Accepted, Change, Intent, Rejected};
pub use self::company::Company;
pub use self::logs::Logs;
pub use self::vault::Vault;
pub use self::worker::{View, Worker};

/// The outside world, as one Wakeline has it wired.
pub struct Parts {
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
    pub replica: ReplicaId,
    pub mandate: Arc<Mandate>,
}

/// Hears of each change of definitions before whoever made it does.
pub trait Observer: Send + Sync {
    fn defined(&self, worker: &Arc<Worker>);
    fn deleted(&self, id: &WorkloadId);
}

pub struct Controller {
    parts: Parts,
    pub vault: Vault,
    /// Held for the whole of a change of definitions, so that one is judged against the last.
    catalog: tokio::sync::Mutex<catalog::Catalog>,
    /// Those of deleted workloads too, until their instances are gone.
    workers: RwLock<BTreeMap<WorkloadId, Arc<Worker>>>,
    neighbours: RwLock<Neighbours>,
    ports: Mutex<needs::Ports>,
    runtime: tokio::runtime::Handle,
    pub company: Company,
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
    Refused(WorkloadId, Refused),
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
    pub async fn load(mut parts: Parts) -> Result<Arc<Self>, StoreError> {
        if parts.is_shadow {
            parts.engine = Arc::new(shadow::ReadOnly(parts.engine));
            parts.store = Arc::new(shadow::ReadOnly(parts.store));
        }
        let (term, contents) = (parts.mandate.term(), parts.store.load().await?);
        let mut ports = needs::Ports::default();
        ports.reserve(contents.workloads.iter());
        let (deleted, stored) = contents
            .workloads
            .into_iter()
            .partition::<Vec<_>, _>(|(_, durable)| durable.is_deleted);
        let controller = Arc::new(Self {
            vault: Vault::new(Arc::clone(&parts.store), contents.secrets),
            company: Company::new(parts.replica.clone(), term),
            parts,
            catalog: catalog::Catalog::new(stored).into(),
            workers: RwLock::default(),
            neighbours: RwLock::default(),
            ports: ports.into(),
            runtime: tokio::runtime::Handle::current(),
        });
        for (definition, durable) in deleted.into_iter().filter(|_| controller.leads()) {
            controller.finish_deleting(definition, durable).await;
        }
        Ok(controller)
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.parts.engine
    }

    pub fn is_shadow(&self) -> bool {
        self.parts.is_shadow
    }

    /// The platform's own versions of `id`, if it is adopted and the platform keeps any.
    pub fn registry_of(&self, id: &WorkloadId) -> Option<&dyn Registry> {
        let workload = self.worker(id)?.view().definition.workload;
        self.engine().registry().filter(|_| workload.run.adopt.is_some())
    }

    pub fn gateway(&self) -> &Gateway {
        &self.parts.gateway
    }

    pub fn worker(&self, id: &WorkloadId) -> Option<Arc<Worker>> {
        self.workers.read().get(id).cloned()
    }

    /// In order of namespace and name.
    pub fn workers(&self) -> Vec<Arc<Worker>> {
        self.workers.read().values().cloned().collect()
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
        for worker in self.workers() {
            if worker.view().definition.workload.kind == Kind::Job {
                worker.close(worker::Closing::ForNow).await;
            }
        }
    }

    /// Drains and stops the instances of every running workload, and returns when they are gone.
    /// With `cut_requests`, only jobs and instances that say that they are busy are waited for.
    pub async fn stop_all(&self, cut_requests: bool) {
        let _no_more_changes = self.catalog.lock().await;
        let workers = self.workers();
        for worker in &workers {
            let workload = worker.view().definition.workload;
            let is_needed = self.ties(&workload).needed_by.is_some();
            if cut_requests && !workload.has_open_ended_work() && !is_needed {
                worker.force_close().await;
            } else {
                worker.close(worker::Closing::ForNow).await;
            }
            if let Some(work) = worker.view().work_left() {
                tracing::info!("{}: {work}", workload.id);
            }
        }
        let emptied = async {
            for worker in &workers {
                worker.emptied().await;
            }
        };
        tokio::join!(emptied, self.end_ports(&workers));
    }

    /// Each TCP route is closed when the last workload that needs it has stopped.
    async fn end_ports(&self, workers: &[Arc<Worker>]) {
        let workloads = workers.iter().map(|worker| worker.view().definition.workload);
        let mut open: Vec<_> =
            workloads.filter_map(|it| Some((it.route.as_ref()?.tcp()?, it))).collect();
        while !open.is_empty() {
            for (address, _) in open.extract_if(.., |(_, it)| self.ties(it).needed_by.is_none()) {
                self.parts.gateway.end_port(address);
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Signals every instance that is left, without waiting for its work or its end.
    pub async fn signal_all(&self) {
        for id in self.parts.engine.workloads() {
            self.signal_instances(&id).await;
        }
    }

    async fn signal_instances(&self, id: &WorkloadId) {
        let engine = &self.parts.engine;
        let seen = engine.seen(id).filter(|seen| !seen.is_adopted).unwrap_or_default();
        for instance in
            seen.instances.iter().filter(|i| matches!(i.phase, Phase::Live | Phase::Frozen))
        {
            if let Err(error) = engine.act(id, Action::Stop(instance.id), Supplies::default()).await
            {
                tracing::warn!("{id} cannot stop instance {}: {error}", instance.id);
            }
        }
    }
}
