//! The objects that a workload of Wakeline's own becomes.

use std::time::Duration;

use serde_json::{Value, json};
use wakeline_model::{Constraint, Program, RevisionNumber, Run, Start, Workload};
use wakeline_platform::environment::{self, DEFAULT_PORT, SECRETS_DIR, with_port};
use wakeline_platform::{EngineError, LaunchEnv, shell, watchdog};

use crate::key::Key;
use crate::names::{self, Namespaces};
use crate::object::StringMap;
use crate::pod::GATE;

const SECRETS: &str = "/run/secrets/wakeline";
const DEFAULT_VOLUME_BYTES: u64 = 1 << 30;
/// For a pod that someone else deletes to leave the routes before it has the stop signal.
const STOP_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct SpecBuilder<'a> {
    pub(crate) namespaces: &'a Namespaces,
    pub(crate) workload: &'a Workload,
    pub(crate) revision: RevisionNumber,
    pub(crate) run: &'a Run,
    pub(crate) launch_env: &'a LaunchEnv,
}

/// `None` for an operator that Kubernetes lacks.
pub(crate) fn requirement(Constraint { attribute, operator, value }: &Constraint) -> Option<Value> {
    let operator =
        [("=", "In"), ("!=", "NotIn")].into_iter().find(|(symbol, _)| symbol == operator)?.1;
    Some(json!({"key": attribute, "operator": operator, "values": [value]}))
}

pub(crate) fn object(key: &Key, labels: &StringMap, body: (&str, Value)) -> Value {
    json!({
        "apiVersion": key.kind.api_version(),
        "kind": key.kind.name(),
        "metadata": {"name": key.name, "namespace": key.namespace, "labels": labels},
        body.0: body.1,
    })
}

/// Kubernetes would fill in `$(NAME)`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn seconds(duration: Duration) -> u64 {
    duration.as_millis().div_ceil(1000).min(i32::MAX as u128) as u64
}

