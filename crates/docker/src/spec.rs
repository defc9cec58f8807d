//! What a container of Wakeline's own is made from.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use wakeline_model::{Program, Start, StopSignal, Workload, WorkloadId};
use wakeline_platform::environment::{self, DEFAULT_PORT, SECRETS_DIR, with_port};
use wakeline_platform::{EngineError, LaunchEnv, shell, watchdog};

use crate::cache::listens;
use crate::container::{Config, TAG, Tag};
use crate::network::NETWORK;

const SECRETS: &str = "/run/secrets";
/// The label that tells people whose a container or a volume is.
const WORKLOAD: &str = "io.wakeline.workload";

pub(crate) struct SpecBuilder<'a> {
    pub(crate) owner: &'a str,
    pub(crate) workload: &'a Workload,
    pub(crate) start: &'a Start,
    pub(crate) launch_env: &'a LaunchEnv,
    pub(crate) slot: u32,
}

/// The name that all instances of a workload have on the network.
pub(crate) fn alias(id: &WorkloadId, owner: &str) -> String {
    format!("{}.{}.wakeline-{owner}", id.name, id.namespace)
}

pub(crate) fn is_secrets_dir(path: &str) -> bool {
    [SECRETS, watchdog::SECRETS].contains(&path)
}

pub(crate) fn whole_seconds(duration: Duration) -> u128 {
    duration.as_millis().div_ceil(1000)
}

