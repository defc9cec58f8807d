//! A network namespace that a test's thread moves into. So its bridges, firewall rules and ports
//! are its own, and go with it.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A guard that moves the thread back to its earlier namespace when it is dropped.
pub(crate) struct Network {
    previous: File,
}

impl Network {
    pub(crate) fn enter() -> Self {
        let mut holder = Command::new("unshare")
            .args(["--net", "sh", "-c", "ip link set lo up && echo && read _"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        holder
            .stdout
            .take()
            .unwrap()
            .read_exact(&mut [0])
            .expect("cannot make a network namespace");
        let network = Self::join(holder.id());
        holder.wait().unwrap();
        network
    }

    /// Moves into the namespace that `process` is in.
    pub(crate) fn join(process: u32) -> Self {
        let previous = File::open("/proc/thread-self/ns/net").unwrap();
        enter(&File::open(format!("/proc/{process}/ns/net")).unwrap());
        Self { previous }
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

impl Drop for Network {
    fn drop(&mut self) {
        enter(&self.previous);
    }
}
