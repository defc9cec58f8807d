//! The limits on an instance's CPU and memory, as control groups below Wakeline's own.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use wakeline_model::Run;

/// In version 2 a group has either processes or limited children. So Wakeline has to be in a leaf
/// with this name, which systemd's `DelegateSubgroup` makes, and the instances are its siblings.
const OWN_LEAF: &str = "wakeline";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel takes no smaller quota.
const MIN_CPU_QUOTA_MICROS: u64 = 1000;

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Millicores(u32),
    MemoryBytes(u64),
}

/// The place in one hierarchy where groups can be made.
#[derive(Debug, PartialEq, Eq)]
struct Hierarchy {
    parent: PathBuf,
    /// The group that Wakeline is in.
    own: PathBuf,
    is_unified: bool,
}

/// One group of an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    path: PathBuf,
    /// The group that the shim goes back to.
    home: PathBuf,
    /// The files to write, in order. One that is missing is for swap, which not every kernel counts.
    settings: Vec<(String, String)>,
}

static CPU: LazyLock<Result<Hierarchy, String>> = LazyLock::new(|| Hierarchy::open("cpu"));
static MEMORY: LazyLock<Result<Hierarchy, String>> = LazyLock::new(|| Hierarchy::open("memory"));

impl Limit {
    /// Returns the limits of `run`. What describes a container has its platform's reservations in
    /// those settings, which are no limits.
    pub(crate) fn all_of(run: &Run) -> impl Iterator<Item = Self> {
        let cpu = run.millicores.map(|millicores| Self::Millicores(millicores.get()));
        let memory = run.memory_bytes.map(|bytes| Self::MemoryBytes(bytes.get()));
        cpu.into_iter().chain(memory).filter(|_| !run.is_contained())
    }

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Millicores(_) => "run.cpu",
            Self::MemoryBytes(_) => "run.memory",
        }
    }

    /// Returns the group that enforces it for an instance, or why there can be none.
    pub(crate) fn cgroup(self, name: &str) -> Result<Cgroup, &'static str> {
        let hierarchy = match self {
            Self::Millicores(_) => CPU.as_ref(),
            Self::MemoryBytes(_) => MEMORY.as_ref(),
        };
        hierarchy.map(|hierarchy| hierarchy.cgroup(name, self)).map_err(String::as_str)
    }
}

impl Hierarchy {
    fn open(controller: &str) -> Result<Self, String> {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let hierarchy = Self::find(Path::new("/sys/fs/cgroup"), &membership, controller)?;
        let parent = &hierarchy.parent;
        let prepare = || {
            if hierarchy.is_unified {
                fs::write(parent.join("cgroup.subtree_control"), format!("+{controller}"))?;
            }
            let trial = parent.join(format!("wakeline-{}", std::process::id()));
            fs::create_dir(&trial).and_then(|()| fs::remove_dir(trial))
        };
        prepare()
            .map_err(|error| format!("cannot make a cgroup in {}: {error}", parent.display()))?;
        Ok(hierarchy)
    }

    /// Finds the hierarchy that has `controller`. `membership` is the text of `/proc/self/cgroup`.
    fn find(root: &Path, membership: &str, controller: &str) -> Result<Self, String> {
        let groups = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        if let Some((_, path)) =
            groups.clone().find(|(names, _)| names.split(',').any(|name| name == controller))
        {
            let own = root.join(controller).join(path);
            return Ok(Self { parent: own.clone(), own, is_unified: false });
        }
        let (_, path) = groups
            .clone()
            .find(|(names, _)| names.is_empty())
            .ok_or("this system has no cgroups")?;
        let own = root.join(path);
        let parent = match own.parent() {
            Some(parent) if own.ends_with(OWN_LEAF) => parent.to_owned(),
            _ if path.is_empty() => own.clone(),
            _ => return Err("no cgroup is delegated to Wakeline".into()),
        };
        Ok(Self { parent, own, is_unified: true })
    }

    fn cgroup(&self, name: &str, limit: Limit) -> Cgroup {
        let quota = |millicores| {
            (u64::from(millicores) * CPU_PERIOD_MICROS / 1000).max(MIN_CPU_QUOTA_MICROS)
        };
        let settings = match (limit, self.is_unified) {
            (Limit::Millicores(millicores), true) => {
                vec![("cpu.max", format!("{} {CPU_PERIOD_MICROS}", quota(millicores)))]
            }
            (Limit::Millicores(millicores), false) => vec![
                ("cpu.cfs_period_us", CPU_PERIOD_MICROS.to_string()),
                ("cpu.cfs_quota_us", quota(millicores).to_string()),
            ],
            (Limit::MemoryBytes(bytes), true) => {
                vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())]
            }
            (Limit::MemoryBytes(bytes), false) => vec![
                ("memory.limit_in_bytes", bytes.to_string()),
                ("memory.memsw.limit_in_bytes", bytes.to_string()),
            ],
        };
        Cgroup {
            path: self.parent.join(name),
            home: self.own.clone(),
            settings: settings.into_iter().map(|(file, value)| (file.into(), value)).collect(),
        }
    }
}

impl Cgroup {
    /// Makes the group, and moves this process into it, so that its next child begins there.
    pub(crate) fn enter(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        for (file, value) in &self.settings {
            let file = self.path.join(file);
            if file.exists() {
                fs::write(file, value)?;
            }
        }
        join(&self.path)
    }

    pub(crate) fn leave(&self) -> io::Result<()> {
        join(&self.home)
    }

    /// Returns whether the kernel has killed a process of it for want of memory.
    pub(crate) fn has_run_out_of_memory(&self) -> bool {
        let files = ["memory.events", "memory.oom_control"]
            .map(|file| fs::read_to_string(self.path.join(file)));
        let mut lines = files.iter().flatten().flat_map(|text| text.lines());
        lines.any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    pub(crate) fn remove(&self) {
        // In version 2 both limits have one group, so the second removal finds nothing.
        let _ = fs::remove_dir(&self.path);
    }
}

fn join(group: &Path) -> io::Result<()> {
    fs::write(group.join("cgroup.procs"), std::process::id().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(membership: &str, controller: &str) -> Result<Hierarchy, String> {
        Hierarchy::find(Path::new("/c"), membership, controller)
    }

    #[test]
    fn in_version_2_the_instances_are_beside_a_leaf_that_is_delegated() {
        let hierarchy = find("0::/system.slice/wakeline.service/wakeline\n", "cpu").unwrap();
        let Cgroup { path, home, settings } = hierarchy.cgroup("app", Limit::Millicores(1500));
        assert_eq!(path, Path::new("/c/system.slice/wakeline.service/app"));
        assert_eq!(home, Path::new("/c/system.slice/wakeline.service/wakeline"));
        assert_eq!(settings, [("cpu.max".into(), "150000 100000".into())]);
        assert!(find("0::/user.slice/session-1.scope\n", "cpu").unwrap_err().contains("delegated"));
    }

    #[test]
    fn in_version_1_each_controller_has_its_own_place() {
        let membership = "3:cpuset:/\n2:cpu,cpuacct:/a\n1:memory:/b\n0::/\n";
        let parents = ["cpu", "memory"].map(|name| find(membership, name).unwrap().parent);
        assert_eq!(parents, [Path::new("/c/cpu/a"), Path::new("/c/memory/b")]);
        assert!(find("", "cpu").is_err());
    }
}