impl SpecBuilder<'_> {
    pub(crate) fn labels(&self) -> StringMap {
        let id = &self.workload.id;
        let all = [
            (names::NAME, id.name.as_str()),
            (names::NAMESPACE, id.namespace.as_str()),
            (names::HOME, &self.namespaces.home),
        ];
        all.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub(crate) fn deployment(&self, key: &Key, count: u32) -> Result<Value, EngineError> {
        let (Workload { rollout, scale, .. }, labels) = (self.workload, self.labels());
        let strategy = match rollout.surge {
            // It alone waits until the old pod is gone.
            0 if scale.max == 1 => json!({"type": "Recreate"}),
            surge => {
                json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": u32::from(surge == 0)}})
            }
        };
        let mut template = self.template(labels.clone(), None)?;
        let pod = &mut template["spec"];
        pod["readinessGates"] = json!([{"conditionType": GATE}]);
        pod["terminationGracePeriodSeconds"] = seconds(self.run.stop_timeout + STOP_DELAY).into();
        let container = &mut pod["containers"][0];
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": seconds(STOP_DELAY)}}});
        container["startupProbe"] = self.startup_probe().into();
        let spec = json!({
            "replicas": count,
            "selector": {"matchLabels": labels},
            "strategy": strategy,
            // Wakeline keeps the deadline, and the revisions.
            "progressDeadlineSeconds": i32::MAX,
            "revisionHistoryLimit": 2,
            "template": template,
        });
        Ok(object(key, &labels, ("spec", spec)))
    }

    /// As on other engines, an instance that has been ready is not asked again.
    fn startup_probe(&self) -> Option<Value> {
        let (kind, how) =
            match self.run.ready.as_ref().filter(|_| self.workload.speaks_plain_http()) {
                Some(path) => ("httpGet", json!({"path": path, "port": self.port()})),
                None => self
                    .workload
                    .route
                    .as_ref()
                    .map(|_| ("tcpSocket", json!({"port": self.port()})))?,
            };
        Some(
            json!({kind: how, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": seconds(self.run.start_timeout).max(1)}),
        )
    }

    pub(crate) fn job(&self, family: &Key, start: &Start) -> Result<Value, EngineError> {
        let mut labels = self.labels();
        labels.insert(names::JOB_FAMILY.into(), family.name.to_string());
        let mut template = self.template(labels.clone(), Some(start))?;
        template["spec"]["restartPolicy"] = "Never".into();
        labels.insert(names::REVISION.into(), self.revision.to_string());
        labels.insert(names::INSTANCE.into(), start.id.to_string());
        let spec = json!({"backoffLimit": 0, "template": template});
        let mut job = object(&names::job(family, start.id), &labels, ("spec", spec));
        job["metadata"]["annotations"] =
            json!(start.trigger.as_ref().map(|trigger| json!({names::TRIGGER: trigger})));
        Ok(job)
    }

    /// They have no owner, so nothing deletes them with the workload.
    pub(crate) fn claims(&self) -> impl Iterator<Item = Value> {
        let Workload { id, scale, rollout, .. } = self.workload;
        let mode =
            if scale.max > 1 || rollout.surge > 0 { "ReadWriteMany" } else { "ReadWriteOnce" };
        self.run.volumes.iter().map(move |volume| {
            let size = volume.bytes.map_or(DEFAULT_VOLUME_BYTES, u64::from).to_string();
            json!({
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": self.namespaces.claim(id, volume), "labels": self.labels()},
                "spec": {"accessModes": [mode], "resources": {"requests": {"storage": size}}},
            })
        })
    }

    fn port(&self) -> u16 {
        self.run.port.map_or(DEFAULT_PORT, u16::from)
    }

    fn template(&self, mut labels: StringMap, start: Option<&Start>) -> Result<Value, EngineError> {
        let run = self.run;
        let secret = self.namespaces.secret(&self.workload.id);
        labels.insert(names::REVISION.into(), self.revision.to_string());
        let filled = |words: &[String]| {
            Vec::from_iter(words.iter().map(|word| literal(&with_port(word, self.port()))))
        };
        let command = run.program.as_ref().map(|program| match program {
            Program::Command(words) => filled(words),
            Program::Shell(line) => shell::argv(line).iter().map(|word| literal(word)).collect(),
        });
        let cpu = run.millicores.map(|millicores| ("cpu", format!("{millicores}m")));
        let sizes: std::collections::BTreeMap<_, _> = cpu
            .into_iter()
            .chain(run.memory_bytes.map(|bytes| ("memory", bytes.to_string())))
            .collect();

        let mut volumes = Vec::new();
        let mut mounts = Vec::new();
        if !run.secrets.is_empty() {
            let items =
                Vec::from_iter(run.secrets.iter().map(|name| json!({"key": name, "path": name})));
            volumes.push(
                json!({"name": "secrets", "secret": {"secretName": secret.name, "items": items}}),
            );
            mounts.push(
                json!({"name": "secrets", "mountPath": self.secrets_folder(), "readOnly": true}),
            );
        }
        if run.read_only {
            volumes.push(json!({"name": "tmp", "emptyDir": {}}));
            mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
        }
        for (index, volume) in run.volumes.iter().enumerate() {
            let name = format!("data-{index}");
            let claim = self.namespaces.claim(&self.workload.id, volume);
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            // A new disk has `lost+found` at its top, and PostgreSQL wants an empty folder.
            mounts.push(json!({"name": name, "mountPath": volume.path, "subPath": "data"}));
        }
        let requirements = Vec::from_iter(run.constraints.iter().filter_map(requirement));
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": requirements}]});
        let spec = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // As process 1, a program without a handler would ignore the stop signal.
            "shareProcessNamespace": command.is_some(),
            "terminationGracePeriodSeconds": seconds(run.stop_timeout),
            "affinity": (!requirements.is_empty()).then(|| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})),
            "volumes": volumes,
            "containers": [{
                "name": "app",
                "image": run.image,
                "command": command,
                "args": filled(&run.args),
                "env": self.variables(&secret, start)?,
                "ports": [{"name": "http", "containerPort": self.port()}],
                "resources": {"requests": sizes, "limits": sizes},
                "securityContext": {"readOnlyRootFilesystem": run.read_only},
                "volumeMounts": mounts,
            }],
        });
        Ok(json!({"metadata": {"labels": labels}, "spec": spec}))
    }

    fn secrets_folder(&self) -> &'static str {
        if self.workload.function.is_some() { watchdog::SECRETS } else { SECRETS }
    }

    fn variables(&self, secret: &Key, start: Option<&Start>) -> Result<Vec<Value>, EngineError> {
        let trigger = start.and_then(|start| start.trigger.as_ref());
        let mut texts = environment::texts(self.run, trigger, self.launch_env, self.port())
            .map_err(EngineError::permanent)?;
        if !self.run.secrets.is_empty() {
            texts.insert(SECRETS_DIR.into(), self.secrets_folder().into());
        }
        texts.retain(|name, _| !self.run.secret_env.contains_key(name));
        let texts =
            texts.iter().map(|(name, value)| json!({"name": name, "value": literal(value)}));
        let secrets = self.run.secret_env.iter().map(|(name, key)| {
            json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret.name, "key": key}}})
        });
        Ok(texts.chain(secrets).collect())
    }
}
