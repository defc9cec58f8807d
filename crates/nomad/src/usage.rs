//! The CPU and memory of allocations.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde::Deserialize;
use wakeline_model::{InstanceId, Level, Resource, Signal, Time, Usage, Workload, WorkloadId};
use wakeline_platform::{AllocationUsage, Allocations, EngineError, GroupPath, clock};

use crate::NomadEngine;
use crate::allocation::Allocation;
use crate::api::Priority;
use crate::cache::Detail;
use crate::names::JobKey;

/// A node that has none for so long will never have one.
const FIRST_SAMPLE: Duration = Duration::from_secs(15);

/// `None` until the node has taken its first.
type Sample = Result<Option<AllocationUsage>, String>;

/// Nomad gives a rate, and `core` takes a total.
#[derive(Clone, Copy)]
pub(crate) struct Meter {
    at: Time,
    total: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Stats {
    resource_usage: Sum,
    /// Those that have been sampled.
    tasks: BTreeMap<String, serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Sum {
    cpu_stats: Cpu,
    memory_stats: Memory,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Cpu {
    percent: f64,
    total_ticks: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Memory {
    #[serde(rename = "RSS")]
    rss: f64,
    usage: f64,
}

/// Whether its CPU is judged against what it reserves, which Nomad counts in megahertz.
fn counts_megahertz(Workload { run, triggers, .. }: &Workload) -> bool {
    let is_in_cores = |signal: &Signal| {
        matches!(signal, Signal::Resource { resource: Resource::Cpu, target: Level::Amount(_) })
    };
    run.millicores.is_some() && !triggers.iter().any(|trigger| is_in_cores(&trigger.signal))
}

impl NomadEngine {
    pub(crate) async fn measure_service(
        &self,
        id: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        let find = || {
            let cache = self.cache.lock();
            let service = cache.service(cache.watches.get(id)?)?;
            Some((
                service.watch.key.clone(),
                service.entry.detail.clone()?,
                service.group.name.clone(),
                service.task().to_owned(),
            ))
        };
        let Some((key, detail, group, task)) = find() else { return Ok(BTreeMap::new()) };
        let (running, samples) = self.sample_group(&key, &detail, &group).await;
        // An instance that is left out keeps the count from falling, and the others can still raise it.
        if let Some(Err(error)) = samples.first().filter(|_| samples.iter().all(Result::is_err)) {
            return Err(EngineError::permanent(error.to_string()));
        }
        let now = clock::now();
        let mut all = BTreeMap::new();
        self.with_watch(id, |watch| {
            let before = std::mem::take(&mut watch.meters);
            let by_megahertz = counts_megahertz(watch.workload());
            for (allocation, sample) in running.iter().zip(samples) {
                let instance = &allocation.life(&task).id;
                let Ok(Some(sample)) = sample else { continue };
                let cores = if by_megahertz { sample.megahertz / 1000.0 } else { sample.cores };
                let since = |meter: &Meter| {
                    Duration::try_from_secs_f64(now.since(meter.at).as_secs_f64() * cores)
                        .unwrap_or_default()
                };
                let total = before
                    .get(instance)
                    .map_or(Duration::ZERO, |meter| meter.total.saturating_add(since(meter)));
                watch.meters.insert(*instance, Meter { at: now, total });
                all.insert(*instance, Usage { cpu: total, memory_bytes: sample.bytes as u64 });
            }
        });
        Ok(all)
    }

    async fn sample_group<'d>(
        &self,
        key: &JobKey,
        detail: &'d Detail,
        group: &str,
    ) -> (Vec<&'d Allocation>, Vec<Sample>) {
        let running = detail.allocations.iter().filter(|allocation| {
            allocation.task_group == group && allocation.is_running() && allocation.is_wanted()
        });
        let running: Vec<_> = running.collect();
        let samples =
            join_all(running.iter().map(|allocation| self.sample(&key.namespace, allocation)))
                .await;
        (running, samples)
    }

    async fn sample(&self, namespace: &str, allocation: &Allocation) -> Sample {
        let stats = self
            .api
            .on(Priority::Node, namespace)
            .get(&format!("client/allocation/{}/stats", allocation.id))
            .await;
        let Stats { resource_usage: Sum { cpu_stats, memory_stats }, tasks } =
            stats.map_err(|error| error.to_string())?;
        if tasks.is_empty() && clock::wall().since(allocation.modified()) > FIRST_SAMPLE {
            return Err("its node measures nothing; set publish_allocation_metrics in the client's telemetry block".into());
        }
        let (reserved_megahertz, reserved_bytes) = allocation.placement.reserved();
        Ok((!tasks.is_empty()).then_some(AllocationUsage {
            cores: cpu_stats.percent / 100.0,
            megahertz: cpu_stats.total_ticks,
            reserved_megahertz,
            // Each driver measures only one of them for certain.
            bytes: if memory_stats.usage > 0.0 { memory_stats.usage } else { memory_stats.rss },
            reserved_bytes,
        }))
    }
}

#[async_trait]
impl Allocations for NomadEngine {
    async fn usage(
        &self,
        GroupPath { namespace, job, group }: &GroupPath,
    ) -> Result<Vec<AllocationUsage>, String> {
        let namespace =
            if self.namespaces.has(namespace) { namespace } else { &self.namespaces.home };
        let key = JobKey { namespace: namespace.clone(), id: job.clone() };
        let detail = self.cache.lock().jobs.get(&key).and_then(|entry| entry.detail.clone());
        let detail = detail.ok_or_else(|| format!("no workload adopts {key}"))?;
        let (_, samples) = self.sample_group(&key, &detail, group).await;
        // Part of a sum is no data.
        Ok(samples.into_iter().collect::<Result<Option<Vec<_>>, _>>()?.unwrap_or_default())
    }
}
