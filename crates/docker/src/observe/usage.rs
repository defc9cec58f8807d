//! The CPU time and the memory that a workload's containers use.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::Value;
use wakeline_model::{InstanceId, Usage, WorkloadId};

use crate::cache::Cache;
use crate::client::{Client, ContainerId, Error, Status};
use crate::daemon::Daemon;

pub(crate) async fn measure(
    daemon: &Daemon,
    workload: &WorkloadId,
) -> Result<BTreeMap<InstanceId, Usage>, Error> {
    let running = running_containers(&daemon.cache.lock(), workload);
    let requests = running.values().map(|container| read_usage(&daemon.client, container));
    let usages = try_join_all(requests).await?;
    Ok(running.into_keys().zip(usages).filter_map(|(id, usage)| Some((id, usage?))).collect())
}

pub(super) fn running_containers(
    cache: &Cache,
    workload: &WorkloadId,
) -> BTreeMap<InstanceId, ContainerId> {
    let Some(entry) = cache.workloads.get(workload) else { return BTreeMap::new() };
    let running = |&id| Some((id, cache.container_with_status(workload, id, Status::Running)?));
    entry.instances.keys().filter_map(running).collect()
}

async fn read_usage(client: &Client, container: &ContainerId) -> Result<Option<Usage>, Error> {
    let path = format!("/containers/{container}/stats?stream=false&one-shot=true");
    match client.get(path).read_json().await {
        Ok(stats) => Ok(parse_stats(&stats)),
        // The container has ended meanwhile.
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(None),
        Err(error) => Err(error),
    }
}

fn parse_stats(stats: &Value) -> Option<Usage> {
    let cpu_nanos =
        stats["cpu_stats"]["cpu_usage"]["total_usage"].as_u64().filter(|nanos| *nanos > 0)?;
    let memory = &stats["memory_stats"];
    // As in `docker stats`, the page cache that the kernel would reclaim first does not count.
    let reclaimable = ["total_inactive_file", "inactive_file"]
        .iter()
        .find_map(|key| memory["stats"][key].as_u64());
    let memory_bytes =
        memory["usage"].as_u64().unwrap_or(0).saturating_sub(reclaimable.unwrap_or(0));
    Some(Usage { cpu: Duration::from_nanos(cpu_nanos), memory_bytes, ..Usage::default() })
}
