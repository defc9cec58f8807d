//! What a container of Wakeline's own is created from.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use wakeline_model::{Program, Start, StopSignal, Workload, WorkloadId};
use wakeline_platform::environment::{self, DEFAULT_PORT, INSTANCE_ID, SECRETS_DIR, with_port};
use wakeline_platform::{EngineError, LaunchEnv, digest, shell, watchdog};

use super::network::NETWORK_NAME;
use crate::client::{Config, TAG_LABEL, Tag, WORKLOAD_LABEL};
use crate::observe::address::{needs_port, network_alias};

const DEFAULT_SECRETS_DIR: &str = "/run/secrets";

pub(super) fn is_secrets_dir(path: &str) -> bool {
    [DEFAULT_SECRETS_DIR, watchdog::SECRETS].contains(&path)
}

/// Rounds a grace period up, since the daemon takes only whole seconds.
pub(super) fn whole_seconds(duration: Duration) -> u128 {
    duration.as_millis().div_ceil(1000)
}

pub(super) struct SpecBuilder<'a> {
    pub(super) owner: &'a str,
    pub(super) workload: &'a Workload,
    pub(super) start: &'a Start,
    pub(super) launch_env: &'a LaunchEnv,
    pub(super) slot: u32,
}

impl SpecBuilder<'_> {
    pub(super) fn container_name(&self) -> String {
        let WorkloadId { namespace, name } = &self.workload.id;
        format!("wakeline_{}_{namespace}_{name}_{}", self.owner, self.start.id)
    }

    /// Returns a digest that changes with the revision, and with what a start reads afresh: secrets
    /// and `envFile`. It is stored in each container's [`Tag`], so its inputs must not change.
    pub(super) fn digest(&self) -> Result<u64, EngineError> {
        let variables = self.variables(0)?;
        let secrets = self.launch_env.secrets.values();
        let secrets: Vec<_> = secrets.map(|secret| digest(secret.expose_secret())).collect();
        let Start { revision, run, .. } = self.start;
        let inputs =
            json!([self.owner, revision.0, run, needs_port(self.workload), variables, secrets]);
        Ok(digest(inputs.to_string()))
    }

    /// Returns the body of the request that creates the container. `volumes` maps paths to names.
    pub(super) fn create_request(
        &self,
        image: &str,
        image_config: &Config,
        digest: u64,
        volumes: &BTreeMap<String, String>,
    ) -> Result<Value, EngineError> {
        let run = &self.start.run;
        let port = self.port(image_config)?;
        let fill_port =
            |words: &[String]| words.iter().map(|word| with_port(word, port)).collect::<Vec<_>>();
        let entrypoint = run.program.as_ref().map(|program| match program {
            Program::Command(words) => fill_port(words),
            Program::Shell(line) => shell::argv(line),
        });
        // As process 1, a program without a handler would ignore the stop signal. But an image's
        // own entry point may be an init, and insist on being process 1.
        let needs_init =
            entrypoint.is_some() || image_config.entrypoint.as_array().is_none_or(Vec::is_empty);
        let alias = network_alias(&self.workload.id, self.owner);
        let mut request = json!({
            "Image": image,
            "Entrypoint": entrypoint,
            "Cmd": if run.args.is_empty() { None } else { Some(fill_port(&run.args)) },
            "Env": self.env(port)?,
            "User": run.user,
            "Labels": {
                TAG_LABEL: json!(self.tag(port, digest)).to_string(),
                WORKLOAD_LABEL: self.workload.id.to_string(),
            },
            "StopSignal": run.stop_signal.map(StopSignal::name),
            "StopTimeout": whole_seconds(run.stop_timeout),
            "Volumes": {},
            "ExposedPorts": {},
            "HostConfig": {
                "Init": needs_init,
                "Mounts": self.mounts(volumes),
                "NetworkMode": NETWORK_NAME,
                "PortBindings": {},
                "ReadonlyRootfs": run.read_only,
                "Tmpfs": {},
                "NanoCpus": run.millicores.map_or(0, |millis| u64::from(millis.get()) * 1_000_000),
                "Memory": run.memory_bytes.map_or(0, u64::from),
                "MemorySwap": run.memory_bytes.map_or(0, u64::from),
            },
            "NetworkingConfig": {"EndpointsConfig": {NETWORK_NAME: {"Aliases": [alias]}}},
        });
        if needs_port(self.workload) {
            let key = format!("{port}/tcp");
            request["ExposedPorts"][&key] = json!({});
            request["HostConfig"]["PortBindings"][&key] =
                json!([{"HostIp": "127.0.0.1", "HostPort": ""}]);
        }
        if run.read_only {
            request["HostConfig"]["Tmpfs"]["/tmp"] = json!("exec,mode=1777");
        }
        if self.needs_secrets_volume() {
            request["Volumes"][self.secrets_dir()] = json!({});
        }
        Ok(request)
    }

    /// Returns the secrets as an archive to unpack in the container, or `None` if it has none. They
    /// are not mounted, since the daemon may not see this process's folders.
    pub(super) fn secrets_archive(&self) -> Result<Option<Vec<u8>>, EngineError> {
        if self.start.run.secrets.is_empty() {
            return Ok(None);
        }
        match self.pack_secrets() {
            Ok(archive) => Ok(Some(archive)),
            Err(error) => Err(EngineError::permanent(format!("cannot pack the secrets: {error}"))),
        }
    }

    /// Returns the folder in which [`Self::secrets_archive`] is unpacked.
    pub(super) fn archive_root(&self) -> &'static str {
        if self.needs_secrets_volume() { self.secrets_dir() } else { "/" }
    }

    fn pack_secrets(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        let folder = Path::new(&self.secrets_dir()[self.archive_root().len()..]);
        for (name, value) in &self.launch_env.secrets {
            if !self.start.run.secrets.contains(name) {
                continue;
            }
            let value = value.expose_secret();
            let mut header = tar::Header::new_gnu();
            header.set_size(value.len() as u64);
            // The image may run as any user.
            header.set_mode(0o444);
            archive.append_data(&mut header, folder.join(name.as_str()), value)?;
        }
        archive.into_inner()
    }

    fn secrets_dir(&self) -> &'static str {
        if self.workload.function.is_some() { watchdog::SECRETS } else { DEFAULT_SECRETS_DIR }
    }

    /// Returns whether the secrets need a volume. Nothing else in a read-only container can be
    /// written.
    fn needs_secrets_volume(&self) -> bool {
        self.start.run.read_only && !self.start.run.secrets.is_empty()
    }

    fn port(&self, image_config: &Config) -> Result<u16, EngineError> {
        if let Some(port) = self.start.run.port {
            return Ok(port.get());
        }
        let exposed = Vec::from_iter(image_config.exposed_ports());
        if exposed.len() > 1 && needs_port(self.workload) {
            return Err(EngineError::permanent(format!(
                "its image exposes the ports {exposed:?}; choose one with run.port"
            )));
        }
        Ok(if let [only] = exposed[..] { only } else { DEFAULT_PORT })
    }

    fn variables(&self, port: u16) -> Result<BTreeMap<String, Vec<u8>>, EngineError> {
        environment::variables(self.start, self.launch_env, port).map_err(EngineError::permanent)
    }

    /// Returns the variables as `NAME=value`.
    fn env(&self, port: u16) -> Result<Vec<String>, EngineError> {
        let mut variables = self.variables(port)?;
        // A container that sleeps and wakes keeps the id of its first instance.
        variables.insert(INSTANCE_ID.into(), self.start.id.to_string().into());
        if !self.start.run.secrets.is_empty() {
            variables.insert(SECRETS_DIR.into(), self.secrets_dir().into());
        }
        let to_pair = |(name, value)| match String::from_utf8(value) {
            Ok(value) => Ok(format!("{name}={value}")),
            Err(_) => Err(EngineError::permanent(format!(
                "the value of {name} is not text, as Docker needs it to be"
            ))),
        };
        variables.into_iter().map(to_pair).collect()
    }

    fn tag(&self, port: u16, digest: u64) -> Tag {
        Tag {
            owner: self.owner.to_owned(),
            workload: self.workload.id.clone(),
            kind: self.workload.kind,
            id: self.start.id,
            revision: self.start.revision,
            trigger: self.start.trigger.clone(),
            port,
            digest,
            slot: self.slot,
        }
    }

    /// Returns the mounts of the folders that hold data.
    fn mounts(&self, volumes: &BTreeMap<String, String>) -> Vec<Value> {
        let options = json!({"Labels": {WORKLOAD_LABEL: self.workload.id.to_string()}});
        let mut mounts = Vec::new();
        for (path, name) in volumes {
            let is_tmpfs = self.start.run.read_only && path == "/tmp";
            if !is_tmpfs && !is_secrets_dir(path) {
                mounts.push(json!({"Type": "volume", "Source": name, "Target": path, "VolumeOptions": options}));
            }
        }
        mounts
    }
}

#[cfg(test)]
mod tests;
