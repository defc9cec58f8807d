//! The workloads that are functions, found by name without taking a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use wakeline_controller::{Observer, Reconciler};
use wakeline_model::{Name, Workload, WorkloadId};

use crate::error::{Answer, ApiError};
use crate::metrics::CallStats;

pub struct FunctionIndex {
    functions: papaya::HashMap<WorkloadId, Listing>,
    has_been_used: AtomicBool,
    pub(crate) background: Background,
}

struct Listing {
    function: Arc<IndexedFunction>,
    /// Cancelled by hand, since the map drops what it has replaced only at some later time.
    schedules: Option<CancellationToken>,
}

pub(crate) struct IndexedFunction {
    pub(crate) reconciler: Arc<Reconciler>,
    pub(crate) tally: Mutex<CallStats>,
}

/// Where calls run that no client waits for.
#[derive(Clone)]
pub(crate) struct Background {
    runtime: Handle,
    tasks: TaskTracker,
    pub(crate) closing: CancellationToken,
}

impl Background {
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.tasks.spawn_on(task, &self.runtime)
    }
}

impl Listing {
    fn end(&self) {
        self.schedules.iter().for_each(CancellationToken::cancel);
    }
}

impl IndexedFunction {
    pub(crate) fn workload(&self) -> Arc<Workload> {
        self.reconciler.view().definition.workload
    }
}

impl FunctionIndex {
    /// `traffic` is the gateway's runtime.
    pub fn new(traffic: Handle) -> Arc<Self> {
        Arc::new(Self {
            functions: papaya::HashMap::new(),
            has_been_used: AtomicBool::new(false),
            background: Background {
                runtime: traffic,
                tasks: TaskTracker::new(),
                closing: CancellationToken::new(),
            },
        })
    }

    /// Begins no more queued or scheduled calls, and returns when those under way have ended.
    pub async fn drain(&self) {
        self.background.closing.cancel();
        self.background.tasks.close();
        self.background.tasks.wait().await;
    }

    pub fn has_been_used(&self) -> bool {
        self.has_been_used.load(Ordering::Relaxed)
    }

    pub(crate) fn get(&self, id: &WorkloadId) -> Option<Arc<IndexedFunction>> {
        self.functions.pin().get(id).map(|listing| Arc::clone(&listing.function))
    }

    /// `called` is `NAME` or `NAME.NAMESPACE`.
    pub(crate) fn find(&self, called: &str) -> Answer<Arc<IndexedFunction>> {
        self.find_in(None, called)
    }

    pub(crate) fn find_in(
        &self,
        namespace: Option<Name>,
        called: &str,
    ) -> Answer<Arc<IndexedFunction>> {
        let id = || {
            Some(match called.rsplit_once('.') {
                Some((name, namespace)) => {
                    WorkloadId { namespace: namespace.parse().ok()?, name: name.parse().ok()? }
                }
                None => WorkloadId {
                    namespace: namespace.unwrap_or_else(Name::function_namespace),
                    name: called.parse().ok()?,
                },
            })
        };
        let id = id();
        id.as_ref().and_then(|id| self.get(id)).ok_or_else(|| {
            let named = id.map_or("of that name".to_owned(), |id| qualified(&id));
            ApiError::missing(format!("There is no function {named}.")).coded("no-route")
        })
    }

    /// In order of namespace and name.
    pub(crate) fn all(&self) -> Vec<(WorkloadId, Arc<IndexedFunction>)> {
        let functions = self.functions.pin();
        let mut all: Vec<_> = functions
            .iter()
            .map(|(id, listing)| (id.clone(), Arc::clone(&listing.function)))
            .collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all
    }
}

pub(crate) fn qualified(id: &WorkloadId) -> String {
    format!("{}.{}", id.name, id.namespace)
}

impl Observer for FunctionIndex {
    fn defined(&self, reconciler: &Arc<Reconciler>) {
        let workload = reconciler.view().definition.workload;
        let Some(settings) = &workload.function else { return self.deleted(&workload.id) };
        let function = self.get(&workload.id).unwrap_or_else(|| {
            Arc::new(IndexedFunction {
                reconciler: Arc::clone(reconciler),
                tally: Mutex::default(),
            })
        });
        let schedules = (!settings.schedules.is_empty())
            .then(|| crate::cron::start(&function, settings, &self.background));
        if let Some(old) =
            self.functions.pin().insert(workload.id.clone(), Listing { function, schedules })
        {
            old.end();
        }
        self.has_been_used.store(true, Ordering::Relaxed);
    }

    fn deleted(&self, id: &WorkloadId) {
        if let Some(old) = self.functions.pin().remove(id) {
            old.end();
        }
    }
}
