//! An allocation, and the runs of its main task.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use wakeline_model::{Exit, InstanceId, RevisionNumber, Termination, Time};
use wakeline_platform::one_line;

use crate::job::{self, Network, Port, StringMap};
use crate::launch::Launch;

/// Events that say why a task was not launched.
const NOT_LAUNCHED: [&str; 5] = [
    "Driver Failure",
    "Setup Failure",
    "Failed Validation",
    "Failed Artifact Download",
    "Task hook failed",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    name: String,
    pub(crate) task_group: String,
    desired_status: String,
    client_status: String,
    pub(crate) desired_transition: Transition,
    deployment_status: DeploymentStatus,
    next_allocation: String,
    task_states: BTreeMap<String, TaskState>,
    pub(crate) create_index: u64,
    pub(crate) modify_index: u64,
    create_time: i64,
    modify_time: i64,
    #[serde(skip)]
    pub(crate) placement: Arc<Placement>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Transition {
    pub(crate) no_shutdown_delay: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeploymentStatus {
    canary: bool,
    healthy: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskState {
    state: String,
    restarts: u32,
    last_restart: Option<Timestamp>,
    started_at: Option<Timestamp>,
    /// The last ten, oldest first.
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    r#type: String,
    time: i64,
    display_message: String,
    exit_code: i32,
    signal: i32,
    details: StringMap,
}

/// What never changes, and what a list of allocations leaves out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Placement {
    allocated_resources: Allocated,
    job: Tagged,
    #[serde(skip)]
    pub(crate) launch: Launch,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tagged {
    meta: StringMap,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Allocated {
    shared: Shared,
    tasks: BTreeMap<String, Reserved>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Shared {
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reserved {
    networks: Vec<Network>,
    cpu: Amounts,
    memory: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Amounts {
    cpu_shares: f64,
    #[serde(rename = "MemoryMB")]
    memory_mb: f64,
}

/// One run of a task, from its placement or a restart.
pub(crate) struct InstanceRecord {
    pub(crate) id: InstanceId,
    pub(crate) began: Time,
    /// `None` until the task runs.
    pub(crate) started: Option<Time>,
    pub(crate) ending: Option<Termination>,
}

impl Placement {
    pub(crate) fn revision(&self) -> Option<RevisionNumber> {
        job::revision(&self.job.meta)
    }

    pub(crate) fn address(&self, label: &str) -> Option<SocketAddr> {
        let Allocated { shared, tasks } = &self.allocated_resources;
        let of_tasks = tasks
            .values()
            .flat_map(|task| &task.networks)
            .flat_map(|network| network.ports().map(|port| (&network.ip, port)));
        let mut all = shared.ports.iter().map(|port| (&port.host_ip, port)).chain(of_tasks);
        let (ip, port) = all.find(|(_, port)| port.label == label)?;
        Some(SocketAddr::new(ip.parse().ok()?, port.value))
    }

    /// Megahertz and bytes.
    pub(crate) fn reserved(&self) -> (f64, f64) {
        let tasks = || self.allocated_resources.tasks.values();
        let bytes = tasks().map(|task| task.memory.memory_mb).sum::<f64>() * f64::from(1 << 20);
        (tasks().map(|task| task.cpu.cpu_shares).sum(), bytes)
    }
}

impl Allocation {
    pub(crate) fn has_ended(&self) -> bool {
        ["complete", "failed", "lost"].contains(&&*self.client_status)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.client_status == "running"
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.desired_status == "run"
    }

    pub(crate) fn is_canary(&self) -> bool {
        self.deployment_status.canary
    }

    /// By its deployment, once and for all.
    pub(crate) fn is_condemned(&self) -> bool {
        self.deployment_status.healthy == Some(false)
    }

    /// Its node has stopped reporting.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.client_status == "unknown"
    }

    /// Whether the scheduler counts it. One that has failed keeps its place until it is replaced.
    pub(crate) fn has_place(&self) -> bool {
        let awaits_successor = self.client_status == "failed" && self.next_allocation.is_empty();
        self.is_wanted()
            && !self.is_canary()
            && !self.is_cut_off()
            && (!self.has_ended() || awaits_successor)
    }

    /// The number in `job.group[3]`. The highest is the first to be stopped.
    pub(crate) fn index(&self) -> Option<u32> {
        self.name.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()
    }

    pub(crate) fn created(&self) -> Time {
        from_nanos(self.create_time)
    }

    pub(crate) fn modified(&self) -> Time {
        from_nanos(self.modify_time)
    }

    pub(crate) fn life(&self, task: &str) -> InstanceRecord {
        let state = self.task_states.get(task);
        let restarts = state.map_or(0, |state| state.restarts);
        let restarted =
            state.and_then(|state| state.last_restart).filter(|_| restarts > 0).map(Time::from);
        let began = restarted.unwrap_or(self.created());
        // Two runs may begin within one second, and must differ all the same.
        let born = began + std::time::Duration::from_secs(restarts.into());
        let started = state
            .filter(|state| state.state != "pending")
            .and_then(|state| state.started_at)
            .map(Time::from);
        InstanceRecord {
            id: InstanceId::born(
                born,
                self.id
                    .get(..8)
                    .and_then(|prefix| u32::from_str_radix(prefix, 16).ok())
                    .unwrap_or(0),
            ),
            began,
            started: started.filter(|at| at.as_micros() > 0),
            ending: self
                .has_ended()
                .then(|| self.last_ending(task, !self.is_wanted() && self.client_status != "lost")),
        }
    }

    /// Whether the task can have written anything.
    pub(crate) fn has_started(&self, task: &str) -> bool {
        self.task_states
            .get(task)
            .and_then(|state| state.started_at)
            .is_some_and(|at| at.as_second() > 0)
    }

    /// How the run before the present one ended.
    pub(crate) fn restart(&self, task: &str) -> Termination {
        let mut events = self.events(task).rev().skip_while(|event| event.r#type != "Restarting");
        let cause = events.find(|event| ["Restart Signaled", "Started"].contains(&&*event.r#type));
        self.last_ending(task, cause.is_some_and(|event| event.r#type == "Restart Signaled"))
    }

    fn last_ending(&self, task: &str, stopped: bool) -> Termination {
        let exit = |event: &Event| match (&*event.r#type, event.exit_code, event.signal) {
            _ if event.details.get("oom_killed").is_some_and(|flag| flag == "true") => {
                Some(Exit::OutOfMemory)
            }
            ("Terminated", code, 0) => Some(Exit::of_code(code)),
            ("Terminated", _, signal) => Some(Exit::Signal(signal)),
            (kind, ..)
                if NOT_LAUNCHED.contains(&kind)
                    || event.details.contains_key("fails_task") && kind == "Killing" =>
            {
                Some(Exit::NotLaunched(one_line(&event.display_message).into()))
            }
            _ => None,
        };
        let last = |task: &str| {
            self.events(task).rev().find_map(|event| Some((from_nanos(event.time), exit(event)?)))
        };
        // Another task may have failed before the main one could start.
        let found = last(task).or_else(|| {
            self.task_states
                .keys()
                .filter_map(|task| last(task))
                .find(|(_, exit)| *exit != Exit::Code(0))
        });
        let unknown =
            if stopped { Exit::NotLaunched("it was no longer wanted".into()) } else { Exit::Lost };
        let (at, exit) =
            found.filter(|_| self.client_status != "lost").unwrap_or((self.modified(), unknown));
        Termination { at, exit, stopped }
    }

    /// What a task that is still to start is waiting for, such as its image.
    pub(crate) fn pending_reason(&self, task: &str) -> Option<String> {
        let last = self.events(task).next_back().filter(|event| {
            ["Driver", "Template", "Downloading Artifacts"].contains(&&*event.r#type)
        })?;
        (self.client_status == "pending" && self.is_wanted())
            .then(|| one_line(&last.display_message))
    }

    fn events(&self, task: &str) -> std::slice::Iter<'_, Event> {
        self.task_states.get(task).map_or(&[][..], |state| &state.events).iter()
    }
}

pub(crate) fn from_nanos(nanos: i64) -> Time {
    Time::from_micros(nanos / 1000)
}
