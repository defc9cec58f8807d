//! An event, as Docker and Podman report it.

use serde::Deserialize;
use wakeline_model::Time;

use super::container::ContainerId;
use super::json::or_default;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Event {
    r#type: String,
    action: String,
    actor: Actor,
    #[serde(rename = "timeNano")]
    nanos: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Actor {
    #[serde(rename = "Id", alias = "ID")]
    id: ContainerId,
    #[serde(rename = "Attributes", deserialize_with = "or_default")]
    attributes: Attributes,
}

/// A container's labels are among its attributes, so any of these may be a label's value.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Attributes {
    container: Option<ContainerId>,
    name: String,
    /// Podman names a network here.
    network: Option<String>,
    signal: String,
    #[serde(rename = "execID")]
    exec_id: String,
}

/// What an event says, as far as Wakeline needs it.
pub(crate) enum EventKind<'e> {
    /// The container has to be inspected again.
    Changed(&'e ContainerId),
    Signalled {
        container: &'e ContainerId,
        signal: u8,
    },
    Removed(&'e ContainerId),
    /// `command` may hold a password, and so is never logged.
    ExecStarted {
        container: &'e ContainerId,
        exec: &'e str,
        command: &'e str,
    },
    ExecEnded {
        container: &'e ContainerId,
        exec: &'e str,
    },
    /// A prune of containers or networks is over. Podman does not report this.
    Pruned,
    NetworkRemoved(&'e str),
}

impl Event {
    /// Returns the time by the daemon's clock.
    pub(crate) fn time(&self) -> Time {
        Time::from_micros(self.nanos / 1000)
    }

    /// Returns `None` for an event that changes nothing that Wakeline knows.
    pub(crate) fn kind(&self) -> Option<EventKind<'_>> {
        let Actor { id: container, attributes } = &self.actor;
        let exec = &*attributes.exec_id;
        let (action, command) = self.action.split_once(": ").unwrap_or((&self.action, ""));
        Some(match (&*self.r#type, action) {
            ("network", "connect" | "disconnect") => {
                EventKind::Changed(attributes.container.as_ref().unwrap_or(container))
            }
            ("network", "destroy" | "remove") => {
                EventKind::NetworkRemoved(attributes.network.as_ref().unwrap_or(&attributes.name))
            }
            (_, "prune") => EventKind::Pruned,
            ("network", _) => return None,
            (_, "kill") if let Ok(signal) = attributes.signal.parse() => {
                EventKind::Signalled { container, signal }
            }
            (_, "destroy" | "remove") => EventKind::Removed(container),
            (_, "exec_start") => EventKind::ExecStarted { container, exec, command },
            (_, "exec_die") => EventKind::ExecEnded { container, exec },
            (
                _,
                "create" | "start" | "restart" | "kill" | "oom" | "die" | "died" | "stop" | "pause"
                | "unpause" | "rename" | "health_status" | "exec" | "exec_died",
            ) => EventKind::Changed(container),
            _ => return None,
        })
    }
}
