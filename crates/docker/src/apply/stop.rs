//! Stops an instance.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use wakeline_model::{InstanceId, Run, WorkloadId};

use super::spec::whole_seconds;
use crate::cache::{Cache, WorkloadEntry};
use crate::client::{Container, ContainerId, Status};
use crate::daemon::Daemon;

/// The longest that a slow daemon holds up the caller of [`stop`]. The stop itself goes on.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// Begins to stop an instance. It is safe to repeat.
///
/// The daemon responds only when the container has ended, so a task waits for that. This returns
/// once the request is sent, so that it is not lost if Wakeline exits next.
pub(crate) async fn stop(daemon: &Arc<Daemon>, workload: &WorkloadId, id: InstanceId) {
    // Whoever is stopping it by hand has chosen the grace period, and it hears only one signal.
    if is_stopping_by_hand(&daemon.cache.lock(), workload, id) {
        return;
    }
    // This comes first, so that a slow disk takes none of the time for sending.
    release_run(daemon, workload, id).await;
    {
        let cache = daemon.cache.lock();
        let Some(record) = cache.instance(workload, id).filter(|record| record.is_active()) else {
            return;
        };
        record.stop.cancel();
        // A launch that is under way sees the token, and does the rest itself.
        if !record.is_up() {
            return;
        }
    }
    let (notify_sent, sent) = oneshot::channel();
    let daemon = Arc::clone(daemon);
    let workload = workload.clone();
    tokio::spawn(async move { stop_container(&daemon, &workload, id, Some(notify_sent)).await });
    let _ = tokio::time::timeout(SEND_TIMEOUT, sent).await;
}

/// Returns the container of an instance that is up.
fn container_of(cache: &Cache, workload: &WorkloadId, id: InstanceId) -> Option<ContainerId> {
    cache.instance(workload, id).filter(|record| record.is_up())?.container.clone()
}

fn is_stopping_by_hand(cache: &Cache, workload: &WorkloadId, id: InstanceId) -> bool {
    container_of(cache, workload, id)
        .is_some_and(|container| cache.projects.stopped_by_hand(&container).is_some())
}

/// Stores that the coming stop is Wakeline's own, so that a later Wakeline does not take it for a
/// pause. On a full disk, the stop goes ahead all the same.
async fn release_run(daemon: &Daemon, workload: &WorkloadId, id: InstanceId) {
    {
        let mut cache = daemon.cache.lock();
        let Some(container) = container_of(&cache, workload, id) else { return };
        cache.projects.release(&container);
    }
    let _ = daemon.save().await;
}

/// Stops the container of an instance whose token is cancelled, and waits until it has ended.
pub(super) async fn stop_container(
    daemon: &Daemon,
    workload: &WorkloadId,
    id: InstanceId,
    notify_sent: Option<oneshot::Sender<()>>,
) {
    release_run(daemon, workload, id).await;
    let Some(StopTarget { container, is_paused, grace_period }) =
        begin_stop(&daemon.cache.lock(), workload, id)
    else {
        return;
    };
    if is_paused {
        let _ = daemon.command(&container, "unpause").await;
    }
    let path = format!("/containers/{container}/stop?t={}", whole_seconds(grace_period));
    let mut request = daemon.client.post(path).extend_timeout(grace_period);
    if let Some(notify_sent) = notify_sent {
        request = request.notify_sent(notify_sent);
    }
    let result = request.send().await;
    let _ = daemon.refresh(&container).await;
    if let Err(error) = result
        && !error.is_not_found()
    {
        tracing::warn!("{workload} cannot stop instance {id}: {error}");
        // The instance shows as live again, so the action will be repeated.
        if let Some(record) = daemon.cache.lock().instance_mut(workload, id) {
            record.stop = CancellationToken::new();
        }
    }
}

struct StopTarget {
    container: ContainerId,
    is_paused: bool,
    grace_period: Duration,
}

/// Notifies the workload that the instance is stopping, and returns its container unless it has
/// ended.
fn begin_stop(cache: &Cache, workload: &WorkloadId, id: InstanceId) -> Option<StopTarget> {
    let entry = cache.workloads.get(workload)?;
    entry.notify();
    let record = entry.instances.get(&id).filter(|record| !record.has_ended())?;
    let container = cache.container(record.container.as_ref()?)?;
    Some(StopTarget {
        container: container.id.clone(),
        is_paused: container.state.status == Status::Paused,
        grace_period: grace_period(entry, container),
    })
}

/// Returns the container's own grace period, which a `stopTimeout` that is written for it may
/// lengthen but not cut.
fn grace_period(entry: &WorkloadEntry, container: &Container) -> Duration {
    let own = container.config.grace_period();
    let Some(definition) = entry.definition().filter(|_| container.tag.is_none()) else {
        return own.unwrap_or_default();
    };
    let timeout = definition.workload.run.stop_timeout;
    // Labels have the container's own for a default. A file cannot know that.
    let is_default = !entry.is_from_labels() && timeout == Run::default().stop_timeout;
    match own {
        Some(own) if is_default => own,
        _ => timeout.max(own.unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;
    use crate::client::Endpoint;
    use crate::fixtures::{OWNER, adopting, cache_for, container, shop, store};
    use crate::store::ProjectStore;

    #[tokio::test]
    async fn a_stop_has_sent_its_request_when_it_returns() {
        let mut cache = cache_for(adopting("container/web"));
        let state = json!({"Status": "running", "StartedAt": "2026-01-01T00:00:00Z"});
        store(
            &mut cache,
            container("web", json!({"State": state, "Config": {"StopTimeout": 600}})),
        );
        let id = *cache.workloads[&shop()].instances.keys().next().unwrap();
        // This server never responds.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Endpoint::Tcp(listener.local_addr().unwrap().to_string());
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = ProjectStore::open(&folder.path().join("docker.sqlite")).unwrap();
        let daemon = Arc::new(Daemon::new(endpoint, OWNER.into(), cache, store));

        stop(&daemon, &shop(), id).await;

        // No task runs from here on, as if Wakeline had exited.
        listener.set_nonblocking(true).unwrap();
        let (mut connection, _) = listener.accept().unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let mut buffer = [0; 1024];
        let length = connection.read(&mut buffer).unwrap();
        let request = str::from_utf8(&buffer[..length]).unwrap();
        assert!(request.starts_with("POST /containers/web/stop?t=600 "), "{request}");
        assert!(request.ends_with("\r\n\r\n"), "{request}");
    }
}
