//! An engine, a store and triggers that live in memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use wakeline_controller::{Observer, Reconciler};
use wakeline_model::{
    Action, Definition, Diagnostic, Exit, Instance, InstanceId, ManagedBy, Observed,
    PersistedState, Phase, Reading, Scalability, ScaleTarget, Start, Termination, Time, Usage,
    Workload, WorkloadId,
};
use wakeline_platform::{
    Engine, EngineError, LaunchEnv, LogLine, Notifier, Poller, Query, Snapshot, Store, StoreError,
    StoreOp, UnreadableRecord, clock,
};

/// Its instances start at once, and stop only when a test ends them.
pub(crate) struct FakeEngine {
    /// Where every instance listens.
    address: SocketAddr,
    instances: Mutex<HashMap<WorkloadId, Vec<Instance>>>,
    notifiers: Mutex<HashMap<WorkloadId, Notifier>>,
    /// How many of the next calls of `observe` panic.
    pub(crate) panics: Mutex<u32>,
    /// How long each of the next calls of `apply` and `remove` takes. Later ones take no time.
    pub(crate) delays: Mutex<VecDeque<Duration>>,
    /// With this it is a cluster, whose every write fails so.
    pub(crate) cluster_error: Mutex<Option<EngineError>>,
    /// How many actions it has been given.
    pub(crate) calls: Mutex<u32>,
}

impl FakeEngine {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            instances: Mutex::default(),
            notifiers: Mutex::default(),
            panics: Mutex::default(),
            delays: Mutex::default(),
            cluster_error: Mutex::default(),
            calls: Mutex::default(),
        }
    }

    pub(crate) fn phases(&self, id: &WorkloadId) -> Vec<Phase> {
        let instances = self.instances.lock();
        instances.get(id).into_iter().flatten().map(|instance| instance.phase.clone()).collect()
    }

    pub(crate) fn end_all(&self, id: &WorkloadId) {
        self.change(id, |instances| {
            for instance in instances {
                let stopped = instance.phase == Phase::Stopping;
                instance.phase =
                    Phase::Ended(Termination { at: clock::wall(), exit: Exit::Code(0), stopped });
            }
        });
    }

    pub(crate) fn notify(&self, id: &WorkloadId) {
        self.notifiers.lock()[id].notify_one();
    }

    async fn delay(&self) {
        let delay = self.delays.lock().pop_front();
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
    }

    fn change(&self, id: &WorkloadId, change: impl FnOnce(&mut Vec<Instance>)) {
        change(self.instances.lock().entry(id.clone()).or_default());
        self.notify(id);
    }
}

#[async_trait]
impl Engine for FakeEngine {
    fn validate(&self, _: &Workload) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn workloads(&self) -> Vec<WorkloadId> {
        self.instances.lock().keys().cloned().collect()
    }

    fn watch(&self, definition: &Definition, notifier: Notifier) {
        self.notifiers.lock().insert(definition.workload.id.clone(), notifier);
    }

    fn observe(&self, id: &WorkloadId) -> Option<Observed> {
        let mut panics = self.panics.lock();
        if let Some(left) = panics.checked_sub(1) {
            *panics = left;
            panic!("as the test asks");
        }
        let instances = self.instances.lock().get(id).cloned().unwrap_or_default();
        let managed_by = match *self.cluster_error.lock() {
            Some(_) => ManagedBy::Platform(ScaleTarget::empty(Scalability::Open).into()),
            None => ManagedBy::Wakeline,
        };
        Some(Observed { instances, managed_by, ..Observed::default() })
    }

    async fn apply(
        &self,
        workload: &WorkloadId,
        action: Action,
        _: LaunchEnv,
    ) -> Result<(), EngineError> {
        *self.calls.lock() += 1;
        self.delay().await;
        if let Some(error) = self.cluster_error.lock().clone() {
            return Err(error);
        }
        self.change(workload, |instances| match action {
            Action::Start(Start { id, revision, trigger, .. }) => instances.push(Instance {
                id,
                revision,
                trigger,
                address: Some(self.address),
                is_forwarded: false,
                is_unhealthy: false,
                check: None,
                launched: Some(clock::wall()),
                phase: Phase::Live,
            }),
            Action::Stop(id) => {
                for instance in instances.iter_mut().filter(|instance| instance.id == id) {
                    instance.phase = Phase::Stopping;
                }
            }
            Action::Discard(id) => instances.retain(|instance| instance.id != id),
            other => panic!("the fake engine cannot {other}"),
        });
        Ok(())
    }

    async fn remove(&self, id: &WorkloadId) -> Result<(), EngineError> {
        self.delay().await;
        self.instances.lock().remove(id);
        Ok(())
    }

    async fn measure(&self, _: &WorkloadId) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        Ok(BTreeMap::new())
    }

    fn logs(&self, _: &WorkloadId, _: bool) -> mpsc::Receiver<LogLine> {
        mpsc::channel(1).1
    }
}

/// It keeps workloads and no secrets, and refuses writes while it has a `failure`.
#[derive(Default)]
pub(crate) struct FakeStore {
    /// `None` is a record that cannot be read.
    pub(crate) records: Mutex<BTreeMap<WorkloadId, Option<(Definition, PersistedState)>>>,
    pub(crate) failure: Mutex<Option<StoreError>>,
    /// How many records have been read.
    pub(crate) reads: Mutex<usize>,
}

impl FakeStore {
    fn read(&self, is_wanted: impl Fn(&WorkloadId) -> bool) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (id, record) in self.records.lock().iter().filter(|(id, _)| is_wanted(id)) {
            *self.reads.lock() += 1;
            match record {
                Some(record) => snapshot.workloads.push(record.clone()),
                None => snapshot.unreadable.push(UnreadableRecord {
                    workload: Some(id.clone()),
                    message: format!("the record of {id} is damaged"),
                    is_applied: true,
                }),
            }
        }
        snapshot
    }
}

#[async_trait]
impl Store for FakeStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        Ok(self.read(|_| true))
    }

    async fn load_workload(&self, id: &WorkloadId) -> Result<Snapshot, StoreError> {
        Ok(self.read(|other| other == id))
    }

    async fn write(&self, ops: Vec<StoreOp>) -> Result<(), StoreError> {
        if let Some(failure) = self.failure.lock().clone() {
            return Err(failure);
        }
        let mut records = self.records.lock();
        for op in ops {
            match op {
                StoreOp::Create(definition, persisted) => {
                    records.insert(definition.workload.id.clone(), Some((definition, persisted)));
                }
                StoreOp::Redefine(definition) => {
                    if let Some(Some((stored, _))) = records.get_mut(&definition.workload.id) {
                        *stored = definition;
                    }
                }
                StoreOp::Save(id, persisted) => {
                    if let Some(Some((_, stored))) = records.get_mut(&id) {
                        *stored = persisted;
                    }
                }
                StoreOp::Remove(id) => _ = records.remove(&id),
                StoreOp::SetSecret(..) | StoreOp::RemoveSecret(_) => {}
            }
        }
        Ok(())
    }
}

/// It stands for the parts that these tests do not use.
pub(crate) struct Unused;

#[async_trait]
impl Poller for Unused {
    async fn read(&self, _: &Query, _: Time) -> Reading {
        std::future::pending().await
    }

    async fn listen(&self, _: &Query, _: &(dyn Fn(Reading) + Sync)) -> Result<(), String> {
        std::future::pending().await
    }
}

impl Observer for Unused {
    fn defined(&self, _: &Arc<Reconciler>) {}
    fn deleted(&self, _: &WorkloadId) {}
}
