//! A container, as the daemon describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use ipnet::IpNet;
use serde::Deserialize;
use wakeline_model::{DocumentId, Exit, TargetRef, Time, parse_boolean};

use super::config::{Config, tcp_ports};
use super::json::{or_default, time};
use super::labels::{TAG_LABEL, Tag};

pub(crate) type ContainerId = Arc<str>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Container {
    pub(crate) id: ContainerId,
    name: String,
    /// The id of its image.
    pub(crate) image: String,
    #[serde(deserialize_with = "or_default")]
    pub(crate) mounts: Vec<Mount>,
    #[serde(deserialize_with = "time")]
    pub(crate) created: Option<Time>,
    pub(crate) state: State,
    pub(crate) config: Config,
    host_config: HostConfig,
    network_settings: NetworkSettings,
    #[serde(rename = "ExecIDs", deserialize_with = "or_default")]
    pub(super) exec_ids: Vec<String>,
    /// Whether someone is running a command in it with `docker exec`.
    #[serde(skip)]
    pub(crate) has_session: bool,
    /// Whether Podman says that its last run was stopped by a command. Docker tells that by events.
    #[serde(skip)]
    pub(crate) was_told_to_stop: bool,
    /// The labels that it has only because its image has them. An image's author may not opt it in.
    #[serde(skip)]
    pub(crate) inherited_labels: BTreeSet<String>,
    /// Only a container that this Wakeline created has a tag.
    #[serde(skip)]
    pub(crate) tag: Option<Tag>,
    /// Its address on a network that this process is on.
    #[serde(skip)]
    pub(crate) direct_ip: Option<IpAddr>,
}

