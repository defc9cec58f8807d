//! The kernel's tables of a container's TCP sockets, which the daemon's API does not offer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::json;

use super::container::ContainerId;
use super::error::Error;
use super::http::{Client, frames};
use super::json::Created;

/// The command that prints the tables inside a container.
pub(super) const COMMAND: [&str; 4] = ["cat", "/proc/net/snmp", "/proc/net/tcp", "/proc/net/tcp6"];
const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";

/// The text of those tables, one after another.
pub(crate) struct ProcFiles(String);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Socket {
    Listening(SocketAddr),
    Established { local: SocketAddr, remote: SocketAddr },
}

impl ProcFiles {
    /// Reads this machine's `/proc`. Returns `None` unless the process `pid` there is the container's.
    pub(crate) async fn from_host(pid: u32, container: &ContainerId) -> Option<Self> {
        let container = container.clone();
        let read_tables = move || {
            let read = |path: &str| {
                std::fs::read_to_string(path.replace("/proc/", &format!("/proc/{pid}/"))).ok()
            };
            if !read("/proc/mountinfo")?.contains(&*container) {
                return None;
            }
            Self::new(COMMAND[1..].iter().copied().filter_map(read).collect())
        };
        tokio::task::spawn_blocking(read_tables).await.ok()?
    }

    /// Runs `cat` in the container. Returns `None` if its image has none.
    pub(crate) async fn by_exec(
        client: &Client,
        container: &ContainerId,
    ) -> Result<Option<Self>, Error> {
        let body = json!({"Cmd": COMMAND, "AttachStdout": true});
        let Created { id } =
            client.post(format!("/containers/{container}/exec")).json(&body).read_json().await?;
        let output = client.post(format!("/exec/{id}/start")).json(&json!({})).read_bytes().await?;
        Ok(Self::new(String::from_utf8_lossy(&frames(&output).concat()).into_owned()))
    }

    pub(crate) fn new(text: String) -> Option<Self> {
        text.contains("local_address").then_some(Self(text))
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = Socket> {
        self.0.lines().filter_map(|line| {
            let mut columns = line.split_whitespace().skip(1);
            let local = parse_address(columns.next()?)?;
            let remote = parse_address(columns.next()?)?;
            match columns.next()? {
                LISTEN => Some(Socket::Listening(local)),
                ESTABLISHED => Some(Socket::Established { local, remote }),
                _ => None,
            }
        })
    }

    /// Returns one of the TCP counters, such as `PassiveOpens`.
    pub(crate) fn counter(&self, name: &str) -> Option<i64> {
        let mut rows = self.0.lines().filter(|line| line.starts_with("Tcp:"));
        let mut columns = rows.next()?.split(' ').zip(rows.next()?.split(' '));
        columns.find(|(heading, _)| *heading == name)?.1.parse().ok()
    }
}

/// Reads an address, which the kernel prints as words of 32 bits in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let words = u128::from_str_radix(ip, 16).ok()?;
    let word = |index: u32| ((words >> (32 * index)) as u32).to_ne_bytes();
    let ip: IpAddr = match ip.len() {
        8 => Ipv4Addr::from(word(0)).into(),
        _ => Ipv6Addr::from(<[u8; 16]>::try_from([3, 2, 1, 0].map(word).concat()).ok()?).into(),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listeners_connections_and_counters_are_read_in_both_families() {
        let text = "Tcp: RtoMin ActiveOpens PassiveOpens\nTcp: 200 3 17\n\
              sl  local_address rem_address   st tx_queue\n\
               0: 0100007F:0BB8 00000000:0000 0A 00000000:00000000\n\
               1: 0100007F:1388 0100007F:1F90 06 00000000:00000000\n\
               0: 0000000000000000FFFF0000020011AC:0050 000000FD000000000000000005000000:C350 01 0\n";
        let files = ProcFiles::new(text.into()).unwrap();
        let address = |text: &str| text.parse().unwrap();
        let connection = Socket::Established {
            local: address("172.17.0.2:80"),
            remote: address("[fd00::5]:50000"),
        };
        assert_eq!(
            Vec::from_iter(files.sockets()),
            [Socket::Listening(address("127.0.0.1:3000")), connection]
        );
        assert_eq!(files.counter("PassiveOpens"), Some(17));
        assert!(ProcFiles::new("exec: \"cat\": not found".into()).is_none());
    }
}
