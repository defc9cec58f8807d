//! Measures the CPU and memory of instances, from the metrics API or else from kubelets.
//!
//! Both refresh only every 10 to 15 s. `core` wants a total each second, so the last rate is summed
//! up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_model::{InstanceId, Reservation, Time, Usage, WorkloadId};
use wakeline_platform::{EngineError, clock};

use super::samples::{Samples, from_kubelet, from_metrics_api, sum};
use crate::cache::{InstanceRecord, WorkloadEntry};
use crate::client::{Api, Error, Key, Priority, collection};
use crate::objects::target::Target;
use crate::state::{ClusterState, SharedState};

/// How long a reading is shared between workloads.
const READING_TTL: Duration = Duration::from_secs(3);
/// How long an unused reading is kept. An older one says nothing about the present rate.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) struct UsageReader {
    api: Arc<Api>,
    state: Arc<SharedState>,
    uses_kubelets: bool,
    /// The last reading of each source, and when it was last asked for.
    readings: Mutex<HashMap<MetricsSource, (Instant, Arc<LastReading>)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum MetricsSource {
    /// The metrics API, for one namespace.
    Namespace(Arc<str>),
    /// The kubelet of one node.
    Node(String),
}

/// A reading and its time. The lock is held during a request, so that callers share its result.
type LastReading = tokio::sync::Mutex<Option<(Instant, Result<Arc<Samples>, Error>)>>;

struct RunningPod {
    instance: InstanceId,
    key: Key,
    node: String,
    /// The containers to measure. `None` is all that have a sample.
    containers: Option<Vec<String>>,
    reserved: Reservation,
}

impl UsageReader {
    pub(crate) fn new(api: &Arc<Api>, state: &Arc<SharedState>, uses_kubelets: bool) -> Self {
        Self {
            api: Arc::clone(api),
            state: Arc::clone(state),
            uses_kubelets,
            readings: Mutex::default(),
        }
    }

    pub(crate) async fn measure(
        &self,
        id: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        let pods = {
            let state = self.state.read();
            let Some(entry) = state.workloads.get(id) else { return Ok(BTreeMap::new()) };
            running_pods(&state, entry)
        };
        let mut sums = Vec::new();
        let mut last_error = None;
        for RunningPod { instance, key, node, containers, reserved } in pods {
            match self.samples_for(&key, node).await {
                Ok(samples) => {
                    let total =
                        samples.get(&key).and_then(|samples| sum(samples, containers.as_deref()));
                    sums.extend(total.map(|total| (instance, total, reserved)));
                }
                Err(error) => last_error = Some(error),
            }
        }
        if sums.is_empty()
            && let Some(error) = last_error
        {
            return Err(error);
        }
        let now = clock::now();
        let mut usages = BTreeMap::new();
        self.state.with_entry(id, |entry| {
            for (instance, (cores, bytes), reserved) in sums {
                if let Some(record) = entry.instances.get_mut(&instance)
                    && let Some(cpu) = add_cpu_time(record, cores, now)
                {
                    usages.insert(instance, Usage { cpu, memory_bytes: bytes as u64, reserved });
                }
            }
        });
        Ok(usages)
    }

    async fn samples_for(&self, pod: &Key, node: String) -> Result<Arc<Samples>, EngineError> {
        let result = self.samples(MetricsSource::Namespace(Arc::clone(&pod.namespace))).await;
        if self.uses_kubelets && !result.as_ref().is_ok_and(|samples| samples.contains_key(pod)) {
            return Ok(self.samples(MetricsSource::Node(node)).await?);
        }
        match result {
            Err(Error::NotFound(_)) => Err(EngineError::permanent(
                "the cluster has no metrics API; install metrics-server, or give --kubelet-metrics",
            )),
            result => Ok(result?),
        }
    }

    async fn samples(&self, source: MetricsSource) -> Result<Arc<Samples>, Error> {
        let last = self.last_reading(&source);
        let mut last = last.lock().await;
        if let Some((at, result)) = &*last
            && at.elapsed() < READING_TTL
        {
            return result.clone();
        }
        let permit = self.api.permit(Priority::Read).await;
        let result = match source {
            MetricsSource::Namespace(namespace) => {
                let path = collection("metrics.k8s.io/v1beta1", &namespace, "pods");
                permit.get(&path).await.map(from_metrics_api)
            }
            MetricsSource::Node(node) => {
                let previous =
                    last.as_ref().and_then(|(_, result)| result.clone().ok()).unwrap_or_default();
                let path = format!("/api/v1/nodes/{node}/proxy/metrics/resource");
                permit.read(&path, "*/*").await.map(|text| from_kubelet(&text, &previous))
            }
        };
        let result = result.map(Arc::new);
        *last = Some((Instant::now(), result.clone()));
        result
    }

    fn last_reading(&self, source: &MetricsSource) -> Arc<LastReading> {
        let mut readings = self.readings.lock();
        readings.retain(|_, (used_at, _)| used_at.elapsed() < IDLE_TIMEOUT);
        let (used_at, reading) =
            readings.entry(source.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
        *used_at = Instant::now();
        Arc::clone(reading)
    }
}

/// Returns the pods to measure. KEDA's objects are measured as an HPA would, against the requests
/// that each pod has after admission. For other workloads a percentage is of `run`, so an injected
/// sidecar is left out.
fn running_pods(state: &ClusterState, entry: &WorkloadEntry) -> Vec<RunningPod> {
    let primary =
        state.groups.of_workload(entry).and_then(|group| state.objects.keda(&group.primary));
    let of_template = state.objects.target(&entry.owner).and_then(Target::container_names);
    let pods = state.objects.pods(&entry.owner);
    let specs: HashMap<_, _> = pods.into_iter().map(|pod| (&pod.key, &pod.spec)).collect();
    let running_pod = |record: &InstanceRecord| {
        let spec = specs.get(&record.object)?;
        let (containers, reserved) = match primary {
            Some(object) => {
                let (names, reserved) = spec
                    .measured(object.config.measured_container.as_deref(), of_template.as_deref());
                (Some(names), reserved)
            }
            None => (of_template.clone(), Reservation::default()),
        };
        Some(RunningPod {
            instance: record.instance.id,
            key: record.object.clone(),
            node: spec.node_name.clone(),
            containers,
            reserved,
        })
    };
    let is_running =
        |record: &&InstanceRecord| record.instance.launched.is_some() && !record.has_ended();
    entry.instances.values().filter(is_running).filter_map(running_pod).collect()
}

/// Adds the CPU time that `cores` have used since the last call, and returns the total.
fn add_cpu_time(record: &mut InstanceRecord, cores: f64, now: Time) -> Option<Duration> {
    let (total, until) = record.cpu.get_or_insert((Duration::ZERO, now));
    let spent = Duration::try_from_secs_f64(now.since(*until).as_secs_f64() * cores).ok()?;
    *total = total.saturating_add(spent);
    *until = now;
    Some(*total)
}
