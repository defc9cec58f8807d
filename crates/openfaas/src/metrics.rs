//! The `gateway_*` metrics, under the names that OpenFaaS's dashboards and alerts use.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram, Unknown};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

/// The histogram's bounds in seconds, which are the defaults of Prometheus's Go client.
const BUCKET_BOUNDS: [f64; 12] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];

#[derive(Clone, Default)]
pub(crate) struct CallStats {
    started: u64,
    by_status: Vec<StatusStats>,
}

/// The calls that have ended with one status.
#[derive(Clone, Default)]
struct StatusStats {
    status: StatusCode,
    seconds: f64,
    buckets: [u64; BUCKET_BOUNDS.len()],
}

impl StatusStats {
    fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl CallStats {
    pub(crate) fn begin(&mut self) {
        self.started += 1;
    }

    pub(crate) fn end(&mut self, status: StatusCode, took: Duration) {
        let stats = match self.by_status.iter().position(|stats| stats.status == status) {
            Some(index) => &mut self.by_status[index],
            None => self.by_status.push_mut(StatusStats { status, ..StatusStats::default() }),
        };
        stats.seconds += took.as_secs_f64();
        stats.buckets[BUCKET_BOUNDS.partition_point(|bound| *bound < took.as_secs_f64())] += 1;
    }

    pub(crate) fn invocations(&self) -> u64 {
        self.by_status.iter().map(StatusStats::count).sum()
    }
}

/// A snapshot of one function's figures.
pub(crate) struct FunctionMetrics {
    pub(crate) name: String,
    pub(crate) desired: u32,
    pub(crate) calls: CallStats,
}

pub(crate) fn encode(
    functions: &[FunctionMetrics],
    encoder: &mut DescriptorEncoder<'_>,
) -> fmt::Result {
    let by_status = || {
        functions.iter().flat_map(|FunctionMetrics { name, calls, .. }| {
            calls.by_status.iter().map(|stats| {
                ([("function_name", name.as_str()), ("code", stats.status.as_str())], stats)
            })
        })
    };

    let mut family = encoder.encode_descriptor(
        "gateway_function_invocation",
        "Calls that have ended.",
        None,
        Counter,
    )?;
    for (labels, stats) in by_status() {
        ConstCounter::new(stats.count()).encode(family.encode_family(&labels)?)?;
    }
    let mut family = encoder.encode_descriptor(
        "gateway_functions_seconds",
        "How long calls took.",
        None,
        Histogram,
    )?;
    for (labels, stats) in by_status() {
        let buckets: Vec<_> = BUCKET_BOUNDS.into_iter().zip(stats.buckets).collect();
        family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
            stats.seconds,
            stats.count(),
            &buckets,
            None,
        )?;
    }
    // As a counter it would have to end in `_total`.
    let mut family = encoder.encode_descriptor(
        "gateway_function_invocation_started",
        "Calls that have begun.",
        None,
        Unknown,
    )?;
    for FunctionMetrics { name, calls, .. } in functions {
        ConstGauge::new(calls.started)
            .encode(family.encode_family(&[("function_name", name.as_str())])?)?;
    }
    let mut family = encoder.encode_descriptor(
        "gateway_service_count",
        "The count that was decided.",
        None,
        Gauge,
    )?;
    for FunctionMetrics { name, desired, .. } in functions {
        ConstGauge::new(*desired)
            .encode(family.encode_family(&[("function_name", name.as_str())])?)?;
    }
    Ok(())
}
