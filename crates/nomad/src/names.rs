//! Which of Nomad's jobs a workload is.

use std::fmt;

use wakeline_model::{Ident, InstanceId, Name, RevisionNumber, Start, Workload, WorkloadId};

use crate::api::escaped;
use crate::connection::variable;

const ALL: &str = "*";
const USUAL: &str = "default";
const CHILD_MARK: &str = "/dispatch-wakeline-";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobKey {
    pub(crate) namespace: String,
    pub(crate) id: String,
}

impl JobKey {
    /// Below `/v1/`.
    pub(crate) fn path(&self, tail: &str) -> String {
        format!("job/{}{tail}", escaped(&self.id))
    }

    /// No child of this job sorts before it, and each starts with its id.
    pub(crate) fn first_child(&self) -> Self {
        Self { namespace: self.namespace.clone(), id: format!("{}{CHILD_MARK}", self.id) }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            USUAL => write!(f, "job {}", self.id.escape_debug()),
            namespace => write!(f, "job {} in namespace {namespace}", self.id.escape_debug()),
        }
    }
}

/// Those that are followed.
pub struct Namespaces {
    /// It has Wakeline's variables, and the jobs of workloads whose own namespace is not followed.
    pub(crate) home: String,
    named: Vec<String>,
    has_all: bool,
}

impl Namespaces {
    /// With none given, it is `NOMAD_NAMESPACE`.
    pub fn new(mut named: Vec<String>) -> Self {
        let own = variable("NOMAD_NAMESPACE");
        if named.is_empty() {
            named.push(own.clone().unwrap_or(USUAL.into()));
        }
        let has_all = named.extract_if(.., |name| name == ALL).count() > 0;
        let home = named.first().cloned().or(own.filter(|own| own != ALL)).unwrap_or(USUAL.into());
        Self { home, named, has_all }
    }

    /// As Nomad's queries name them.
    pub(crate) fn queried(&self) -> Vec<&str> {
        if self.has_all { vec![ALL] } else { self.named.iter().map(String::as_str).collect() }
    }

    pub(crate) fn has(&self, namespace: &str) -> bool {
        self.has_all || self.named.iter().any(|name| name == namespace)
    }

    /// Where a workload of `namespace` is, given the namespaces that are `known` to have its job.
    pub(crate) fn of<'n>(
        &'n self,
        namespace: &Name,
        known: impl Iterator<Item = &'n str>,
    ) -> Option<&'n str> {
        let mut all = self.named.iter().map(String::as_str).chain(known);
        all.find(|name| name.to_lowercase() == namespace.as_str())
    }

    /// The job of a workload that is Wakeline's own.
    pub(crate) fn own_job(&self, WorkloadId { namespace, name }: &WorkloadId) -> JobKey {
        let there = self.of(namespace, [&*self.home].into_iter());
        let id = if there.is_some() { name.to_string() } else { format!("{namespace}_{name}") };
        JobKey { namespace: there.unwrap_or(&self.home).to_owned(), id }
    }
}

/// The id and the group in `job/ID[/GROUP]`.
pub(crate) fn adopted(workload: &Workload) -> Option<(&str, Option<&str>)> {
    let rest = workload.run.adopt.as_ref()?.as_str().strip_prefix("job/")?;
    Some(rest.split_once('/').map_or((rest, None), |(id, group)| (id, Some(group))))
}

/// What the id of a dispatched job says of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChildName {
    pub(crate) parent: JobKey,
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
}

impl ChildName {
    /// Nomad puts `PARENT/dispatch-` before it, and `-SECONDS-RANDOM` after.
    pub(crate) fn prefix(Start { id, revision, trigger, .. }: &Start) -> String {
        format!("wakeline-{id}-{revision}-{}", trigger.as_ref().map_or("", Ident::as_str))
    }

    pub(crate) fn of(key: &JobKey) -> Option<Self> {
        let (parent, rest) = key.id.rsplit_once(CHILD_MARK)?;
        let mut parts = rest.rsplitn(3, '-').nth(2)?.splitn(3, '-');
        Some(Self {
            parent: JobKey { namespace: key.namespace.clone(), id: parent.to_owned() },
            id: InstanceId::from_hex(parts.next()?)?,
            revision: RevisionNumber(parts.next()?.parse().ok()?),
            trigger: parts.next()?.parse().ok(),
        })
    }
}

/// Whether it is a launch of a periodic or a parameterized job.
pub(crate) fn is_launch(id: &str) -> bool {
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
                ChildName::of(&child),
                Some(ChildName { parent: key("a/b".into()), id, revision, trigger })
            );
        }
        assert_eq!(ChildName::of(&key("a/dispatch-1798200000-0a1b2c3d".into())), None);
    }
}