impl SpecBuilder<'_> {
    pub(crate) fn name(&self) -> String {
        let WorkloadId { namespace, name } = &self.workload.id;
        format!("wakeline_{}_{namespace}_{name}_{}", self.owner, self.start.id)
    }

    /// Changes with the revision, and with what a start reads afresh: secrets and `envFile`.
    pub(crate) fn digest(&self) -> Result<u64, EngineError> {
        let variables = environment::variables(self.start, self.launch_env, 0)
            .map_err(EngineError::permanent)?;
        let secrets = Vec::from_iter(
            self.launch_env
                .secrets
                .values()
                .map(|secret| wakeline_platform::digest(secret.expose_secret())),
        );
        let Start { revision, run, .. } = self.start;
        Ok(wakeline_platform::digest(
            json!([self.owner, revision.0, run, listens(self.workload), variables, secrets])
                .to_string(),
        ))
    }

    fn port(&self, image: &Config) -> Result<u16, EngineError> {
        match (self.start.run.port, &Vec::from_iter(image.exposed())[..]) {
            (Some(port), _) => Ok(port.get()),
            (None, [only]) => Ok(*only),
            (None, several @ [_, ..]) if listens(self.workload) => Err(EngineError::permanent(
                format!("its image exposes the ports {several:?}; choose one with run.port"),
            )),
            (None, _) => Ok(DEFAULT_PORT),
        }
    }

    pub(crate) fn body(
        &self,
        image: &str,
        config: &Config,
        digest: u64,
        volumes: &BTreeMap<String, String>,
    ) -> Result<Value, EngineError> {
        let (Start { id, revision, run, trigger }, port) = (self.start, self.port(config)?);
        let mut variables = environment::variables(self.start, self.launch_env, port)
            .map_err(EngineError::permanent)?;
        variables.extend(
            (!run.secrets.is_empty()).then(|| (SECRETS_DIR.into(), self.secrets_dir().into())),
        );
        let pair = |(name, value)| match String::from_utf8(value) {
            Ok(value) => Ok(format!("{name}={value}")),
            Err(_) => Err(EngineError::permanent(format!(
                "the value of {name} is not text, as Docker needs it to be"
            ))),
        };
        let filled =
            |words: &[String]| words.iter().map(|word| with_port(word, port)).collect::<Vec<_>>();
        let entrypoint = run.program.as_ref().map(|program| match program {
            Program::Command(words) => filled(words),
            Program::Shell(line) => shell::argv(line),
        });
        let tag = Tag {
            owner: self.owner.to_owned(),
            workload: self.workload.id.clone(),
            kind: self.workload.kind,
            id: *id,
            revision: *revision,
            trigger: trigger.clone(),
            port,
            digest,
            slot: self.slot,
        };
        let ports = |value: Value| {
            BTreeMap::from_iter(listens(self.workload).then(|| (format!("{port}/tcp"), value)))
        };
        let is_data = |(path, _): &(&String, &String)| {
            let is_temporary = run.read_only && *path == "/tmp";
            !is_temporary && !is_secrets_dir(path)
        };
        let mount = |(path, name)| {
            let options = json!({"Labels": {WORKLOAD: self.workload.id.to_string()}});
            json!({"Type": "volume", "Source": name, "Target": path, "VolumeOptions": options})
        };
        Ok(json!({
            "Image": image,
            "Entrypoint": entrypoint,
            "Cmd": Some(filled(&run.args)).filter(|args| !args.is_empty()),
            "Env": variables.into_iter().map(pair).collect::<Result<Vec<_>, _>>()?,
            "Labels": {TAG: json!(tag).to_string(), WORKLOAD: self.workload.id.to_string()},
            "StopSignal": run.stop_signal.map(StopSignal::name),
            "StopTimeout": whole_seconds(run.stop_timeout),
            "Volumes": BTreeMap::from_iter(self.has_volume().then(|| (self.secrets_dir(), json!({})))),
            "ExposedPorts": ports(json!({})),
            "HostConfig": {
                // As process 1, a program without a handler would ignore the stop signal. An image's
                // own entry point may be an init, and insist on that place.
                "Init": entrypoint.is_some() || config.entrypoint.as_array().is_none_or(Vec::is_empty),
                "Mounts": Vec::from_iter(volumes.iter().filter(is_data).map(mount)),
                "NetworkMode": NETWORK,
                "PortBindings": ports(json!([{"HostIp": "127.0.0.1", "HostPort": ""}])),
                "ReadonlyRootfs": run.read_only,
                "Tmpfs": BTreeMap::from_iter(run.read_only.then_some(("/tmp", "exec,mode=1777"))),
                "NanoCpus": run.millicores.map_or(0, |millis| u64::from(millis.get()) * 1_000_000),
                "Memory": run.memory_bytes.map_or(0, u64::from),
                "MemorySwap": run.memory_bytes.map_or(0, u64::from),
            },
            "NetworkingConfig": {"EndpointsConfig": {NETWORK: {"Aliases": [alias(&self.workload.id, self.owner)]}}},
        }))
    }

    fn secrets_dir(&self) -> &'static str {
        if self.workload.function.is_some() { watchdog::SECRETS } else { SECRETS }
    }

    /// Nothing can be copied into a read-only container but its volumes.
    fn has_volume(&self) -> bool {
        self.start.run.read_only && !self.start.run.secrets.is_empty()
    }

    /// Where [`SpecBuilder::secret_files`] go.
    pub(crate) fn unpack_in(&self) -> &'static str {
        if self.has_volume() { self.secrets_dir() } else { "/" }
    }

    /// An archive to unpack in the container, since a folder of ours may not be one that the daemon has.
    pub(crate) fn secret_files(&self) -> Result<Option<Vec<u8>>, EngineError> {
        let names = &self.start.run.secrets;
        let mut archive = tar::Builder::new(Vec::new());
        let folder = Path::new(&self.secrets_dir()[self.unpack_in().len()..]);
        let packed =
            self.launch_env.secrets.iter().filter(|(name, _)| names.contains(name)).try_for_each(
                |(name, value)| {
                    let mut header = tar::Header::new_gnu();
                    let value = value.expose_secret();
                    header.set_size(value.len() as u64);
                    // The image may run as any user.
                    header.set_mode(0o444);
                    archive.append_data(&mut header, folder.join(name.as_str()), value)
                },
            );
        let archive = packed
            .and_then(|()| archive.into_inner())
            .map_err(|error| EngineError::permanent(format!("cannot pack the secrets: {error}")))?;
        Ok((!names.is_empty()).then_some(archive))
    }
}
