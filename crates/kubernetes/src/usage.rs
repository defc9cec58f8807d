//! CPU and memory, from the metrics API or else from kubelets.
//!
//! Both refresh only every 10 to 15 s. `core` wants a total each second, so the last rate is summed up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;
use wakeline_model::{InstanceId, Usage, WorkloadId, parse_quantity};
use wakeline_platform::{EngineError, clock};

use crate::KubernetesEngine;
use crate::api::{Error, Priority};
use crate::key::{self, Key, Kind};
use crate::object::Meta;

const REUSED_FOR: Duration = Duration::from_secs(3);
/// An older reading says nothing about the present rate.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(1);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Meter {
    Namespace(Arc<str>),
    Node(String),
}

/// By pod and container.
type Samples = BTreeMap<Key, BTreeMap<String, Sample>>;
type Slot = tokio::sync::Mutex<Option<(Instant, Result<Arc<Samples>, Error>)>>;

/// Workloads share each reading.
#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<Meter, (Instant, Arc<Slot>)>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Sample {
    /// From a kubelet, it takes two readings to know.
    cores: Option<f64>,
    bytes: f64,
    /// A kubelet's total of CPU seconds, and its time in milliseconds.
    counter: (f64, f64),
}

#[derive(Deserialize)]
struct List {
    items: Vec<PodMetrics>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Meta,
    containers: Vec<ContainerMetrics>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: String,
    usage: BTreeMap<String, String>,
}

