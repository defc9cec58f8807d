//! The spec of a pod: its containers, with their ports and probes.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;
use wakeline_model::PlatformCheck;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: String,
    pub(crate) containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
    pub(super) readiness_gates: Vec<ReadinessGate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReadinessGate {
    pub(super) condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(super) ports: Vec<Port>,
    pub(super) readiness_probe: Option<Box<Probe>>,
    pub(super) startup_probe: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Probe {
    http_get: Option<ProbeAction>,
    tcp_socket: Option<ProbeAction>,
    success_threshold: u32,
    initial_delay_seconds: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProbeAction {
    host: String,
    /// The port is a number or a name.
    port: Value,
    path: String,
    scheme: String,
    http_headers: Vec<Header>,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

impl Probe {
    /// Returns the probe as a check, unless Wakeline cannot run it as the kubelet would.
    pub(super) fn check(&self, container: &Container, ip: IpAddr) -> Option<PlatformCheck> {
        let action = self.http_get.as_ref().or(self.tcp_socket.as_ref())?;
        // A pod must not have Wakeline call any address but its own.
        if !action.host.is_empty() || action.scheme == "HTTPS" || self.success_threshold > 1 {
            return None;
        }
        // A server may listen before it has loaded, and the delay is then all that says so.
        if self.tcp_socket.is_some() && self.initial_delay_seconds > 0 {
            return None;
        }
        let port = match &action.port {
            Value::String(name) => {
                container.ports.iter().find(|port| port.name == *name)?.container_port
            }
            number => number.as_u64()?.try_into().ok()?,
        };
        let path =
            self.http_get.as_ref().map(|get| format!("/{}", get.path.trim_start_matches('/')));
        let headers =
            action.http_headers.iter().map(|header| (header.name.clone(), header.value.clone()));
        Some(PlatformCheck {
            address: (ip, port).into(),
            path: path.map(Into::into),
            headers: headers.collect(),
        })
    }
}
