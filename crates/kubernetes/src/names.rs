//! Wakeline's labels, and the names of the objects that it makes.

use std::sync::Arc;

use wakeline_model::{InstanceId, Volume, Workload, WorkloadId};
use wakeline_platform::{digest, environment};

use crate::key::{Key, Kind};
use crate::object::Meta;

pub(crate) const NAME: &str = "wakeline/name";
pub(crate) const NAMESPACE: &str = "wakeline/namespace";
/// The namespace that keeps the workload's definition.
pub(crate) const HOME: &str = "wakeline/home";
pub(crate) const REVISION: &str = "wakeline/revision";
pub(crate) const INSTANCE: &str = "wakeline/instance";
pub(crate) const TRIGGER: &str = "wakeline/trigger";
/// On the Jobs of Wakeline's own workloads, and on their pods.
pub(crate) const JOB_FAMILY: &str = "wakeline/job";
/// The same for a ScaledJob's, as KEDA has it.
pub(crate) const SCALED_JOB: &str = "scaledjob.keda.sh/name";
const MAX_LABEL: usize = 63;

#[derive(Default)]
pub(crate) struct Namespaces {
    /// Where the store is.
    pub(crate) home: Arc<str>,
    /// Empty for all.
    pub(crate) listed: Vec<String>,
    /// Where a ClusterTriggerAuthentication finds its Secrets.
    pub(crate) shared: String,
}

/// The workload that an object was made for.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub(crate) id: WorkloadId,
    pub(crate) home: Arc<str>,
}

impl Ownership {
    pub(crate) fn of(meta: &Meta) -> Option<Self> {
        let namespace = meta.label(NAMESPACE)?.parse().ok()?;
        let name = meta.label(NAME)?.parse().ok()?;
        Some(Self { id: WorkloadId { namespace, name }, home: meta.label(HOME)?.into() })
    }
}

impl Namespaces {
    pub(crate) fn follows(&self, namespace: &str) -> bool {
        self.listed.is_empty() || self.listed.iter().any(|listed| listed == namespace)
    }

    /// What has a workload's instances: a target, a ScaledJob, or a name that its Jobs share.
    pub(crate) fn family(&self, workload: &Workload) -> Key {
        match workload.run.adopt.as_ref().and_then(|target| target.as_str().split_once('/')) {
            Some((kind, name)) => Key::new(Kind::of_target(kind), self.place(&workload.id).0, name),
            None if workload.kind == wakeline_model::Kind::Job => self.own(Kind::Job, &workload.id),
            None => self.own(Kind::Deployment, &workload.id),
        }
    }

    pub(crate) fn own(&self, kind: Kind, id: &WorkloadId) -> Key {
        let (namespace, name) = self.place(id);
        Key::new(kind, namespace, &shortened(&name, MAX_LABEL))
    }

    /// The values of an own workload's secrets, for its pods.
    pub(crate) fn secret(&self, id: &WorkloadId) -> Key {
        Key::new(
            Kind::Secret,
            self.place(id).0,
            &format!("wakeline.pods.{}.{}", id.namespace, id.name),
        )
    }

    /// The name of the PersistentVolumeClaim.
    pub(crate) fn claim(&self, id: &WorkloadId, volume: &Volume) -> String {
        format!("wakeline.{}.{}.{}", id.namespace, id.name, environment::volume_name(volume))
    }

    /// A workload whose namespace is not followed goes into the first that is.
    fn place<'a>(&'a self, id: &'a WorkloadId) -> (&'a str, String) {
        match (id.namespace.as_str(), self.listed.first()) {
            (namespace, _) if self.follows(namespace) => (namespace, id.name.to_string()),
            ("default", Some(first)) => (first, id.name.to_string()),
            (namespace, first) => {
                (first.map_or(namespace, |first| first), format!("{namespace}-{}", id.name))
            }
        }
    }
}

/// The family that an object's labels put it in.
pub(crate) fn job_family(meta: &Meta) -> Option<Key> {
    let key = |kind, label| Some(Key::new(kind, &meta.namespace, meta.label(label)?));
    key(Kind::ScaledJob, SCALED_JOB).or_else(|| key(Kind::Job, JOB_FAMILY))
}

/// It is the same at each try, so a lost reply makes no second Job.
pub(crate) fn job(family: &Key, id: InstanceId) -> Key {
    let suffix = format!("-{id}");
    family.beside(Kind::Job, &(shortened(&family.name, MAX_LABEL - suffix.len()) + &suffix))
}

fn shortened(name: &str, longest: usize) -> String {
    match name.get(..longest - 9).filter(|_| name.len() > longest) {
        Some(start) => format!("{}-{:08x}", start.trim_end_matches('.'), digest(name) as u32),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_give_jobs_of_different_valid_names() {
        let id = InstanceId::from_hex("ffffffffffffffff").unwrap();
        let name = |end| job(&Key::new(Kind::ScaledJob, "a", &("x".repeat(62) + end)), id).name;
        assert_ne!(name("a"), name("b"));
        assert_eq!(name("a").len(), MAX_LABEL);
    }
}
