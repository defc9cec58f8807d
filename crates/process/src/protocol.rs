//! The messages between the engine and a shim, each one line of JSON.
//!
//! A shim can outlive an upgrade of Wakeline, so later versions must keep reading [`ShimStatus`]
//! and sending every [`ShimCommand`] but the first as they are.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, Lines};
use wakeline_model::{Ident, InstanceId, Phase, RevisionNumber, StopSignal, Time, WorkloadId};

use crate::cgroup::Cgroup;
use crate::tree::ProcessIdentity;
use crate::user::Credentials;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ShimCommand {
    /// This is only ever the first command, from the engine that started the shim.
    Launch(Box<Launch>),
    Freeze,
    Thaw,
    Stop,
}

/// All that a shim needs to run an instance. It holds secrets, so it is never written to a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) tag: InstanceTag,
    pub(crate) argv: Vec<String>,
    pub(crate) dir: PathBuf,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) secrets: Vec<(Ident, Vec<u8>)>,
    #[serde(default)]
    pub(crate) stop_signal: StopSignal,
    /// Whether the first process is a shell that only waits. Such a shell might ignore the stop
    /// signal, so it gets SIGTERM instead, and its children get the signal.
    #[serde(default)]
    pub(crate) is_led_by_idle_shell: bool,
    pub(crate) stop_timeout: Duration,
    /// The soft limit that Wakeline had before it raised its own.
    pub(crate) open_files: Option<u64>,
    #[serde(default)]
    pub(crate) credentials: Option<Credentials>,
    #[serde(default)]
    pub(crate) cgroups: Vec<Cgroup>,
}

/// The identity of the instance that a shim runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InstanceTag {
    pub(crate) workload: WorkloadId,
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) port: u16,
}

/// The state of an instance. A shim sends it to each new connection and at each change, and keeps
/// it in its folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShimStatus {
    pub(crate) tag: InstanceTag,
    pub(crate) launched: Time,
    #[serde(rename = "shim")]
    pub(crate) shim_pid: u32,
    /// The leader of the instance's process group.
    pub(crate) leader: Option<ProcessIdentity>,
    pub(crate) phase: Phase,
    /// Whether other processes were still running when the leader ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_left_processes: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) cgroups: Vec<Cgroup>,
}

impl ShimStatus {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }
}

pub(crate) async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}

/// Returns the next message, or `None` once the other side has gone. It is safe to cancel.
pub(crate) async fn receive<T: DeserializeOwned>(
    lines: &mut Lines<impl AsyncBufRead + Unpin>,
) -> Option<T> {
    serde_json::from_str(&lines.next_line().await.ok()??).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn tag() -> Value {
        let workload = json!({"namespace": "default", "name": "shop"});
        json!({"workload": workload, "id": 7, "revision": 2, "trigger": "orders", "port": 20000})
    }

    /// A shim outlives the Wakeline that started it, so later releases talk to it.
    #[test]
    fn a_shim_of_the_first_release_is_understood_and_understands() {
        let leader = json!({"pid": 11, "birth": "42"});
        let sent =
            json!({"tag": tag(), "launched": 5, "shim": 10, "leader": leader, "phase": "live"});
        let read: ShimStatus = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(json!(read), sent);
        assert_eq!(
            json!([ShimCommand::Freeze, ShimCommand::Thaw, ShimCommand::Stop]),
            json!(["freeze", "thaw", "stop"])
        );
    }

    #[test]
    fn a_launch_by_the_first_release_is_understood() {
        let sent = json!({"launch": {
            "tag": tag(), "argv": ["./shop"], "dir": "/srv", "env": [[{"Unix": [65]}, {"Unix": [66]}]],
            "secrets": [["key", [67]]], "stop_timeout": {"secs": 30, "nanos": 0}, "open_files": 1024,
        }});
        let read = json!(serde_json::from_value::<ShimCommand>(sent.clone()).unwrap());
        for (key, value) in sent["launch"].as_object().unwrap() {
            assert_eq!(read["launch"][key], *value, "{key}");
        }
    }
}
