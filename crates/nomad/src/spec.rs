//! The job that a workload of Wakeline's own becomes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use wakeline_model::{
    Constraint, Ident, Kind, Program, RevisionNumber, Run, StopSignal, Workload, WorkloadId,
};
use wakeline_platform::environment::{self, DEFAULT_PORT, SECRETS_DIR, with_port};
use wakeline_platform::{EngineError, LaunchEnv, shell, watchdog};

use crate::job::{self, Group, Update};
use crate::names::JobKey;
use crate::observe::listens;
use crate::volumes::ACCESS_MODE;

pub(crate) const TRIGGER: &str = "wakeline_trigger";
const PORT: &str = "http";
/// Below the task's folder, so in memory.
const SECRETS: &str = "secrets/wakeline";
/// Nomad has no delay without an end.
const NO_LIMIT: Duration = Duration::from_hours(365 * 24);
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// Nomad has no way to escape `${` in a variable, but fills in only once.
const DOLLAR: &str = "wakeline_dollar";

pub(crate) struct SpecBuilder<'a> {
    pub(crate) key: &'a JobKey,
    pub(crate) home: &'a str,
    pub(crate) workload: &'a Workload,
    pub(crate) revision: RevisionNumber,
    pub(crate) run: &'a Run,
    pub(crate) launch_env: &'a LaunchEnv,
}

/// Where a job's tasks may read variables with no policy.
pub(crate) fn secrets_path(key: &JobKey) -> String {
    format!("nomad/jobs/{}", key.id)
}

/// Whether `group` has those of the workload's settings that make no revision.
pub(crate) fn is_current(workload: &Workload, group: &Group) -> bool {
    group.update == update(workload)
        && group.tasks.iter().all(|task| task.shutdown_delay == nanos(drain(workload)))
}

fn update(Workload { rollout, .. }: &Workload) -> Update {
    Update { canary: rollout.surge, min_healthy_time: nanos(rollout.settle) }
}

