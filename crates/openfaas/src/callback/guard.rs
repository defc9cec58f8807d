//! The guard that decides where a stranger's callback URL may lead. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::LazyLock;

use http::Uri;
use http::uri::{Authority, Scheme};
use ipnet::IpNet;

use crate::call::CallMode;

/// IANA's special-purpose ranges, multicast, and the one public address that a cloud keeps for its
/// agent.
const NOT_PUBLIC: &[&str] = &[
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    // These are all of IPv6 but 2000::/3, and then the parts of that which are tunnels or examples.
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];
const SITE_PREFIX: u8 = 48;
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];
/// The names by which functions that were written for OpenFaaS call its gateway.
pub(crate) const DEFAULT_NAMES: [&str; 4] =
    ["gateway", "gateway.openfaas", "gateway.openfaas.svc", "gateway.openfaas.svc.cluster.local"];
const DEFAULT_PORT: u16 = 8080;

/// A host that the operator trusts with callbacks, on one port or on all.
#[derive(Clone, Debug)]
pub struct ListedHost {
    pattern: Pattern,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Addresses(IpNet),
    Name(String),
    /// Any name below a domain, which is kept with its leading dot.
    Subdomain(String),
}

impl FromStr for ListedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a name, *.domain or an address, each with a port or none; or a range such as 10.0.0.0/8";
        let text = text.trim();
        if let Ok(range) = text.parse().or(text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self { pattern: Pattern::Addresses(range), port: None });
        }
        let domain = text.strip_prefix("*.");
        let authority: Authority = domain.unwrap_or(text).parse().map_err(|_| EXPECTED)?;
        if authority.as_str().contains(['@', '*']) {
            return Err(EXPECTED);
        }
        let host = bare_host(&authority).ok_or(EXPECTED)?;
        let pattern = match (host.parse::<IpAddr>(), domain) {
            (Ok(address), None) => Pattern::Addresses(address.into()),
            (Ok(_), Some(_)) => return Err(EXPECTED),
            (Err(_), Some(_)) => Pattern::Subdomain(format!(".{host}")),
            (Err(_), None) => Pattern::Name(host),
        };
        Ok(Self { pattern, port: authority.port_u16() })
    }
}

/// Returns the host in lower case, with no brackets and no final dot. It is `None` if the host is
/// empty or the port is invalid.
fn bare_host(authority: &Authority) -> Option<String> {
    let after_user = authority.as_str().rsplit('@').next()?;
    let has_valid_port = after_user == authority.host() || authority.port_u16().is_some();
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    if has_valid_port && !host.is_empty() { Some(host.to_ascii_lowercase()) } else { None }
}

/// An HTTP or HTTPS URL, taken apart.
pub(crate) struct Url {
    pub(crate) host: String,
    pub(crate) port: u16,
    is_call: bool,
}

impl Url {
    pub(crate) fn of(uri: &Uri) -> Option<Self> {
        let default_port = [(Scheme::HTTP, 80), (Scheme::HTTPS, 443)]
            .into_iter()
            .find(|(scheme, _)| uri.scheme() == Some(scheme))?
            .1;
        Some(Self {
            host: bare_host(uri.authority()?)?,
            port: uri.port_u16().unwrap_or(default_port),
            is_call: CallMode::of(uri.path()).is_some(),
        })
    }

    /// Returns the address, if that is known without a look-up.
    pub(crate) fn literal(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The callback goes to one of this gateway's functions, with no connection made.
    Local,
    Remote(Vec<SocketAddr>),
    Refused,
}

pub(crate) struct Guard {
    pub(crate) listed: Vec<ListedHost>,
    /// The address on which the gateway listens.
    pub(crate) listen: SocketAddr,
}

impl Guard {
    /// Returns whether the name alone shows a call to this gateway. `request_host` is the `Host`
    /// that the caller used. A caller may lie about it, and gains only what `/function/` would give
    /// it.
    pub(crate) fn is_local_by_name(&self, url: &Url, request_host: &str) -> bool {
        let request_host = request_host.parse::<Authority>().ok();
        let is_request_host = request_host.is_some_and(|request_host| {
            let is_same_port = request_host
                .port_u16()
                .map_or([80, 443].contains(&url.port), |port| port == url.port);
            bare_host(&request_host).as_ref() == Some(&url.host) && is_same_port
        });
        let is_default_name = url.port == DEFAULT_PORT
            && DEFAULT_NAMES.contains(&&*url.host)
            && !self.is_listed(url, None);
        url.is_call && (is_request_host || is_default_name)
    }

    /// Decides where a callback may go. `resolved` has the addresses of the URL's host. `own` has
    /// this machine's addresses with their networks, where a firewall at the edge guards nothing.
    pub(crate) fn check(&self, url: &Url, resolved: &[IpAddr], own: &[IpNet]) -> Destination {
        let resolved = resolved.iter().map(IpAddr::to_canonical);
        let is_own = |address: IpAddr| {
            address == self.listen.ip()
                || (self.listen.ip().is_unspecified()
                    && (address.is_loopback() || own.iter().any(|own| own.addr() == address)))
        };
        if url.is_call && url.port == self.listen.port() && resolved.clone().any(is_own) {
            return Destination::Local;
        }
        let allowed = resolved.filter(|address| {
            (is_public(*address) && !is_in_own_network(*address, own))
                || self.is_listed(url, Some(*address))
        });
        let allowed: Vec<_> = allowed.map(|address| SocketAddr::new(address, url.port)).collect();
        if allowed.is_empty() { Destination::Refused } else { Destination::Remote(allowed) }
    }

    fn is_listed(&self, url: &Url, address: Option<IpAddr>) -> bool {
        let mut on_this_port =
            self.listed.iter().filter(|listed| listed.port.is_none_or(|port| port == url.port));
        on_this_port.any(|listed| match &listed.pattern {
            Pattern::Addresses(range) => address.is_some_and(|address| range.contains(&address)),
            Pattern::Name(name) => *name == url.host,
            Pattern::Subdomain(domain) => url.host.ends_with(domain),
        })
    }
}

fn is_in_own_network(address: IpAddr, own: &[IpNet]) -> bool {
    own.iter().any(|network| match network {
        IpNet::V4(_) => network.contains(&address),
        // A pod may have a single address, and its neighbours the rest of the site's prefix.
        IpNet::V6(_) => IpNet::new(network.addr(), network.prefix_len().min(SITE_PREFIX))
            .is_ok_and(|site| site.contains(&address)),
    })
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        NOT_PUBLIC.iter().map(|range| range.parse().expect("a valid range")).collect()
    });
    match address {
        IpAddr::V6(address) if address.segments()[..6] == NAT64 => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        _ => !RANGES.iter().any(|range| range.contains(&address)),
    }
}

#[cfg(test)]
mod tests;
