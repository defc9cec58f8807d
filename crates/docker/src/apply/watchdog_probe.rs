//! Keeps a function unready until the program behind its watchdog listens.
//!
//! No request can test that without running the function, and nothing signals it. So the
//! container's table of sockets is polled.

use std::time::Duration;

use serde_json::Value;
use wakeline_model::{InstanceId, WorkloadId};
use wakeline_platform::watchdog;

use crate::client::{Client, ContainerId, ProcFiles, Socket, Status, env_variable};
use crate::daemon::Daemon;

const PROC_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Starting a program in the container is far more work than reading `/proc`.
const EXEC_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Waits for the watchdog's child, and then lets the instance become ready. The wait ends with the
/// instance, which `startTimeout` sees to. If the table cannot be read, there is no wait.
pub(super) async fn wait_for_child(daemon: &Daemon, workload: &WorkloadId, id: InstanceId) {
    poll_until_listening(daemon, workload, id).await;
    daemon
        .cache
        .lock()
        .update_instance(workload, id, |record| record.awaits_watchdog_child = false);
}

async fn poll_until_listening(daemon: &Daemon, workload: &WorkloadId, id: InstanceId) {
    let running_container = || {
        let cache = daemon.cache.lock();
        if !cache.instance(workload, id)?.is_active() {
            return None;
        }
        cache.container_with_status(workload, id, Status::Running)
    };
    let Some(container) = running_container() else { return };
    let Some(port) = child_port(&daemon.client, &container).await else { return };
    let pid = daemon.cache.lock().container(&container).map_or(0, |container| container.state.pid);
    let is_child = |socket| matches!(socket, Socket::Listening(address) if address.port() == port);
    while running_container().is_some() {
        let (files, interval) = match ProcFiles::from_host(pid, &container).await {
            Some(files) => (Some(files), PROC_POLL_INTERVAL),
            None => {
                let files = ProcFiles::by_exec(&daemon.client, &container).await;
                (files.unwrap_or_default(), EXEC_POLL_INTERVAL)
            }
        };
        match files.map(|files| files.sockets().any(is_child)) {
            Some(true) => return,
            Some(false) => tokio::time::sleep(interval).await,
            None => {
                // The container may just have ended, which deserves no warning.
                if daemon.refresh(&container).await.is_ok() && running_container().is_some() {
                    tracing::warn!(
                        "{workload}: cannot see whether the watchdog's child listens, so early calls may \
                         get 500; give it `ready_path` and the readiness path /_/ready"
                    );
                }
                return;
            }
        }
    }
}

/// Reads the watchdog's settings from the container, since the image may set them too.
async fn child_port(client: &Client, container: &ContainerId) -> Option<u16> {
    let description: Value =
        client.get(format!("/containers/{container}/json")).read_json().await.ok()?;
    watchdog::child_port(|name| env_variable(&description, name))
}