/// One entry of a service's `depends_on`.
pub(crate) struct Dependency<'c> {
    pub(crate) service: &'c str,
    /// Whether the service has to exit with 0 first, as a migration does.
    pub(crate) must_complete: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Mount {
    /// Only a volume has a name.
    pub(crate) name: Option<String>,
    pub(crate) destination: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct State {
    pub(crate) status: Status,
    /// The id of its first process, on the daemon's machine.
    pub(crate) pid: u32,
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
    /// Only Podman reports this.
    Stopping,
    Removing,
    /// This stands for every other status, such as `created` and `exited`.
    #[default]
    #[serde(other)]
    Down,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Health {
    pub(crate) status: HealthStatus,
    pub(crate) failing_streak: u32,
    #[serde(deserialize_with = "or_default")]
    log: Vec<HealthCheckResult>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HealthStatus {
    Starting,
    Unhealthy,
    /// A container that has no check counts as healthy.
    #[default]
    #[serde(other)]
    Healthy,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct HealthCheckResult {
    #[serde(deserialize_with = "time")]
    end: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct HostConfig {
    network_mode: String,
    auto_remove: bool,
    #[serde(deserialize_with = "or_default")]
    port_bindings: BTreeMap<String, Option<Vec<PortBinding>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct NetworkSettings {
    #[serde(deserialize_with = "or_default")]
    ports: BTreeMap<String, Option<Vec<PortBinding>>>,
    #[serde(deserialize_with = "or_default")]
    networks: BTreeMap<String, Attachment>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct PortBinding {
    host_ip: String,
    host_port: String,
}

/// A container's address on one network.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    #[serde(rename = "IPAddress")]
    address: String,
    #[serde(rename = "IPPrefixLen")]
    prefix_len: u8,
    #[serde(rename = "GlobalIPv6Address")]
    address_v6: String,
    #[serde(rename = "GlobalIPv6PrefixLen")]
    prefix_len_v6: u8,
}

impl Container {
    /// Fills in `tag` and `direct_ip`, which are not in the daemon's response.
    pub(crate) fn derive_fields(&mut self, owner: &str) {
        let tag = self.label(TAG_LABEL).and_then(|json| serde_json::from_str::<Tag>(json).ok());
        self.tag = tag.filter(|tag| tag.owner == owner);
        let direct = self.addresses().filter(is_on_link).map(|network| network.addr()).min();
        self.direct_ip = direct;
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
        let State { exit_code, oom_killed, .. } = self.state;
        if oom_killed && exit_code != 0 { Exit::OutOfMemory } else { Exit::of_code(exit_code) }
    }

    /// Returns the Compose project and service that it was made from, also by `compose run`. One
    /// that only inherits those labels, from an image that was built or committed, has none.
    pub(crate) fn compose_origin(&self) -> Option<(&str, &str)> {
        // Compose writes the second label for the very image that it runs, so no image has the same.
        let is_own =
            |key: &&str| self.label(key).is_some() && !self.inherited_labels.contains(*key);
        ["com.docker.compose.config-hash", "com.docker.compose.image"].into_iter().find(is_own)?;
        self.label("com.docker.compose.project").zip(self.label("com.docker.compose.service"))
    }

    /// Returns its Compose project and service. A container from `compose run` is no part of that.
    pub(crate) fn compose_service(&self) -> Option<(&str, &str)> {
        self.compose_origin().filter(|_| !self.is_one_off())
    }

    /// Returns the project and the service that it is part of. Outside Compose, it is both itself.
    pub(crate) fn service(&self) -> Option<(DocumentId, &str)> {
        if self.is_one_off() || self.label(TAG_LABEL).is_some() {
            return None;
        }
        Some(match self.compose_service() {
            Some((project, service)) => (DocumentId::ComposeProject(project.into()), service),
            None => (DocumentId::Container(self.name().into()), self.name()),
        })
    }

    /// Returns what tells it from the service's other containers. While Compose recreates one,
    /// there are two with the same.
    pub(crate) fn replica(&self) -> &str {
        self.label("com.docker.compose.container-number").unwrap_or(&self.id)
    }

    /// Reads the label in which Compose lists `SERVICE:CONDITION:RESTART`, with commas between.
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        let label = self.label("com.docker.compose.depends_on").unwrap_or_default();
        label.split_terminator(',').map(|entry| {
            let mut parts = entry.split(':');
            let service = parts.next().unwrap_or_default();
            Dependency {
                service,
                must_complete: parts.next() == Some("service_completed_successfully"),
            }
        })
    }

    pub(crate) fn is_one_off(&self) -> bool {
        self.label("com.docker.compose.oneoff").and_then(parse_boolean) == Some(true)
    }

    /// Returns whether it has a label that opts in. One with an invalid value counts too, so that
    /// it gets a finding.
    pub(crate) fn has_opted_in(&self) -> bool {
        let own_label = |key| {
            if self.inherited_labels.contains(key) { None } else { self.label(key) }
        };
        let enable = own_label("wakeline.enable").or(own_label("sablier.enable"));
        enable.is_some_and(|text| parse_boolean(text.trim()) != Some(false))
            && self.label(TAG_LABEL).is_none()
            && !self.is_one_off()
    }

    /// Returns whether `target` names it. A container that any Wakeline created is never adopted.
    pub(crate) fn matches(&self, target: &TargetRef) -> bool {
        if self.label(TAG_LABEL).is_some() {
            return false;
        }
        match target.as_str().split_once('/') {
            Some(("container", name)) => name == self.name(),
            Some(("service", path)) => {
                self.compose_service().is_some_and(|service| path.split_once('/') == Some(service))
            }
            _ => false,
        }
    }

    pub(crate) fn published_ports(&self) -> BTreeSet<u16> {
        tcp_ports(&self.host_config.port_bindings)
    }

    /// Returns each port of the host that it asks for by number, with its own port behind that.
    pub(crate) fn fixed_ports(&self) -> BTreeMap<u16, u16> {
        let mut fixed = BTreeMap::new();
        for (port, bindings) in &self.host_config.port_bindings {
            let Ok(port) = port.trim_end_matches("/tcp").parse::<u16>() else { continue };
            let on_host = bindings.iter().flatten().filter_map(PortBinding::address);
            fixed.extend(on_host.filter(|host| host.port() != 0).map(|host| (host.port(), port)));
        }
        fixed
    }

    /// Returns its addresses, each with the length of its network's prefix.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.network_settings.networks.values().flat_map(Attachment::addresses)
    }

    /// Returns the ports that might be meant when a workload names none.
    pub(crate) fn candidate_ports(&self) -> BTreeSet<u16> {
        &self.published_ports() | &self.config.exposed_ports()
    }

    /// Returns the address on the host at which `port` is published.
    pub(crate) fn published_address(&self, port: u16) -> Option<SocketAddr> {
        let bindings = self.network_settings.ports.get(&format!("{port}/tcp"))?;
        bindings.iter().flatten().filter_map(PortBinding::address).min()
    }

    pub(crate) fn networks(&self) -> impl Iterator<Item = &str> {
        let names = self.network_settings.networks.keys().map(String::as_str);
        names.filter(|name| !["none", "host"].contains(name))
    }

    /// Returns whether it was created with `--rm`.
    pub(crate) fn is_auto_removed(&self) -> bool {
        self.host_config.auto_remove
    }

    pub(crate) fn is_on_host_network(&self) -> bool {
        self.host_config.network_mode == "host"
    }

    pub(crate) fn shares_network_of(&self, other: &Self) -> bool {
        self.network_owner().is_some_and(|owner| owner == &*other.id || owner == other.name())
    }

    /// Returns the id or name of the container whose network it shares.
    pub(crate) fn network_owner(&self) -> Option<&str> {
        self.host_config.network_mode.strip_prefix("container:")
    }
}

impl Health {
    pub(crate) fn last_check_end(&self) -> Option<Time> {
        self.log.last()?.end
    }
}

impl PortBinding {
    fn address(&self) -> Option<SocketAddr> {
        let ip = match self.host_ip.parse() {
            Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
            Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) | Err(_) => Ipv4Addr::LOCALHOST.into(),
            Ok(ip) => ip,
        };
        Some(SocketAddr::new(ip, self.host_port.parse().ok()?))
    }
}

impl Attachment {
    fn addresses(&self) -> impl Iterator<Item = IpNet> {
        let both = [(&self.address, self.prefix_len), (&self.address_v6, self.prefix_len_v6)];
        both.into_iter().filter_map(|(ip, length)| IpNet::new(ip.parse().ok()?, length).ok())
    }
}

/// Returns whether this process has an address on the same network.
fn is_on_link(network: &IpNet) -> bool {
    let any: IpAddr = match network {
        IpNet::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpNet::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    // Connecting a UDP socket sends nothing, and shows which local address the route starts from.
    let source = UdpSocket::bind((any, 0)).and_then(|socket| {
        socket.connect((network.addr(), 9))?;
        socket.local_addr()
    });
    source.is_ok_and(|source| network.contains(&source.ip()))
}

/// Returns a variable from the daemon's whole description, since a [`Container`] keeps none.
pub(crate) fn env_variable<'d>(description: &'d serde_json::Value, name: &str) -> Option<&'d str> {
    let pairs = description["Config"]["Env"].as_array()?.iter();
    pairs.rev().find_map(|pair| pair.as_str()?.strip_prefix(name)?.strip_prefix('='))
}
