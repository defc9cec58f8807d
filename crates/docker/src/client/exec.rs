//! The commands that `docker exec` runs in a container.

use serde::Deserialize;

use super::container::Container;
use super::http::Client;
use super::json::or_default;
use super::proc_files;

/// The most commands of one container that are looked at.
const MAX_EXECS: usize = 32;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Exec {
    running: bool,
    process_config: Process,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    entrypoint: String,
    #[serde(deserialize_with = "or_default")]
    arguments: Vec<String>,
}

/// Returns whether someone is running a command in the container. A socket proxy may refuse to
/// say, and then nobody is.
pub(crate) async fn has_session(client: &Client, container: &Container) -> bool {
    for id in container.exec_ids.iter().take(MAX_EXECS) {
        let exec: Exec =
            client.get(format!("/exec/{id}/json")).read_json().await.unwrap_or_default();
        let Process { entrypoint, arguments } = exec.process_config;
        if exec.running && !is_routine(container, &format!("{entrypoint} {}", arguments.join(" ")))
        {
            return true;
        }
    }
    false
}

/// Returns whether a command line is the container's health check, or one of Wakeline's own.
pub(crate) fn is_routine(container: &Container, command: &str) -> bool {
    let command = command.trim_end();
    let is_check = |check: String| command.ends_with(check.trim_end());
    command == proc_files::COMMAND.join(" ")
        || container.config.health_command().is_some_and(is_check)
}
