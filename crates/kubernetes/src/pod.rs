//! A pod, and whether it is of any use.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use wakeline_model::{Exit, InstanceId, PlatformCheck, RevisionNumber, Termination, Time};

use crate::key::{Key, Kind};
use crate::names;
use crate::object::{self, Condition, Object, StringMap, explain};

pub(crate) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// The least that there is, so that it ranks below any cost of the owner's.
pub(crate) const DRAINED: &str = "-2147483647";
/// The readiness gate of Wakeline's own pods.
pub(crate) const GATE: &str = "wakeline/may-replace";
const FAILED_WHILE_PENDING: [&str; 3] = ["ProviderFailed", "Evicted", "NodeLost"];
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];
const STUCK: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError"];
/// By then the kubelet has tried a pull three times.
pub(crate) const STUCK_FOR: Duration = Duration::from_secs(40);

pub(crate) struct Pod {
    pub(crate) key: Key,
    pub(crate) family: Option<Key>,
    /// The name of its ReplicaSet, StatefulSet or Job.
    pub(crate) owner: String,
    pub(crate) labels: StringMap,
    pub(crate) created: Time,
    pub(crate) is_deleted: bool,
    pub(crate) is_marked: bool,
    tag: u32,
    pub(crate) spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: String,
    pub(crate) containers: Vec<Container>,
    init_containers: Vec<Container>,
    readiness_gates: Vec<Gate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: String,
    ports: Vec<Port>,
    readiness_probe: Option<Box<Probe>>,
    startup_probe: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    http_get: Option<Endpoint>,
    tcp_socket: Option<Endpoint>,
    success_threshold: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    host: String,
    /// A number or a name.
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: Phase,
    reason: String,
    message: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<IpAddr>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    started: Option<bool>,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Box<Detail>>,
    running: Option<Box<Detail>>,
    terminated: Option<Box<Detail>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

/// One run of a container.
pub(crate) struct InstanceRecord {
    pub(crate) id: InstanceId,
    pub(crate) launched: Option<Time>,
    pub(crate) ending: Option<Termination>,
}

/// An error of the image or the configuration.
pub(crate) struct Stuck {
    pub(crate) why: String,
    pub(crate) cannot_recover: bool,
}

impl From<Object<Spec, Status>> for Pod {
    fn from(Object { metadata: meta, spec, status }: Object<Spec, Status>) -> Self {
        let key = meta.key(Kind::Pod);
        let of_deployment = || {
            let name = meta.owner("ReplicaSet")?.strip_suffix(meta.label("pod-template-hash")?)?;
            Some(key.beside(Kind::Deployment, name.strip_suffix('-')?))
        };
        let of_set = || Some(key.beside(Kind::StatefulSet, meta.owner("StatefulSet")?));
        Self {
            family: of_deployment().or_else(of_set).or_else(|| names::job_family(&meta)),
            owner: meta
                .owner_references
                .first()
                .map(|owner| owner.name.clone())
                .unwrap_or_default(),
            created: meta.created(),
            is_deleted: meta.deletion_timestamp.is_some(),
            is_marked: meta.annotation(DELETION_COST) == Some(DRAINED),
            tag: wakeline_platform::digest(&meta.uid) as u32 >> 10,
            labels: meta.labels,
            key,
            spec,
            status,
        }
    }
}

impl Pod {
    pub(crate) fn revision(&self) -> Option<RevisionNumber> {
        self.labels.get(names::REVISION)?.parse().ok().map(RevisionNumber)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.has("Ready")
    }

    pub(crate) fn has(&self, condition: &str) -> bool {
        object::find(&self.status.conditions, condition, "True").is_some()
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether its controller counts it.
    pub(crate) fn is_active(&self) -> bool {
        !self.is_deleted && !self.has_ended()
    }

    /// A ReplicaSet deletes the lowest first, and only among equals asks for the cost.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let phase =
            [Phase::Unknown, Phase::Running].iter().position(|phase| *phase == self.status.phase);
        (!self.spec.node_name.is_empty(), phase, self.is_ready())
    }

    pub(crate) fn ordinal(&self) -> Option<usize> {
        self.key.name.rsplit('-').next()?.parse().ok()
    }

