//! Finds a port for an instance, and keeps it free while the app is starting.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::Range;

/// The ports that instances get. They lie below those that kernels give to outgoing connections and
/// to `bind(0)`, either of which could take a port before a slow app listens. They also lie below
/// Kubernetes' node ports.
const RANGE: Range<u16> = 20_000..30_000;

/// The addresses at which an instance may listen.
pub(crate) const LOOPBACKS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A port that no other Wakeline on this machine will hand out while this is alive.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _lock: Lock,
}

impl Port {
    /// Reserves any port on which nothing listens.
    pub fn free() -> io::Result<Self> {
        let first = fastrand::u16(RANGE);
        let mut last_error = io::Error::from(io::ErrorKind::AddrInUse);
        for number in (first..RANGE.end).chain(RANGE.start..first) {
            match Self::exactly(number) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => last_error = error,
                result => return result,
            }
        }
        Err(last_error)
    }

    /// Reserves one port. It fails if something listens there, which a probe would take for the
    /// instance.
    pub(crate) fn exactly(number: u16) -> io::Result<Self> {
        let port = Self::reclaim(number)?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        match TcpListener::bind((Ipv6Addr::LOCALHOST, number)) {
            // Any other error means that the machine has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            _ => Ok(port),
        }
    }

    /// Reserves the port of an instance that is running already.
    pub(crate) fn reclaim(number: u16) -> io::Result<Self> {
        Ok(Self { number, _lock: lock(number)? })
    }
}

/// An abstract socket has the scope of a port, the network namespace, and dies with its process.
#[cfg(target_os = "linux")]
type Lock = std::os::unix::net::UnixDatagram;

#[cfg(target_os = "linux")]
fn lock(number: u16) -> io::Result<Lock> {
    use std::os::linux::net::SocketAddrExt;
    Lock::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(format!(
        "wakeline-port-{number}"
    ))?)
}

/// Elsewhere, the UDP port of the same number stands in.
#[cfg(not(target_os = "linux"))]
type Lock = std::net::UdpSocket;

#[cfg(not(target_os = "linux"))]
fn lock(number: u16) -> io::Result<Lock> {
    Lock::bind((Ipv4Addr::LOCALHOST, number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_given_twice_though_nothing_listens_on_it_yet() {
        let port = Port::free().unwrap();
        assert_eq!(Port::exactly(port.number).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
