//! Discards ended instances, and lets go of a deleted workload's containers.

use std::sync::Arc;

use futures_util::future::join_all;
use wakeline_model::{InstanceId, WorkloadId};

use super::spec::is_secrets_dir;
use crate::cache::{Cache, service_key};
use crate::client::{Client, Container, ContainerId, Error, Status};
use crate::daemon::Daemon;

/// Forgets an ended instance. A container of Wakeline's own goes with the last instance that was in
/// it.
pub(crate) fn discard(daemon: &Arc<Daemon>, workload: &WorkloadId, id: InstanceId) {
    let Some(container) = forget_instance(&mut daemon.cache.lock(), workload, id) else { return };
    let daemon = Arc::clone(daemon);
    let workload = workload.clone();
    tokio::spawn(async move {
        if let Err(error) = delete_container(&daemon, &container).await {
            tracing::warn!("{workload} cannot remove a container: {error}");
        }
        if let Some(entry) = daemon.cache.lock().workloads.get_mut(&workload) {
            entry.deleting.remove(&container);
        }
    });
}

/// Drops the record of an ended instance. If its container is to be deleted, this marks and returns
/// it.
fn forget_instance(
    cache: &mut Cache,
    workload: &WorkloadId,
    id: InstanceId,
) -> Option<ContainerId> {
    let entry = cache.workloads.get_mut(workload)?;
    if !entry.instances.get(&id)?.has_ended() {
        return None;
    }
    let container = entry.instances.remove(&id)?.container?;
    if entry.has_used(&container) || cache.container(&container)?.tag.is_none() {
        return None;
    }
    cache.workloads.get_mut(workload)?.deleting.insert(container.clone());
    Some(container)
}

/// What is done to a container when its workload is deleted.
enum Cleanup {
    Delete,
    Unpause,
    Start,
}

impl Cleanup {
    fn of(container: &Container, is_from_labels: bool) -> Option<Self> {
        if container.tag.is_some() {
            return Some(Self::Delete);
        }
        // Its labels have gone, so whoever recreated it has left it as they want it.
        if is_from_labels {
            return None;
        }
        match container.state.status {
            Status::Paused => Some(Self::Unpause),
            Status::Down => Some(Self::Start),
            Status::Running | Status::Stopping | Status::Removing => None,
        }
    }
}

/// Forgets a workload, deletes the containers that Wakeline created for it, and wakes the adopted
/// ones.
pub(crate) async fn remove_workload(daemon: &Daemon, workload: &WorkloadId) -> Result<(), Error> {
    let cleanups: Vec<_> = {
        let mut cache = daemon.cache.lock();
        let is_from_labels =
            cache.workloads.get(workload).is_some_and(|entry| entry.is_from_labels());
        let cleanups = cache
            .containers_of(workload)
            .filter(|container| cache.projects.stopped_by_hand(&container.id).is_none())
            .filter_map(|container| {
                Some((container.id.clone(), Cleanup::of(container, is_from_labels)?))
            })
            .collect();
        forget_workload(&mut cache, workload);
        cleanups
    };
    daemon.notify_changed();
    let _ = daemon.save().await;
    let requests = cleanups.iter().map(async |(container, cleanup)| match cleanup {
        Cleanup::Delete => delete_container(daemon, container).await,
        Cleanup::Unpause => daemon.command(container, "unpause").await,
        Cleanup::Start => daemon.command(container, "start").await,
    });
    let results = join_all(requests).await;
    // The events of the removals may have put the entry back.
    daemon.cache.lock().workloads.remove(workload);
    results.into_iter().collect()
}

fn forget_workload(cache: &mut Cache, workload: &WorkloadId) {
    let containers: Vec<_> =
        cache.containers_of(workload).map(|container| container.id.clone()).collect();
    for container in &containers {
        cache.projects.let_go(container);
    }
    if let Some(key) =
        cache.workloads.remove(workload).and_then(|entry| service_key(entry.target()?))
    {
        cache.projects.discard(&key);
    }
}

/// Deletes a container. Of its volumes, only the one with its secrets goes too.
async fn delete_container(daemon: &Daemon, id: &ContainerId) -> Result<(), Error> {
    let secrets_volume = daemon.cache.lock().container(id).and_then(|container| {
        container.mounts.iter().find(|mount| is_secrets_dir(&mount.destination))?.name.clone()
    });
    delete_if_present(&daemon.client, format!("/containers/{id}?force=true")).await?;
    if let Some(name) = secrets_volume {
        delete_if_present(&daemon.client, format!("/volumes/{name}")).await?;
    }
    daemon.refresh(id).await
}

async fn delete_if_present(client: &Client, path: String) -> Result<(), Error> {
    match client.delete(path).send().await {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}
