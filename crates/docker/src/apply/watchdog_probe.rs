//! Keeps a function unready until the program behind its watchdog listens.
//!
//! No request can test that without running the function, and nothing signals it. So the
//! container's table of sockets is polled.

use std::time::Duration;

use serde_json::{Value, json};
use wakeline_model::{InstanceId, WorkloadId};
use wakeline_platform::watchdog;

use crate::client::{Client, ContainerId, Created, Error, Status, env_variable, frames};
use crate::daemon::Daemon;

const SOCKET_TABLES: [&str; 2] = ["net/tcp", "net/tcp6"];
const STATE_LISTEN: &str = "0A";
const PROC_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Starting a program in the container is far more work than reading `/proc`.
const EXEC_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Watchdog {
    /// Its process id on the daemon's machine.
    pid: u64,
    child_port: u16,
}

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
    let Some(watchdog) = find_watchdog(&daemon.client, &container).await else { return };
    while running_container().is_some() {
        let (tables, interval) = match read_from_proc(watchdog.pid, &container).await {
            Some(tables) => (tables, PROC_POLL_INTERVAL),
            None => {
                let tables = read_by_exec(&daemon.client, &container).await;
                (tables.unwrap_or_default(), EXEC_POLL_INTERVAL)
            }
        };
        match is_listening(&tables, watchdog.child_port) {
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
async fn find_watchdog(client: &Client, container: &ContainerId) -> Option<Watchdog> {
    let description: Value =
        client.get(format!("/containers/{container}/json")).read_json().await.ok()?;
    let child_port = watchdog::child_port(|name| env_variable(&description, name))?;
    Some(Watchdog { pid: description["State"]["Pid"].as_u64().unwrap_or_default(), child_port })
}

/// Returns the socket tables, or `None` unless the process with that id here is the container's.
async fn read_from_proc(pid: u64, container: &ContainerId) -> Option<String> {
    let container = container.clone();
    let read_tables = move || {
        let read = |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
        if !read("mountinfo")?.contains(&*container) {
            return None;
        }
        Some(SOCKET_TABLES.into_iter().filter_map(read).collect())
    };
    tokio::task::spawn_blocking(read_tables).await.ok()?
}

async fn read_by_exec(client: &Client, container: &ContainerId) -> Result<String, Error> {
    let mut command = vec!["cat".to_owned()];
    command.extend(SOCKET_TABLES.map(|table| format!("/proc/{table}")));
    let body = json!({"Cmd": command, "AttachStdout": true});
    let Created { id } =
        client.post(format!("/containers/{container}/exec")).json(&body).read_json().await?;
    let output = client.post(format!("/exec/{id}/start")).json(&json!({})).read_bytes().await?;
    Ok(String::from_utf8_lossy(&frames(&output).concat()).into_owned())
}

/// Returns whether a socket listens on `port`, or `None` if the text is no socket table.
fn is_listening(tables: &str, port: u16) -> Option<bool> {
    if !tables.contains("local_address") {
        return None;
    }
    let suffix = format!(":{port:04X}");
    Some(tables.lines().any(|line| {
        let mut columns = line.split_whitespace();
        columns.nth(1).is_some_and(|local| local.ends_with(&suffix))
            && columns.nth(1) == Some(STATE_LISTEN)
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_listener_on_the_port_counts() {
        let tables = "  sl  local_address rem_address   st tx_queue\n\
               0: 0100007F:0BB8 00000000:0000 0A 00000000:00000000\n\
               1: 0100007F:1388 0100007F:1F90 06 00000000:00000000\n";
        assert_eq!(
            [3000, 5000, 8080].map(|port| super::is_listening(tables, port)),
            [Some(true), Some(false), Some(false)]
        );
        assert_eq!(super::is_listening("exec: \"cat\": not found", 3000), None);
    }
}