impl KubernetesEngine {
    pub(crate) async fn measure_pods(
        &self,
        id: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        let found = self.edit(|cache| {
            let watch = cache.watches.get(id)?;
            let primary = watch
                .document()
                .and_then(|name| cache.keda(&cache.holdings.all.get(name)?.primary));
            // A percentage is of the template's requests, so a sidecar that was injected is left out.
            let named = primary
                .and_then(|object| object.declared.measured_container.clone())
                .map(|name| vec![name]);
            let containers = named.or_else(|| cache.target(&watch.family)?.container_names());
            let nodes: HashMap<_, _> = cache
                .pods(&watch.family)
                .into_iter()
                .map(|pod| (&pod.key, &pod.spec.node_name))
                .collect();
            let running = watch
                .lives
                .values()
                .filter(|record| record.instance.launched.is_some() && !record.has_ended());
            let pods = running.filter_map(|record| {
                Some((
                    record.instance.id,
                    record.object.clone(),
                    nodes.get(&record.object)?.to_string(),
                ))
            });
            Some((containers, pods.collect::<Vec<_>>()))
        });
        let (containers, pods) = found.unwrap_or_default();
        let mut sums = Vec::new();
        let mut failure = None;
        for (instance, pod, node) in pods {
            match self.samples_for(&pod, node).await {
                Ok(samples) => {
                    sums.extend(samples.get(&pod).and_then(|measured| {
                        Some((instance, sum(measured, containers.as_deref())?))
                    }))
                }
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure.filter(|_| sums.is_empty()) {
            return Err(error);
        }
        let now = clock::now();
        let totals = self.with_watch(id, |watch| {
            let total = |(instance, (cores, bytes)): (InstanceId, (f64, f64))| {
                let (total, until) =
                    watch.lives.get_mut(&instance)?.cpu.get_or_insert((Duration::ZERO, now));
                let spent =
                    Duration::try_from_secs_f64(now.since(*until).as_secs_f64() * cores).ok()?;
                *total = total.saturating_add(spent);
                *until = now;
                Some((instance, Usage { cpu: *total, memory_bytes: bytes as u64 }))
            };
            sums.into_iter().filter_map(total).collect()
        });
        Ok(totals.unwrap_or_default())
    }

    async fn samples_for(&self, pod: &Key, node: String) -> Result<Arc<Samples>, EngineError> {
        match self.samples(Meter::Namespace(Arc::clone(&pod.namespace))).await {
            Ok(samples) if samples.contains_key(pod) => Ok(samples),
            _ if self.asks_kubelets => Ok(self.samples(Meter::Node(node)).await?),
            Err(Error::NotFound(_)) => Err(EngineError::permanent(
                "the cluster has no metrics API; install metrics-server, or give --kubelet-metrics",
            )),
            samples => Ok(samples?),
        }
    }

    async fn samples(&self, meter: Meter) -> Result<Arc<Samples>, Error> {
        let slot = {
            let mut meters = self.meters.0.lock();
            meters.retain(|_, (used, _)| used.elapsed() < FORGOTTEN_AFTER);
            let (used, slot) =
                meters.entry(meter.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
            *used = Instant::now();
            Arc::clone(slot)
        };
        let mut slot = slot.lock().await;
        if let Some((_, samples)) = slot.as_ref().filter(|(at, _)| at.elapsed() < REUSED_FOR) {
            return samples.clone();
        }
        let turn = self.api.turn(Priority::Reading).await;
        let samples = match meter {
            Meter::Namespace(namespace) => turn
                .get(&key::collection("metrics.k8s.io/v1beta1", &namespace, "pods"))
                .await
                .map(from_api),
            Meter::Node(node) => {
                let before =
                    slot.as_ref().and_then(|(_, known)| known.clone().ok()).unwrap_or_default();
                let text =
                    turn.read(&format!("/api/v1/nodes/{node}/proxy/metrics/resource"), "*/*").await;
                text.map(|text| from_kubelet(&text, &before))
            }
        };
        slot.insert((Instant::now(), samples.map(Arc::new))).1.clone()
    }
}

/// Cores and bytes. `None` unless each container has a sample.
fn sum(samples: &BTreeMap<String, Sample>, containers: Option<&[String]>) -> Option<(f64, f64)> {
    let chosen: Vec<_> = match containers {
        Some(names) => names.iter().map(|name| samples.get(name)).collect::<Option<_>>()?,
        None => samples.values().collect(),
    };
    chosen.into_iter().try_fold((0.0, 0.0), |(cores, bytes), sample| {
        Some((cores + sample.cores?, bytes + sample.bytes))
    })
}

fn from_api(List { items }: List) -> Samples {
    let sample = |ContainerMetrics { name, usage }| {
        let amount = |resource| parse_quantity(usage.get(resource)?);
        Some((name, Sample { cores: amount("cpu"), bytes: amount("memory")?, ..Sample::default() }))
    };
    items
        .into_iter()
        .map(|pod| {
            (pod.metadata.key(Kind::Pod), pod.containers.into_iter().filter_map(sample).collect())
        })
        .collect()
}

fn from_kubelet(text: &str, before: &Samples) -> Samples {
    let mut all = Samples::new();
    let mut take = |line: &str| {
        let (metric, (labels, figures)) = line
            .split_once('{')
            .and_then(|(metric, rest)| Some((metric, rest.split_once("} ")?)))?;
        let label = |name| {
            labels
                .split(',')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        let pod = Key::new(Kind::Pod, label("namespace")?, label("pod")?);
        let container = label("container")?;
        let (value, at) = figures.split_once(' ')?;
        let (value, at): (f64, f64) = (value.parse().ok()?, at.parse().ok()?);
        let last = before.get(&pod).and_then(|pod_samples| pod_samples.get(container));
        let sample = all.entry(pod).or_default().entry(container.into()).or_default();
        match metric {
            "container_memory_working_set_bytes" => sample.bytes = value,
            "container_cpu_usage_seconds_total" => {
                sample.counter = (value, at);
                // A total that has fallen is that of a container that was restarted.
                sample.cores = last
                    .filter(|last| last.counter.1 > 0.0 && value >= last.counter.0)
                    .and_then(|last| match at - last.counter.1 {
                        ..=0.0 => last.cores,
                        millis => Some((value - last.counter.0) * 1000.0 / millis),
                    });
            }
            _ => {}
        }
        Some(())
    };
    text.lines().for_each(|line| _ = take(line));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelets_rate_is_known_from_the_second_sample_and_stands_until_the_third() {
        let reading = |seconds: f64, millis: u64| {
            let labels = r#"{container="app",namespace="a",pod="p"}"#;
            format!(
                "# HELP x\ncontainer_cpu_usage_seconds_total{labels} {seconds} {millis}\ncontainer_memory_working_set_bytes{labels} 2e+06 {millis}\n"
            )
        };
        let mut samples = Samples::new();
        let sums =
            [(1.0, 1000), (6.0, 11_000), (6.0, 11_000), (0.5, 21_000)].map(|(seconds, millis)| {
                samples = from_kubelet(&reading(seconds, millis), &samples);
                sum(&samples[&Key::new(Kind::Pod, "a", "p")], None)
            });
        assert_eq!(sums, [None, Some((0.5, 2e6)), Some((0.5, 2e6)), None]);
    }

    #[test]
    fn the_metrics_api_is_summed_over_the_chosen_containers_and_only_if_all_are_there() {
        let list = r#"{"items": [{"metadata": {"name": "p", "namespace": "a"}, "containers": [
            {"name": "app", "usage": {"cpu": "250m", "memory": "2Ki"}},
            {"name": "proxy", "usage": {"cpu": "2", "memory": "1M"}}]}]}"#;
        let samples =
            &from_api(serde_json::from_str(list).unwrap())[&Key::new(Kind::Pod, "a", "p")];
        assert_eq!(sum(samples, None), Some((2.25, 1_002_048.0)));
        assert_eq!(sum(samples, Some(&["app".into()])), Some((0.25, 2048.0)));
        assert_eq!(sum(samples, Some(&["app".into(), "late".into()])), None);
    }
}
