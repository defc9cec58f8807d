//! The types and parsers of the flags' values.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use wakeline_manifest::parse_host;
use wakeline_model::{Name, ReservedHost, WorkloadId, parse_duration};

/// A workload as a user names it.
#[derive(Clone)]
pub(crate) struct Reference {
    pub(crate) namespace: Option<Name>,
    pub(crate) name: Name,
}

impl Reference {
    pub(crate) fn matches(&self, id: &WorkloadId) -> bool {
        self.name == id.name
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == id.namespace)
    }
}

impl std::str::FromStr for Reference {
    type Err = wakeline_model::InvalidName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = match text.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, text),
        };
        Ok(Self { namespace: namespace.map(str::parse).transpose()?, name: name.parse()? })
    }
}

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration < Duration::from_millis(100) {
        return Err("expected at least 100ms".into());
    }
    Ok(duration)
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    every_interface(text)
        .or_else(resolved)
        .ok_or("expected a host and a port, such as 127.0.0.1:8080, or :8080 for every interface")
}

/// Parses `:PORT`, which is for clients of both IPv4 and IPv6, unless this machine has no IPv6.
pub(crate) fn every_interface(text: &str) -> Option<SocketAddr> {
    let port = text.strip_prefix(':')?.parse().ok()?;
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    Some(if has_ipv6 {
        (Ipv6Addr::UNSPECIFIED, port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, port).into()
    })
}

/// The ranges that machines and pods have within a site. The last two of IPv4's are reserved, and
/// some clusters use them.
const PRIVATE_RANGES: [&str; 11] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "240.0.0.0/4",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
];

/// The IP ranges of one value: a single range, or all that `private` or `none` stands for.
#[derive(Clone)]
pub(crate) struct Ranges(pub(crate) Vec<IpNet>);

pub(super) fn ranges(text: &str) -> Result<Ranges, &'static str> {
    let range = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let ranges = match text.trim() {
        "private" => PRIVATE_RANGES.into_iter().map(range).collect(),
        "none" => Ok(Vec::new()),
        text => range(text).map(|range| vec![range]),
    };
    ranges
        .map(Ranges)
        .map_err(|_| "expected an address, a range such as 10.0.0.0/8, `private` or `none`")
}

pub(super) fn reserved_host(text: &str) -> Result<ReservedHost, String> {
    let (namespace, host) = text.trim().split_once('=').ok_or("expected NAMESPACE=HOST")?;
    let namespace = namespace.parse().map_err(|error| format!("the namespace: {error}"))?;
    Ok(ReservedHost { namespace, host: parse_host(host)? })
}

/// The place from which a certificate and its key are read.
#[derive(Clone)]
pub(crate) enum CertificateSource {
    File(PathBuf),
    Secret { namespace: String, name: String },
}

impl FromStr for CertificateSource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some(secret) = text.strip_prefix("secret:") else { return Ok(Self::File(text.into())) };
        let (namespace, name) = secret.split_once('/').ok_or("expected secret:NAMESPACE/NAME")?;
        Ok(Self::Secret { namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for CertificateSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Secret { namespace, name } => write!(f, "secret:{namespace}/{name}"),
        }
    }
}