/// Nomad waits this long before it stops a task, unless it is told that the drain is over.
fn drain(workload: &Workload) -> Duration {
    let can_be_busy = workload.route.is_some() || workload.run.busy.is_some();
    match (workload.kind == Kind::Service && can_be_busy, &workload.run.busy) {
        (false, _) => Duration::ZERO,
        (true, None) => workload.drain_timeout(),
        (true, Some(_)) => {
            workload.busy_timeout().unwrap_or(NO_LIMIT).max(workload.drain_timeout())
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// For a driver's settings, which Nomad reads as templates.
fn literal(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}

pub(crate) fn constraint(Constraint { attribute, operator, value }: &Constraint) -> Value {
    let target =
        if attribute.starts_with("${") { attribute.clone() } else { format!("${{{attribute}}}") };
    json!({"LTarget": target, "Operand": operator, "RTarget": value})
}

pub(crate) fn is_datacenter(constraint: &&Constraint) -> bool {
    constraint.attribute.contains("datacenter") && constraint.operator == "="
}

impl SpecBuilder<'_> {
    pub(crate) fn job(&self, count: u32) -> Result<Value, EngineError> {
        let Self { key, workload, run, .. } = *self;
        let (datacenters, others): (Vec<_>, Vec<_>) =
            run.constraints.iter().partition(is_datacenter);
        let datacenters = datacenters
            .iter()
            .map(|constraint| &*constraint.value)
            .chain(datacenters.is_empty().then_some("*"));
        let port = match (self.inner_port(), run.port) {
            (Some(inner), _) => json!({"DynamicPorts": [{"Label": PORT, "To": inner}]}),
            (None, Some(fixed)) => json!({"ReservedPorts": [{"Label": PORT, "Value": fixed}]}),
            (None, None) => json!({"DynamicPorts": [{"Label": PORT}]}),
        };
        let mut job = json!({
            "ID": key.id,
            "Name": key.id,
            "Namespace": key.namespace,
            "Datacenters": Vec::from_iter(datacenters),
            "Constraints": Vec::from_iter(others.into_iter().map(constraint)),
            // Changing it replaces the allocations, as each new revision must.
            "Meta": {
                job::WORKLOAD: format!("{}/{}", workload.id.namespace, workload.id.name),
                job::REVISION: self.revision.to_string(),
                job::HOME: self.home,
                DOLLAR: "$",
            },
            "TaskGroups": [{"Name": workload.id.name, "Count": count, "Networks": [port], "Tasks": [self.task()?]}],
        });
        let request = |(name, _)| {
            let request = json!({"Name": name, "Type": "host", "Source": name, "AccessMode": ACCESS_MODE, "AttachmentMode": "file-system"});
            (name, request)
        };
        job["TaskGroups"][0]["Volumes"] = self.volumes().map(request).collect();
        match workload.kind {
            Kind::Service => self.make_service(&mut job),
            Kind::Job => make_batch(&mut job),
        }
        Ok(job)
    }

    /// The name of each host volume, and where it is mounted.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = (String, &str)> {
        let WorkloadId { namespace, name } = &self.workload.id;
        self.run.volumes.iter().filter(|_| self.run.image.is_some()).map(move |volume| {
            (
                format!("wakeline_{namespace}_{name}_{}", environment::volume_name(volume)),
                &*volume.path,
            )
        })
    }

    fn make_service(&self, job: &mut Value) {
        let Self { key, workload, run, .. } = *self;
        let Update { canary, min_healthy_time } = update(workload);
        let healthy = run.start_timeout + workload.rollout.settle + CHECK_EVERY;
        job["Type"] = "service".into();
        let group = &mut job["TaskGroups"][0];
        group["Update"] = json!({
            "MaxParallel": canary.max(1),
            "Canary": canary,
            "AutoPromote": canary > 0,
            // It would bring back an old count too.
            "AutoRevert": false,
            "MinHealthyTime": min_healthy_time,
            "HealthyDeadline": nanos(healthy),
            // An allocation that is slow to stop can never outlast this, and leave its successor waiting.
            "ProgressDeadline": nanos(drain(workload) + run.stop_timeout + healthy + Duration::from_mins(1)),
        });
        let seconds = |count| nanos(Duration::from_secs(count));
        group["RestartPolicy"] = json!({"Attempts": 5, "Interval": seconds(15), "Delay": seconds(1) / 4, "Mode": "delay"});
        group["ReschedulePolicy"] = json!({"Unlimited": true, "Delay": seconds(5), "DelayFunction": "exponential", "MaxDelay": seconds(60)});
        if listens(workload) {
            let path = run.ready.as_ref().filter(|_| workload.speaks_plain_http());
            let kind = if path.is_some() { "http" } else { "tcp" };
            let check = json!({"Type": kind, "Path": path, "Interval": nanos(CHECK_EVERY), "Timeout": nanos(CHECK_EVERY)});
            let name: String = key.id.replace('_', "-").chars().take(63).collect();
            // Or a Traefik that exposes every service would send requests around the gateway.
            let tags = ["traefik.enable=false"];
            group["Services"] = json!([{"Name": name.trim_end_matches('-'), "Provider": "nomad", "PortLabel": PORT, "Tags": tags, "Checks": [check]}]);
        }
    }

    fn inner_port(&self) -> Option<u16> {
        self.run.image.as_ref().map(|_| self.run.port.map_or(DEFAULT_PORT, u16::from))
    }

    /// Fills in `$PORT`, and has `escape` keep the rest from Nomad.
    fn filled(&self, text: &str, escape: impl Fn(&str) -> String) -> String {
        let pieces: Vec<_> = with_port(text, '\0').split('\0').map(escape).collect();
        pieces.join(&format!("${{NOMAD_PORT_{PORT}}}"))
    }

    fn task(&self) -> Result<Value, EngineError> {
        let run = self.run;
        Ok(json!({
            "Name": self.workload.id.name,
            "Driver": if run.image.is_some() { "docker" } else { "raw_exec" },
            "Config": self.config(),
            "Env": self.variables()?,
            "Templates": self.templates(),
            "Resources": {"CPU": run.millicores, "MemoryMB": run.memory_bytes.map(|bytes| bytes.get().div_ceil(1 << 20))},
            // Left out, it is the image's own. For a command it would be SIGINT.
            "KillSignal": run.stop_signal.or(run.image.is_none().then_some(StopSignal::Term)).map(StopSignal::name),
            "VolumeMounts": Vec::from_iter(self.volumes().map(|(name, path)| json!({"Volume": name, "Destination": path}))),
            "KillTimeout": nanos(run.stop_timeout).max(1),
            "ShutdownDelay": nanos(drain(self.workload)),
        }))
    }

    fn config(&self) -> Value {
        let run = self.run;
        let filled = |words: &[String]| {
            words.iter().map(|word| self.filled(word, literal)).collect::<Vec<_>>()
        };
        let program = run.program.as_ref().map(|program| match program {
            Program::Command(words) => filled(words),
            Program::Shell(line) => shell::argv(line).iter().map(|word| literal(word)).collect(),
        });
        let Some(image) = &run.image else {
            // The folder is that of the file, which a node need not have.
            let enter = [
                "-c".into(),
                r#"[ -d "$0" ] && cd "$0"; exec "$@""#.into(),
                literal(&run.dir.to_string_lossy()),
            ];
            return json!({"command": "/bin/sh", "args": Vec::from_iter(enter.into_iter().chain(program.into_iter().flatten()))});
        };
        let mut config = json!({"image": literal(image), "ports": [PORT], "args": filled(&run.args), "readonly_rootfs": run.read_only});
        if let Some(program) = program {
            // As process 1, a program without a handler would ignore the stop signal.
            config["entrypoint"] = program.into();
            config["init"] = true.into();
        }
        if run.read_only {
            config["mount"] = json!([{"type": "tmpfs", "target": "/tmp"}]);
        }
        if self.workload.function.is_some() && !run.secrets.is_empty() {
            config["volumes"] = json!([format!("{SECRETS}:{}:ro", watchdog::SECRETS)]);
        }
        config
    }

    fn variables(&self) -> Result<BTreeMap<String, String>, EngineError> {
        let run = self.run;
        let literal = |text: &str| text.replace("${", &format!("${{NOMAD_META_{DOLLAR}}}{{"));
        let given = self
            .launch_env
            .variables
            .iter()
            .cloned()
            .chain(environment::written(run).map_err(EngineError::permanent)?);
        let mut all: BTreeMap<_, _> = given.map(|(name, value)| (name, literal(&value))).collect();
        all.extend(run.env.iter().map(|(name, value)| (name.clone(), self.filled(value, literal))));
        all.insert("PORT".into(), self.filled("$PORT", literal));
        if !run.secrets.is_empty() {
            all.insert(SECRETS_DIR.into(), "${NOMAD_SECRETS_DIR}/wakeline".into());
        }
        if self.workload.kind == Kind::Job {
            all.insert("WAKELINE_TRIGGER".into(), format!("${{NOMAD_META_{TRIGGER}}}"));
        }
        Ok(all)
    }

    fn templates(&self) -> Vec<Value> {
        let value = |name: &Ident, filter| {
            let path = secrets_path(self.key);
            format!(
                r#"{{{{ with nomadVar "{path}" }}}}{{{{ (index . "{name}").Value | base64Decode{filter} }}}}{{{{ end }}}}"#
            )
        };
        // The image may run as any user.
        let template = |path: String, text: String, is_env: bool| json!({"DestPath": path, "EmbeddedTmpl": text, "Envvars": is_env, "Perms": "0444", "ChangeMode": "noop", "Once": true});
        let files = self
            .run
            .secrets
            .iter()
            .map(|name| template(format!("{SECRETS}/{name}"), value(name, ""), false));
        let lines: String = self
            .run
            .secret_env
            .iter()
            .map(|(variable, name)| format!("{variable}={}\n", value(name, " | toJSON")))
            .collect();
        files
            .chain((!lines.is_empty()).then(|| template(format!("{SECRETS}.env"), lines, true)))
            .collect()
    }
}

/// By Nomad's defaults, a job that fails would run eight times.
fn make_batch(job: &mut Value) {
    job["Type"] = "batch".into();
    job["ParameterizedJob"] = json!({"Payload": "forbidden", "MetaOptional": [TRIGGER]});
    let group = &mut job["TaskGroups"][0];
    group["RestartPolicy"] = json!({"Attempts": 0, "Mode": "fail"});
    group["ReschedulePolicy"] = json!({"Attempts": 0, "Unlimited": false});
}
