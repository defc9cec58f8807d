//! The address of the daemon.

use std::fmt;
use std::path::PathBuf;

use super::cli_config::{CliConfig, Context, variable};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const DEFAULT_TCP_PORT: u16 = 2375;

#[derive(Clone, Debug)]
pub enum Endpoint {
    Socket(PathBuf),
    /// A host and a port without TLS, such as those of a socket proxy.
    Tcp(String),
}

impl Endpoint {
    /// Returns the daemon that the `docker` command would use: that of `DOCKER_HOST`, or else of
    /// the current context. With neither, it is the first of the usual sockets that exists.
    pub fn from_environment() -> Result<Self, String> {
        if let Some(host) = variable("DOCKER_HOST") {
            let has_tls = variable("DOCKER_TLS_VERIFY").is_some();
            return Self::parse(&host, has_tls).ok_or_else(|| unusable("DOCKER_HOST"));
        }
        match CliConfig::from_environment().context(variable("DOCKER_CONTEXT"))? {
            Some(Context { name, host, has_tls }) => Self::parse(&host, has_tls)
                .ok_or_else(|| unusable(&format!("the host of the Docker context {name:?}"))),
            None => Ok(Self::Socket(find_socket())),
        }
    }

    fn parse(host: &str, has_tls: bool) -> Option<Self> {
        match host.split_once("://")? {
            ("unix", path) => Some(Self::Socket(path.into())),
            ("tcp", address) if !has_tls && !address.contains('@') => {
                Some(Self::Tcp(with_default_port(address.trim_end_matches('/'))))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

/// The message leaves out the value, which may hold a password.
fn unusable(setting: &str) -> String {
    format!(
        "{setting} must be unix://PATH, or tcp://HOST:PORT without TLS: \
         Wakeline has to run on the daemon's machine, where it can reach the containers"
    )
}

fn find_socket() -> PathBuf {
    let under = |name, path| Some(PathBuf::from(variable(name)?).join(path));
    let candidates = [
        Some(DEFAULT_SOCKET.into()),
        under("XDG_RUNTIME_DIR", "docker.sock"),
        under("HOME", ".docker/run/docker.sock"),
        under("XDG_RUNTIME_DIR", "podman/podman.sock"),
        Some("/run/podman/podman.sock".into()),
    ];
    let found = candidates.into_iter().flatten().find(|path| path.exists());
    found.unwrap_or_else(|| DEFAULT_SOCKET.into())
}

fn with_default_port(address: &str) -> String {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port { address.to_owned() } else { format!("{address}:{DEFAULT_TCP_PORT}") }
}
