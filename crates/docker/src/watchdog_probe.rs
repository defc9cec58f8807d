//! Keeps a function unready until the program behind its watchdog listens.
//!
//! No request can ask that without running the function, so the container's table of sockets is read.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_model::{InstanceId, WorkloadId};
use wakeline_platform::watchdog;

use crate::DockerEngine;
use crate::api::Error;
use crate::container::{ContainerId, Status};
use crate::logs::frames;

const TABLES: [&str; 2] = ["net/tcp", "net/tcp6"];
const LISTENING: &str = "0A";
const PAUSE_AFTER_READING: Duration = Duration::from_millis(5);
/// Starting a program in the container is far more work.
const PAUSE_AFTER_ASKING: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Created {
    id: String,
}

impl DockerEngine {
    /// Ends with the instance, which `startTimeout` sees to. If the table cannot be had, it does not wait.
    pub(crate) async fn await_child(&self, workload: &WorkloadId, id: InstanceId) {
        let is_wanted =
            || self.cache.lock().life(workload, id).is_some_and(|life| !life.stop.is_cancelled());
        let running = || self.container_if(workload, id, Status::Running).filter(|_| is_wanted());
        if let Some(container) = running()
            && let Some((process, port)) = self.watchdog_of(&container).await
        {
            while running().is_some() {
                let (tables, pause) = match read_tables(process, &container).await {
                    Some(tables) => (tables, PAUSE_AFTER_READING),
                    None => (
                        self.ask_for_tables(&container).await.unwrap_or_default(),
                        PAUSE_AFTER_ASKING,
                    ),
                };
                match is_listening(&tables, port) {
                    Some(true) => break,
                    Some(false) => tokio::time::sleep(pause).await,
                    None => {
                        // It may just have ended.
                        if self.refresh(&container).await.is_ok() && running().is_some() {
                            tracing::warn!(
                                "{workload}: cannot see whether the watchdog's child listens, so early calls may \
                                 get 500; give it `ready_path` and the readiness path /_/ready"
                            );
                        }
                        break;
                    }
                }
            }
        }
        let mut cache = self.cache.lock();
        if let Some(life) = cache.life(workload, id) {
            life.awaits_child = false;
        }
        cache.groups.get(workload).inspect(|group| group.notify());
    }

    /// Its process id on the daemon's machine, and its child's port. The image may set the variables.
    async fn watchdog_of(&self, container: &ContainerId) -> Option<(u64, u16)> {
        let described: Value =
            self.api.get(format!("/containers/{container}/json")).read().await.ok()?;
        let port = watchdog::child_port(|name| crate::container::variable(&described, name))?;
        Some((described["State"]["Pid"].as_u64().unwrap_or_default(), port))
    }

    async fn ask_for_tables(&self, container: &ContainerId) -> Result<String, Error> {
        let command: Vec<_> = ["cat".to_owned()]
            .into_iter()
            .chain(TABLES.map(|table| format!("/proc/{table}")))
            .collect();
        let order = json!({"Cmd": command, "AttachStdout": true});
        let Created { id } =
            self.api.post(format!("/containers/{container}/exec")).json(&order).read().await?;
        let output = self.api.post(format!("/exec/{id}/start")).json(&json!({})).bytes().await?;
        Ok(String::from_utf8_lossy(&frames(&output).concat()).into_owned())
    }
}

/// `None` unless the process of that id, as seen from here, is the container's.
async fn read_tables(process: u64, container: &ContainerId) -> Option<String> {
    let container = container.clone();
    let read = move || {
        let file = |name| std::fs::read_to_string(format!("/proc/{process}/{name}")).ok();
        file("mountinfo").filter(|mounts| mounts.contains(&*container))?;
        Some(TABLES.into_iter().filter_map(file).collect())
    };
    tokio::task::spawn_blocking(read).await.ok()?
}

/// `None` for text that is no table.
fn is_listening(tables: &str, port: u16) -> Option<bool> {
    let ending = format!(":{port:04X}");
    let listens = |line: &str| {
        let mut columns = line.split_whitespace();
        columns.nth(1).is_some_and(|local| local.ends_with(&ending))
            && columns.nth(1) == Some(LISTENING)
    };
    tables.contains("local_address").then(|| tables.lines().any(listens))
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