    /// The container that has `port`, or else the first.
    pub(crate) fn main(&self, port: Option<u16>) -> Option<&Container> {
        let has_port = |container: &&Container| {
            container.ports.iter().any(|declared| Some(declared.container_port) == port)
        };
        self.spec.containers.iter().find(has_port).or(self.spec.containers.first())
    }

    /// Of all its containers, sidecars included.
    fn ports(&self) -> impl Iterator<Item = &Port> {
        let containers = self.spec.containers.iter().chain(&self.spec.init_containers);
        containers.flat_map(|container| &container.ports)
    }

    pub(crate) fn first_port(&self) -> Option<u16> {
        Some(self.ports().next()?.container_port)
    }

    pub(crate) fn only_port(&self) -> Option<u16> {
        self.first_port().filter(|_| self.ports().count() == 1)
    }

    pub(crate) fn port_named(&self, name: &str) -> Option<u16> {
        Some(self.ports().find(|port| port.name == name)?.container_port)
    }

    pub(crate) fn address(&self, port: u16) -> Option<SocketAddr> {
        Some((self.status.pod_ip?, port).into())
    }

    fn status_of(&self, container: &Container) -> Option<&ContainerStatus> {
        self.statuses().find(|status| status.name == container.name)
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    /// The latest run of `container`, and the one before it if that is still known.
    pub(crate) fn lives(
        &self,
        container: &Container,
        now: Time,
    ) -> (InstanceRecord, Option<InstanceRecord>) {
        let unreported = ContainerStatus::default();
        let ContainerStatus { restart_count, state, last_state, .. } =
            self.status_of(container).unwrap_or(&unreported);
        let life = |restarts: u32, detail: Option<&Detail>, has_ended: bool, stopped: bool| {
            InstanceRecord {
                id: InstanceId::born(self.created, restarts << 22 | self.tag),
                launched: detail.and_then(|detail| detail.started_at).map(Time::from),
                ending: detail.filter(|_| has_ended).map(|detail| Termination {
                    at: detail.finished_at.map_or(now, Time::from),
                    exit: detail.exit(),
                    stopped,
                }),
            }
        };
        let last = last_state.terminated.as_deref();
        // While it waits to be restarted, its latest run is the last state.
        let (mut latest, before) = match (state.running.as_deref(), state.terminated.as_deref()) {
            (None, None) => (life(*restart_count, last, true, self.is_deleted), None),
            (running, ended) => {
                (life(*restart_count, running.or(ended), running.is_none(), self.is_deleted), last)
            }
        };
        if let Some(exit) = self.given_up(latest.launched.is_some()) {
            latest.ending = Some(Termination { at: now, exit, stopped: self.is_deleted });
        }
        let before = before.zip(restart_count.checked_sub(1));
        (latest, before.map(|(detail, restarts)| life(restarts, Some(detail), true, false)))
    }

    /// What the platform, and not the program, has done to it.
    fn given_up(&self, has_run: bool) -> Option<Exit> {
        let Status { phase, reason, message, .. } = &self.status;
        let why = match phase {
            _ if FAILED_WHILE_PENDING.contains(&&**reason) => explain(reason, message),
            Phase::Failed if !reason.is_empty() => explain(reason, message),
            Phase::Unknown => explain("its state is unknown", message),
            Phase::Failed if !has_run => explain("its pod has failed", message),
            _ => return None,
        };
        Some(if has_run { Exit::Evicted(why.into()) } else { Exit::NotLaunched(why.into()) })
    }

    /// Of the whole pod: when its first container started.
    pub(crate) fn launched(&self) -> Option<Time> {
        let states = self
            .status
            .container_statuses
            .iter()
            .flat_map(|status| [&status.state, &status.last_state]);
        let details = states.flat_map(|state| [&state.running, &state.terminated]).flatten();
        details.filter_map(|detail| detail.started_at).min().map(Time::from)
    }

    /// Whether any of its containers has run. An init container may already have taken a message.
    pub(crate) fn has_started(&self) -> bool {
        let states = self.statuses().flat_map(|status| [&status.state, &status.last_state]);
        let mut runs = states.flat_map(|state| [&state.running, &state.terminated]).flatten();
        runs.any(|run| run.started_at.is_some())
    }

    /// Why it will do no more work, unless it has succeeded.
    pub(crate) fn failure(&self) -> Option<Exit> {
        let exits =
            self.statuses().filter_map(|status| Some(status.state.terminated.as_ref()?.exit()));
        let own = exits
            .filter(|_| self.status.phase == Phase::Failed)
            .find(|exit| *exit != Exit::Code(0));
        let given_up = self.given_up(self.launched().is_some() || own.is_some());
        given_up.or(own).or((self.status.phase == Phase::Failed).then_some(Exit::Lost))
    }

    pub(crate) fn stuck(&self) -> Option<Stuck> {
        self.statuses().filter_map(|status| status.state.waiting.as_deref()).find_map(|waiting| {
            let cannot_recover = HOPELESS.contains(&&*waiting.reason);
            (cannot_recover || STUCK.contains(&&*waiting.reason))
                .then(|| Stuck { why: explain(&waiting.reason, &waiting.message), cannot_recover })
        })
    }

    pub(crate) fn placed(&self) -> Option<Time> {
        let since = object::find(&self.status.conditions, "PodScheduled", "True")
            .and_then(|condition| condition.since);
        (!self.spec.node_name.is_empty()).then(|| since.map_or(self.created, Time::from))
    }

    /// Why it is stuck, once that is no longer likely to pass.
    pub(crate) fn fatal_reason(&self, now: Time) -> Option<String> {
        let has_waited = self.placed().is_some_and(|placed| now.since(placed) >= STUCK_FOR);
        self.stuck().filter(|stuck| stuck.cannot_recover || has_waited).map(|stuck| stuck.why)
    }

    /// Why it has not started, where that is more than time.
    pub(crate) fn pending_reason(&self) -> Option<String> {
        let unplaced = object::find(&self.status.conditions, "PodScheduled", "False");
        let why = self
            .stuck()
            .map(|stuck| stuck.why)
            .or(unplaced.map(|condition| explain(&condition.reason, &condition.message)));
        Some(format!("a pod has not started: {}", why?))
    }

    /// Whether all that stands between it and Ready is a probe of `main` that Wakeline can run.
    /// Inside is that probe, if there is one.
    pub(crate) fn eager_check(&self, main: &Container) -> Option<Option<PlatformCheck>> {
        let others = self.spec.containers.iter().chain(&self.spec.init_containers);
        let mut others = others.filter(|other| other.name != main.name);
        let has_started = self.status_of(main).is_some_and(|status| status.started == Some(true));
        let is_only_that = others
            .all(|container| self.status_of(container).is_some_and(|status| status.ready))
            && self.spec.readiness_gates.iter().all(|gate| self.has(&gate.condition_type))
            && (main.startup_probe.is_none() || has_started);
        match main.readiness_probe.as_deref() {
            _ if !is_only_that => None,
            None => Some(None),
            Some(probe) => probe.check(main, self.status.pod_ip?).map(Some),
        }
    }
}

impl Probe {
    fn check(&self, container: &Container, ip: IpAddr) -> Option<PlatformCheck> {
        let endpoint = self.http_get.as_ref().or(self.tcp_socket.as_ref())?;
        // A pod must not have Wakeline call any address but its own.
        if !endpoint.host.is_empty() || endpoint.scheme == "HTTPS" || self.success_threshold > 1 {
            return None;
        }
        let port = match &endpoint.port {
            Value::String(name) => {
                container.ports.iter().find(|port| port.name == *name)?.container_port
            }
            number => number.as_u64()?.try_into().ok()?,
        };
        let path =
            self.http_get.as_ref().map(|get| format!("/{}", get.path.trim_start_matches('/')));
        let headers =
            endpoint.http_headers.iter().map(|header| (header.name.clone(), header.value.clone()));
        Some(PlatformCheck {
            address: (ip, port).into(),
            path: path.map(Into::into),
            headers: headers.collect(),
        })
    }
}

impl Detail {
    fn exit(&self) -> Exit {
        match (&*self.reason, self.exit_code) {
            ("OOMKilled", _) => Exit::OutOfMemory,
            ("StartError" | "ContainerCannotRun", _) => {
                Exit::NotLaunched(explain("", &self.message).into())
            }
            ("ContainerStatusUnknown", _) => Exit::Lost,
            (_, code) => Exit::of_code(code),
        }
    }
}
