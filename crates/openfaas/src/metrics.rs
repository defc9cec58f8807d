//! The `gateway_*` metrics, under the names that OpenFaaS's dashboards and alerts use.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram, Unknown};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use crate::function_index::{FunctionIndex, qualified};

/// In seconds. They are the defaults of Prometheus's Go client.
const BOUNDS: [f64; 12] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];

#[derive(Clone, Default)]
pub(crate) struct CallStats {
    begun: u64,
    ended: Vec<Ended>,
}

#[derive(Clone, Default)]
struct Ended {
    status: StatusCode,
    seconds: f64,
    buckets: [u64; BOUNDS.len()],
}

impl Ended {
    fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl CallStats {
    pub(crate) fn begin(&mut self) {
        self.begun += 1;
    }

    pub(crate) fn end(&mut self, status: StatusCode, took: Duration) {
        let ended = match self.ended.iter().position(|ended| ended.status == status) {
            Some(index) => &mut self.ended[index],
            None => self.ended.push_mut(Ended { status, ..Ended::default() }),
        };
        ended.seconds += took.as_secs_f64();
        ended.buckets[BOUNDS.partition_point(|bound| *bound < took.as_secs_f64())] += 1;
    }

    pub(crate) fn invocations(&self) -> u64 {
        self.ended.iter().map(Ended::count).sum()
    }
}

impl FunctionIndex {
    pub fn encode_metrics(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let functions = self.all().into_iter().map(|(id, function)| {
            (
                qualified(&id),
                function.reconciler.view().status.desired,
                function.tally.lock().clone(),
            )
        });
        let functions: Vec<_> = functions.collect();
        let by_status = || {
            functions.iter().flat_map(|(name, _, tally)| {
                tally.ended.iter().map(|ended| {
                    ([("function_name", name.as_str()), ("code", ended.status.as_str())], ended)
                })
            })
        };

        let mut family = encoder.encode_descriptor(
            "gateway_function_invocation",
            "Calls that have ended.",
            None,
            Counter,
        )?;
        for (labels, ended) in by_status() {
            ConstCounter::new(ended.count()).encode(family.encode_family(&labels)?)?;
        }
        let mut family = encoder.encode_descriptor(
            "gateway_functions_seconds",
            "How long calls took.",
            None,
            Histogram,
        )?;
        for (labels, ended) in by_status() {
            let buckets: Vec<_> = BOUNDS.into_iter().zip(ended.buckets).collect();
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                ended.seconds,
                ended.count(),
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
        for (name, _, tally) in &functions {
            ConstGauge::new(tally.begun)
                .encode(family.encode_family(&[("function_name", name.as_str())])?)?;
        }
        let mut family = encoder.encode_descriptor(
            "gateway_service_count",
            "The count that was decided.",
            None,
            Gauge,
        )?;
        for (name, desired, _) in &functions {
            ConstGauge::new(*desired)
                .encode(family.encode_family(&[("function_name", name.as_str())])?)?;
        }
        Ok(())
    }
}
