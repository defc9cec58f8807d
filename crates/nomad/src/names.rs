//! The names of Nomad's jobs and namespaces, and how they map to workloads and instances.

use std::fmt;

use wakeline_model::{Ident, InstanceId, Name, RevisionNumber, Start, Workload, WorkloadId};

use crate::client::{env_var, escaped};

const ALL: &str = "*";
const DEFAULT: &str = "default";
const CHILD_INFIX: &str = "/dispatch-wakeline-";

/// The identity of a job in a Nomad cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobKey {
    pub(crate) namespace: String,
    pub(crate) id: String,
}

impl JobKey {
    /// Returns the job's API path below `/v1/`, followed by `tail`.
    pub(crate) fn path(&self, tail: &str) -> String {
        format!("job/{}{tail}", escaped(&self.id))
    }

    /// Returns the prefix of the keys of this job's children. None of them sorts before it.
    pub(crate) fn child_prefix(&self) -> Self {
        Self { namespace: self.namespace.clone(), id: format!("{}{CHILD_INFIX}", self.id) }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            DEFAULT => write!(f, "job {}", self.id.escape_debug()),
            namespace => write!(f, "job {} in namespace {namespace}", self.id.escape_debug()),
        }
    }
}

/// The Nomad namespaces that Wakeline watches.
pub struct Namespaces {
    /// The namespace of Wakeline's variables, and of the jobs of workloads whose own is not watched.
    pub(crate) home: String,
    named: Vec<String>,
    has_all: bool,
}

impl Namespaces {
    /// Watches the `named` namespaces, or `NOMAD_NAMESPACE` if there are none.
    pub fn new(mut named: Vec<String>) -> Self {
        let from_env = env_var("NOMAD_NAMESPACE");
        if named.is_empty() {
            named.push(from_env.clone().unwrap_or(DEFAULT.into()));
        }
        let has_all = named.extract_if(.., |name| name == ALL).count() > 0;
        let home = named
            .first()
            .cloned()
            .or(from_env.filter(|name| name != ALL))
            .unwrap_or(DEFAULT.into());
        Self { home, named, has_all }
    }

    /// Returns the namespaces as Nomad's queries name them.
    pub(crate) fn queried(&self) -> Vec<&str> {
        if self.has_all { vec![ALL] } else { self.named.iter().map(String::as_str).collect() }
    }

    pub(crate) fn contains(&self, namespace: &str) -> bool {
        self.has_all || self.named.iter().any(|name| name == namespace)
    }

    /// Returns Nomad's spelling of a workload's `namespace`, from the named ones and those that are
    /// `known` to have its job.
    pub(crate) fn resolve<'n>(
        &'n self,
        namespace: &Name,
        known: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        let mut all = self.named.iter().map(String::as_str).chain(known);
        all.find(|name| name.to_lowercase() == namespace.as_str())
    }

    /// Returns the key of the job that Wakeline makes for a workload of its own.
    pub(crate) fn own_job(&self, WorkloadId { namespace, name }: &WorkloadId) -> JobKey {
        let watched = self.resolve(namespace, [&*self.home].into_iter());
        let id = if watched.is_some() { name.to_string() } else { format!("{namespace}_{name}") };
        JobKey { namespace: watched.unwrap_or(&self.home).to_owned(), id }
    }
}

/// Returns the job id and the group that the workload adopts as `job/ID[/GROUP]`.
pub(crate) fn adopted(workload: &Workload) -> Option<(&str, Option<&str>)> {
    let rest = workload.run.adopt.as_ref()?.as_str().strip_prefix("job/")?;
    Some(rest.split_once('/').map_or((rest, None), |(id, group)| (id, Some(group))))
}

/// The facts that are encoded in the id of a job that Wakeline has dispatched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChildName {
    pub(crate) parent: JobKey,
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
}

impl ChildName {
    /// Returns the middle of the id. Nomad puts `PARENT/dispatch-` before it, and `-SECONDS-RANDOM` after.
    pub(crate) fn prefix(Start { id, revision, trigger, .. }: &Start) -> String {
        format!("wakeline-{id}-{revision}-{}", trigger.as_ref().map_or("", Ident::as_str))
    }

    pub(crate) fn parse(key: &JobKey) -> Option<Self> {
        let (parent, rest) = key.id.rsplit_once(CHILD_INFIX)?;
        let mut parts = rest.rsplitn(3, '-').nth(2)?.splitn(3, '-');
        Some(Self {
            parent: JobKey { namespace: key.namespace.clone(), id: parent.to_owned() },
            id: InstanceId::from_hex(parts.next()?)?,
            revision: RevisionNumber(parts.next()?.parse().ok()?),
            trigger: parts.next()?.parse().ok(),
        })
    }
}

/// Returns whether `id` is that of a child of a periodic or a parameterized job.
pub(crate) fn is_child(id: &str) -> bool {
    id.contains("/dispatch-") || id.contains("/periodic-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_childs_id_gives_back_its_start() {
        let key = |id: String| JobKey { namespace: "a".into(), id };
        for trigger in [None, Some("slow-queue-2".parse().ok()).flatten()] {
            let id = InstanceId::from_hex("1f").unwrap_or_default();
            let start = Start { id, revision: RevisionNumber(3), run: Default::default(), trigger };
            let child =
                key(format!("a/b/dispatch-{}-1798200000-0a1b2c3d", ChildName::prefix(&start)));
            let Start { id, revision, trigger, .. } = start;
            assert_eq!(
                ChildName::parse(&child),
                Some(ChildName { parent: key("a/b".into()), id, revision, trigger })
            );
        }
        assert_eq!(ChildName::parse(&key("a/dispatch-1798200000-0a1b2c3d".into())), None);
    }
}
