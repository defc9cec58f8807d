//! The address of the daemon.

use std::fmt;
use std::path::PathBuf;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const DEFAULT_TCP_PORT: u16 = 2375;

#[derive(Clone, Debug)]
pub enum Endpoint {
    Socket(PathBuf),
    /// A host and a port without TLS, such as those of a socket proxy.
    Tcp(String),
}

impl Endpoint {
    /// Returns `DOCKER_HOST`, or else the first of the usual sockets that exists.
    pub fn from_environment() -> Result<Self, &'static str> {
        let Some(host) = variable("DOCKER_HOST") else { return Ok(Self::Socket(find_socket())) };
        match host.split_once("://") {
            Some(("unix", path)) => Ok(Self::Socket(path.into())),
            Some(("tcp", address))
                if variable("DOCKER_TLS_VERIFY").is_none() && !address.contains('@') =>
            {
                Ok(Self::Tcp(with_default_port(address.trim_end_matches('/'))))
            }
            _ => Err("DOCKER_HOST must be unix://PATH, or tcp://HOST:PORT without TLS"),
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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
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
