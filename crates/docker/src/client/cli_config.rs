//! The files in which the `docker` command keeps its settings and its contexts.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wakeline_model::decode_text;

/// The context that stands for the usual socket.
const DEFAULT_CONTEXT: &str = "default";

/// The folder that `DOCKER_CONFIG` names, or else `~/.docker`.
pub(super) struct CliConfig(pub(super) PathBuf);

/// A daemon that `docker context` knows by name.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Context {
    pub(super) name: String,
    pub(super) host: String,
    pub(super) has_tls: bool,
}

impl CliConfig {
    pub(super) fn from_environment() -> Self {
        let home = || std::env::home_dir().unwrap_or_default().join(".docker");
        Self(variable("DOCKER_CONFIG").map_or_else(home, PathBuf::from))
    }

    /// Reads `config.json`. It is `null` if there is none.
    pub(super) fn settings(&self) -> Result<Value, String> {
        read_json(&self.0.join("config.json"))
    }

    /// Returns the context called `chosen`, or else the one that `docker context use` has set. The
    /// default one is `None`.
    pub(super) fn context(&self, chosen: Option<String>) -> Result<Option<Context>, String> {
        let name = match chosen {
            Some(name) => name,
            None => self.settings()?["currentContext"].as_str().unwrap_or_default().to_owned(),
        };
        if name.is_empty() || name == DEFAULT_CONTEXT {
            return Ok(None);
        }
        let contexts = self.0.join("contexts");
        for folder in std::fs::read_dir(contexts.join("meta")).into_iter().flatten().flatten() {
            let meta = read_json(&folder.path().join("meta.json"))?;
            if meta["Name"] == *name {
                let host = meta["Endpoints"]["docker"]["Host"].as_str().unwrap_or_default().into();
                let has_tls = contexts.join("tls").join(folder.file_name()).join("docker").exists();
                return Ok(Some(Context { name, host, has_tls }));
            }
        }
        Err(format!("there is no Docker context {name:?} in {}", contexts.display()))
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The error quotes nothing from the file, which may hold passwords.
fn read_json(path: &Path) -> Result<Value, String> {
    let place = path.display();
    let bytes = match std::fs::read(path) {
        Ok(bytes) => bytes,
        // A service's home is often closed to it, and then holds no settings of its own.
        Err(error) if is_absent(error.kind()) => return Ok(Value::Null),
        Err(error) => return Err(format!("cannot read {place}: {error}")),
    };
    let text = decode_text(&bytes).map_err(|error| format!("cannot read {place}: {error}"))?;
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&text)
        .map_err(|error| format!("{place} is not JSON, at line {}", error.line()))
}

fn is_absent(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}
