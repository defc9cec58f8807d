//! Parses samples of CPU and memory, from the metrics API and from kubelets.

use std::collections::BTreeMap;

use serde::Deserialize;
use wakeline_model::parse_quantity;

use crate::client::{Key, Kind};
use crate::objects::meta::Meta;

/// The samples by pod, and then by the name of the container.
pub(super) type Samples = BTreeMap<Key, BTreeMap<String, Sample>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sample {
    /// The CPU rate. From a kubelet, it takes two readings to know it.
    cores: Option<f64>,
    bytes: f64,
    /// A kubelet's total of CPU time.
    cpu_seconds: f64,
    /// The timestamp of `cpu_seconds`.
    at_millis: f64,
}

#[derive(Deserialize)]
pub(super) struct PodMetricsList {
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

/// One line about a container in a kubelet's Prometheus text.
struct MetricLine<'a> {
    metric: &'a str,
    pod: Key,
    container: &'a str,
    value: f64,
    at_millis: f64,
}

impl<'a> MetricLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (metric, rest) = line.split_once('{')?;
        let (labels, numbers) = rest.split_once("} ")?;
        let (value, at_millis) = numbers.split_once(' ')?;
        let label = |name| {
            labels
                .split(',')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        Some(Self {
            metric,
            pod: Key::new(Kind::Pod, label("namespace")?, label("pod")?),
            container: label("container")?,
            value: value.parse().ok()?,
            at_millis: at_millis.parse().ok()?,
        })
    }
}

/// Returns the cores and the bytes of `containers`, or of all, if each of them has a sample.
pub(super) fn sum(
    samples: &BTreeMap<String, Sample>,
    containers: Option<&[String]>,
) -> Option<(f64, f64)> {
    let chosen: Vec<_> = match containers {
        Some([]) => return None,
        Some(names) => names.iter().map(|name| samples.get(name)).collect::<Option<_>>()?,
        None => samples.values().collect(),
    };
    chosen.into_iter().try_fold((0.0, 0.0), |(cores, bytes), sample| {
        Some((cores + sample.cores?, bytes + sample.bytes))
    })
}

pub(super) fn from_metrics_api(PodMetricsList { items }: PodMetricsList) -> Samples {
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

pub(super) fn from_kubelet(text: &str, previous: &Samples) -> Samples {
    let mut samples = Samples::new();
    for line in text.lines().filter_map(MetricLine::parse) {
        let MetricLine { metric, pod, container, value, at_millis } = line;
        let last = previous.get(&pod).and_then(|containers| containers.get(container));
        let sample = samples.entry(pod).or_default().entry(container.into()).or_default();
        match metric {
            "container_memory_working_set_bytes" => sample.bytes = value,
            "container_cpu_usage_seconds_total" => {
                sample.cpu_seconds = value;
                sample.at_millis = at_millis;
                sample.cores = last.and_then(|last| cpu_rate(last, value, at_millis));
            }
            _ => {}
        }
    }
    samples
}

fn cpu_rate(last: &Sample, cpu_seconds: f64, at_millis: f64) -> Option<f64> {
    // A total that has fallen is that of a container that was restarted.
    let is_comparable = last.at_millis > 0.0 && cpu_seconds >= last.cpu_seconds;
    if !is_comparable {
        return None;
    }
    let millis = at_millis - last.at_millis;
    if millis <= 0.0 {
        last.cores
    } else {
        Some((cpu_seconds - last.cpu_seconds) * 1000.0 / millis)
    }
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
            &from_metrics_api(serde_json::from_str(list).unwrap())[&Key::new(Kind::Pod, "a", "p")];
        assert_eq!(sum(samples, None), Some((2.25, 1_002_048.0)));
        assert_eq!(sum(samples, Some(&["app".into()])), Some((0.25, 2048.0)));
        assert_eq!(sum(samples, Some(&["app".into(), "late".into()])), None);
    }
}
