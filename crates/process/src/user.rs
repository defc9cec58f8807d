//! The account that an instance runs as.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};

use nix::unistd::{Gid, Group, Uid, User};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    groups: Vec<u32>,
}

pub(crate) struct Account {
    /// It is `None` for the account that Wakeline itself runs as.
    pub(crate) credentials: Option<Credentials>,
    /// The name and the home folder, unless the user is only a number.
    pub(crate) login: Option<(String, PathBuf)>,
}

impl Account {
    /// Looks up `USER` or `USER:GROUP`, and fails if Wakeline cannot become that.
    pub(crate) fn find(written: &str) -> Result<Self, String> {
        let (name, group) =
            written.split_once(':').map_or((written, None), |(name, group)| (name, Some(group)));
        let number = parse_id(name);
        let user = number.map_or_else(|| User::from_name(name), |uid| User::from_uid(uid.into()));
        let user = user.map_err(|error| format!("cannot look up the user {name}: {error}"))?;
        let uid = user.as_ref().map(|user| user.uid.as_raw()).or(number);
        let uid = uid.ok_or_else(|| format!("there is no user {name}"))?;
        let gid = match group {
            Some(group) => group_id(group)?,
            None => user.as_ref().map_or(uid, |user| user.gid.as_raw()),
        };
        let is_own = uid == Uid::effective().as_raw() && gid == Gid::effective().as_raw();
        if !is_own && !Uid::effective().is_root() {
            return Err(format!("Wakeline has to run as root to start anything as {written}"));
        }
        let groups = user.as_ref().map(|user| groups_of(user, gid)).unwrap_or_default();
        Ok(Self {
            credentials: (!is_own).then_some(Credentials { uid, gid, groups }),
            login: user.map(|user| (user.name, user.dir)),
        })
    }
}

/// To the kernel, the largest number means "no change", which would leave an instance as root.
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn group_id(name: &str) -> Result<u32, String> {
    let by_name = || Some(Group::from_name(name).ok()??.gid.as_raw());
    parse_id(name).or_else(by_name).ok_or_else(|| format!("there is no group {name}"))
}

#[cfg(target_os = "linux")]
fn groups_of(user: &User, gid: u32) -> Vec<u32> {
    let name = std::ffi::CString::new(&*user.name).unwrap_or_default();
    let groups = nix::unistd::getgrouplist(&name, gid.into()).unwrap_or_default();
    groups.into_iter().map(Gid::as_raw).collect()
}

#[cfg(not(target_os = "linux"))]
fn groups_of(_user: &User, _gid: u32) -> Vec<u32> {
    Vec::new()
}

impl Credentials {
    /// Starts `command` under this account. `Command` cannot set the further groups, but on Linux each
    /// thread has credentials of its own, which its child inherits.
    #[cfg(target_os = "linux")]
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        use rustix::thread::{self as this, Gid, Uid};
        let spawn = || {
            this::set_thread_groups(&Vec::from_iter(
                self.groups.iter().copied().map(Gid::from_raw),
            ))?;
            this::set_thread_gid(Gid::from_raw(self.gid))?;
            this::set_thread_uid(Uid::from_raw(self.uid))?;
            command.spawn()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, spawn)?;
            thread.join().map_err(|_| io::ErrorKind::Other)?
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        use std::os::unix::process::CommandExt;
        command.uid(self.uid).gid(self.gid).spawn()
    }
}
