//! A container, as the daemon describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use wakeline_model::{
    Exit, Ident, InstanceId, Kind, RevisionNumber, TargetRef, Time, WorkloadId, parse_boolean,
};

pub(crate) type ContainerId = Arc<str>;

/// The label that holds a [`Tag`].
pub(crate) const TAG: &str = "io.wakeline.tag";

const DEFAULT_HEALTH_INTERVAL: Duration = Duration::from_secs(30);

/// What a container of Wakeline's own was made for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tag {
    /// Of the data folder, since several Wakelines may share a daemon.
    pub(crate) owner: String,
    pub(crate) workload: WorkloadId,
    pub(crate) kind: Kind,
    /// Of its first run.
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) port: u16,
    /// A digest of all that it was made from.
    #[serde(rename = "recipe")]
    pub(crate) digest: u64,
    /// Which set of volumes it has, for the folders that its image declares.
    #[serde(default)]
    pub(crate) slot: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Container {
    pub(crate) id: ContainerId,
    name: String,
    /// The id of its image.
    pub(crate) image: String,
    #[serde(deserialize_with = "or_default")]
    pub(crate) mounts: Vec<Mount>,
    /// The labels that it has only because its image has them. Whoever built that has no say here.
    #[serde(skip)]
    pub(crate) inherited: BTreeSet<String>,
    #[serde(deserialize_with = "time")]
    pub(crate) created: Option<Time>,
    pub(crate) state: State,
    pub(crate) config: Config,
    host_config: HostConfig,
    network_settings: NetworkSettings,
    #[serde(skip)]
    pub(crate) tag: Option<Tag>,
    /// Its address on a network that this process is on.
    #[serde(skip)]
    pub(crate) near_address: Option<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Mount {
    /// Only a volume has one.
    pub(crate) name: Option<String>,
    pub(crate) destination: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct State {
    pub(crate) status: Status,
    exit_code: i32,
    #[serde(rename = "OOMKilled")]
    oom_killed: bool,
    #[serde(deserialize_with = "time")]
    pub(crate) started_at: Option<Time>,
    #[serde(deserialize_with = "time")]
    pub(crate) finished_at: Option<Time>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) health: Health,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Running,
    Paused,
    /// Podman's.
    Stopping,
    Removing,
    #[default]
    #[serde(other)]
    Down,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Health {
    pub(crate) status: Verdict,
    pub(crate) failing_streak: u32,
    #[serde(deserialize_with = "or_default")]
    log: Vec<Check>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Check {
    #[serde(deserialize_with = "time")]
    end: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Healthcheck {
    #[serde(deserialize_with = "or_default")]
    test: Vec<String>,
    /// In nanoseconds.
    interval: i64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Starting,
    Unhealthy,
    /// Or it has no check.
    #[default]
    #[serde(other)]
    Healthy,
}

/// An image has one too.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Config {
    pub(crate) tty: bool,
    #[serde(deserialize_with = "or_default")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    exposed_ports: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) volumes: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) entrypoint: serde_json::Value,
    pub(crate) stop_timeout: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    healthcheck: Healthcheck,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct HostConfig {
    network_mode: String,
    auto_remove: bool,
    #[serde(deserialize_with = "or_default")]
    port_bindings: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct NetworkSettings {
    #[serde(deserialize_with = "or_default")]
    ports: BTreeMap<String, Option<Vec<Binding>>>,
    #[serde(deserialize_with = "or_default")]
    networks: BTreeMap<String, Attachment>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    #[serde(rename = "IPAddress")]
    address: String,
    #[serde(rename = "IPPrefixLen")]
    prefix: u8,
}

impl Health {
    pub(crate) fn last_end(&self) -> Option<Time> {
        self.log.last()?.end
    }
}

impl Config {
    /// `None` if it has no check.
    pub(crate) fn health_interval(&self) -> Option<Duration> {
        let Healthcheck { test, interval } = &self.healthcheck;
        let given =
            u64::try_from(*interval).ok().filter(|nanos| *nanos > 0).map(Duration::from_nanos);
        test.first()
            .filter(|kind| *kind != "NONE")
            .map(|_| given.unwrap_or(DEFAULT_HEALTH_INTERVAL))
    }

    pub(crate) fn exposed(&self) -> BTreeSet<u16> {
        tcp_ports(&self.exposed_ports)
    }
}

impl Container {
    /// Works out what is not in the daemon's answer.
    pub(crate) fn completed(mut self, owner: &str) -> Self {
        let tag = self.label(TAG).and_then(|json| serde_json::from_str::<Tag>(json).ok());
        self.tag = tag.filter(|tag| tag.owner == owner);
        self.near_address = self.network_settings.networks.values().find_map(Attachment::if_near);
        self
    }

    pub(crate) fn name(&self) -> &str {
        self.name.trim_start_matches('/')
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.config.labels.get(key).map(String::as_str)
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.state.status, Status::Running | Status::Paused | Status::Stopping)
    }

    pub(crate) fn exit(&self) -> Exit {
        match self.state.exit_code {
            0 => Exit::Code(0),
            _ if self.state.oom_killed => Exit::OutOfMemory,
            code => Exit::of_code(code),
        }
    }

    /// Its Compose project and service. What `compose run` made is no part of the service, nor what only
    /// has those labels from an image that Compose built.
    pub(crate) fn service(&self) -> Option<(&str, &str)> {
        self.label("com.docker.compose.project")
            .zip(self.label("com.docker.compose.service"))
            .filter(|_| {
                !self.is_one_off() && self.label("com.docker.compose.config-hash").is_some()
            })
    }

    fn is_one_off(&self) -> bool {
        self.label("com.docker.compose.oneoff").and_then(parse_boolean) == Some(true)
    }

    /// Whether it has a label that opts in, or that tries to and is garbled, which is worth a finding.
    pub(crate) fn is_labelled(&self) -> bool {
        let own = |key| self.label(key).filter(|_| !self.inherited.contains(key));
        let switch = own("wakeline.enable").or(own("sablier.enable"));

        switch.is_some_and(|text| parse_boolean(text.trim()) != Some(false))
            && self.label(TAG).is_none()
            && !self.is_one_off()
    }

    pub(crate) fn is(&self, target_ref: &TargetRef) -> bool {
        match target_ref.as_str().split_once('/') {
            _ if self.label(TAG).is_some() => false,
            Some(("container", name)) => name == self.name(),
            Some(("service", rest)) => {
                self.service().is_some_and(|service| rest.split_once('/') == Some(service))
            }
            _ => false,
        }
    }

    pub(crate) fn published(&self) -> BTreeSet<u16> {
        tcp_ports(&self.host_config.port_bindings)
    }

    /// The ones that might be meant when none is named.
    pub(crate) fn likely_ports(&self) -> BTreeSet<u16> {
        &self.published() | &self.config.exposed()
    }

    /// Where the host has `port`.
    pub(crate) fn forwarder(&self, port: u16) -> Option<SocketAddr> {
        let bindings = self.network_settings.ports.get(&format!("{port}/tcp"))?.iter().flatten();
        let addresses = bindings.filter_map(|Binding { host_ip, host_port }| {
            let ip = host_ip.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified());
            Some(SocketAddr::new(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), host_port.parse().ok()?))
        });
        addresses.min()
    }

    pub(crate) fn networks(&self) -> impl Iterator<Item = &str> {
        self.network_settings
            .networks
            .keys()
            .map(String::as_str)
            .filter(|name| !["none", "host"].contains(name))
    }

    /// Made with `--rm`.
    pub(crate) fn goes_when_stopped(&self) -> bool {
        self.host_config.auto_remove
    }

    pub(crate) fn is_on_host_network(&self) -> bool {
        self.host_config.network_mode == "host"
    }

    /// The id or name of the container whose network it shares.
    pub(crate) fn network_holder(&self) -> Option<&str> {
        self.host_config.network_mode.strip_prefix("container:")
    }
}

impl Attachment {
    /// Connecting a UDP socket sends nothing, and tells which of our addresses the route starts from.
    fn if_near(&self) -> Option<IpAddr> {
        let address = self.address.parse().ok()?;
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect((address, 9)).ok()?;
        IpNet::new(address, self.prefix)
            .ok()?
            .contains(&socket.local_addr().ok()?.ip())
            .then_some(address)
    }
}

/// From the whole of the daemon's description, since a [`Container`] keeps no variables.
pub(crate) fn variable<'d>(described: &'d serde_json::Value, name: &str) -> Option<&'d str> {
    let pairs = described["Config"]["Env"].as_array()?.iter();
    pairs.rev().find_map(|pair| pair.as_str()?.strip_prefix(name)?.strip_prefix('='))
}

fn tcp_ports(ports: &BTreeMap<String, IgnoredAny>) -> BTreeSet<u16> {
    ports.keys().filter_map(|port| port.trim_end_matches("/tcp").parse().ok()).collect()
}

/// Go writes `null` for an empty map.
pub(crate) fn or_default<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// "Never" is the year 1. Podman has other spellings for the times that matter less.
fn time<'d, D: Deserializer<'d>>(from: D) -> Result<Option<Time>, D::Error> {
    let stamp =
        Option::<String>::deserialize(from)?.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    Ok(stamp
        .map(jiff::Timestamp::as_microsecond)
        .filter(|micros| *micros > 0)
        .map(Time::from_micros))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_label_of_a_container_of_the_first_release_is_read() {
        let mut label = serde_json::json!({
            "owner": "0a1b", "workload": {"namespace": "default", "name": "shop"}, "kind": "service",
            "id": 7, "revision": 2, "trigger": null, "port": 8080, "recipe": 99,
        });
        let read: super::Tag = serde_json::from_value(label.clone()).unwrap();
        label["slot"] = 0.into();
        assert_eq!(serde_json::json!(read), label);
    }
}
