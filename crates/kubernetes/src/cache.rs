//! Wakeline's copy of the cluster, and whom each change to it concerns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use wakeline_model::WorkloadId;

use crate::api::{Error, parse};
use crate::fetch::Fetched;
use crate::housekeeping::HousekeepingTask;
use crate::job::Job;
use crate::keda::KedaObject;
use crate::key::{Key, Kind};
use crate::names::Namespaces;
use crate::object::Object;
use crate::ownership::OwnedGroups;
use crate::pod::Pod;
use crate::status_writer::WriteQueue;
use crate::target::{Autoscaler, Target};
use crate::watcher::Watcher;
use crate::workload_entry::WorkloadEntry;

pub(crate) enum Item {
    Pod(Box<Pod>),
    Job(Box<Job>),
    Target(Box<Target>),
    Autoscaler(Box<Autoscaler>),
    Keda(Box<KedaObject>),
}

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) namespaces: Arc<Namespaces>,
    items: BTreeMap<Key, Item>,
    /// By family: its pods and Jobs, and the autoscalers that are aimed at it.
    relatives: HashMap<Key, BTreeSet<Key>>,
    pub(crate) fetched: BTreeMap<Key, Fetched>,
    /// The feeds that do not run, and why.
    pub(crate) broken: BTreeMap<Watcher, Error>,
    /// The Deployments of KEDA's operator that have or want a pod. `None` while nobody can tell.
    pub(crate) operators: Option<BTreeSet<Key>>,
    pub(crate) adapter_namespace: Option<Arc<str>>,
    pub(crate) holdings: OwnedGroups,
    pub(crate) watches: HashMap<WorkloadId, WorkloadEntry>,
    /// By family.
    pub(crate) watchers: BTreeMap<Key, BTreeSet<WorkloadId>>,
    pub(crate) backlog: WriteQueue,
    pub(crate) effects: Effects,
}

/// What a change has made due, for the engine to set going.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) chores: Vec<(WorkloadId, HousekeepingTask)>,
    pub(crate) documents: bool,
    pub(crate) fetches: bool,
}

impl Item {
    /// `None` for an object that is of no interest.
    pub(crate) fn read(
        kind: &Kind,
        text: &str,
        namespaces: &Namespaces,
    ) -> Result<Option<Self>, Error> {
        Ok(match kind {
            Kind::Pod => Some(Self::Pod(Box::new(parse::<Object<_, _>>(text)?.into()))),
            Kind::Job => Job::new(parse(text)?).map(|job| Self::Job(job.into())),
            Kind::Deployment | Kind::StatefulSet => {
                Some(Self::Target(Box::new(parse::<Object<_, _>>(text)?.into())))
            }
            Kind::Autoscaler => Some(Self::Autoscaler(Box::new(parse::<Object<_>>(text)?.into()))),
            _ => Some(Self::Keda(KedaObject::new(kind, parse(text)?, &namespaces.shared).into())),
        })
    }

    fn family(&self) -> Option<&Key> {
        match self {
            Self::Pod(pod) => pod.family.as_ref(),
            Self::Job(job) => Some(&job.family),
            Self::Autoscaler(autoscaler) => Some(&autoscaler.target),
            Self::Target(_) | Self::Keda(_) => None,
        }
    }

    /// Whether a document that has one would differ with the other.
    fn reads_differently(one: Option<&Self>, other: Option<&Self>) -> bool {
        match (one, other) {
            (Some(Self::Keda(one)), Some(Self::Keda(other))) => one.declared != other.declared,
            (Some(Self::Target(one)), Some(Self::Target(other))) => {
                one.containers != other.containers
            }
            _ => matches!(one.or(other), Some(Self::Keda(_) | Self::Target(_))),
        }
    }
}

impl Cache {
    pub(crate) fn new(namespaces: Arc<Namespaces>) -> Self {
        Self { namespaces, ..Self::default() }
    }

    /// With `None`, the object is gone.
    pub(crate) fn put(&mut self, key: &Key, item: Option<Item>) {
        let before = self.items.remove(key);
        let families = [&before, &item].map(|item| item.as_ref().and_then(Item::family).cloned());
        if let Some(family) = &families[0]
            && self.relatives.get_mut(family).is_some_and(|all| all.remove(key) && all.is_empty())
        {
            self.relatives.remove(family);
        }
        if let Some(family) = &families[1] {
            self.relatives.entry(family.clone()).or_default().insert(key.clone());
        }
        self.effects.documents |= Item::reads_differently(before.as_ref(), item.as_ref());
        if Kind::OF_KEDA.contains(&key.kind) {
            self.backlog.look_at(key);
        }
        let mut concerned: BTreeSet<_> =
            families.into_iter().flatten().chain([key.clone()]).collect();
        for version in before.iter().chain(&item) {
            if let Item::Pod(pod) = version {
                concerned.extend(self.selecting(pod).cloned());
            }
        }
        self.items.extend(item.map(|item| (key.clone(), item)));
        concerned.iter().for_each(|family| self.review_family(family));
    }

    /// The targets of other kinds, which know their pods only by a selector.
    fn selecting<'w>(&'w self, pod: &'w Pod) -> impl Iterator<Item = &'w Key> {
        let others =
            self.watchers.range(Key::new(Kind::Other("".into()), "", "")..).map(|(key, _)| key);
        others.filter(|key| {
            key.namespace == pod.key.namespace
                && self
                    .target(key)
                    .and_then(|target| target.discovered.as_ref())
                    .is_some_and(|found| found.selects(&pod.labels))
        })
    }

    pub(crate) fn review_family(&mut self, family: &Key) {
        for id in self.watchers.get(family).cloned().into_iter().flatten() {
            self.review(&id);
        }
    }

    /// An empty `namespace` is all of them.
    pub(crate) fn all<'w>(
        &'w self,
        kind: &'w Kind,
        namespace: &'w str,
    ) -> impl Iterator<Item = (&'w Key, &'w Item)> {
        let from = self.items.range(Key::new(kind.clone(), namespace, "")..);
        from.take_while(move |(key, _)| {
            key.kind == *kind && (namespace.is_empty() || *key.namespace == *namespace)
        })
    }

    pub(crate) fn all_of_keda<'w>(
        &'w self,
        kind: &'w Kind,
    ) -> impl Iterator<Item = (&'w Key, &'w KedaObject)> {
        self.all(kind, "").filter_map(|(key, item)| match item {
            Item::Keda(object) => Some((key, &**object)),
            _ => None,
        })
    }

    pub(crate) fn target(&self, key: &Key) -> Option<&Target> {
        if let Item::Target(target) = self.items.get(key)? { Some(target) } else { None }
    }

    pub(crate) fn keda(&self, key: &Key) -> Option<&KedaObject> {
        if let Item::Keda(object) = self.items.get(key)? { Some(object) } else { None }
    }

    fn relatives(&self, family: &Key) -> impl Iterator<Item = (&Key, &Item)> + use<'_> {
        self.relatives
            .get(family)
            .into_iter()
            .flatten()
            .filter_map(|key| self.items.get_key_value(key))
    }

    /// Oldest first.
    pub(crate) fn pods<'w>(&'w self, family: &'w Key) -> Vec<&'w Pod> {
        let pod =
            |(_, item): (_, &'w Item)| if let Item::Pod(pod) = item { Some(&**pod) } else { None };
        let mut pods: Vec<_> =
            match self.target(family).and_then(|target| target.discovered.as_ref()) {
                Some(found) => self
                    .all(&Kind::Pod, &family.namespace)
                    .filter_map(pod)
                    .filter(|pod| found.selects(&pod.labels))
                    .collect(),
                None => self.relatives(family).filter_map(pod).collect(),
            };
        pods.sort_by_key(|pod| pod.created);
        pods
    }

    pub(crate) fn jobs(&self, family: &Key) -> impl Iterator<Item = &Job> + use<'_> {
        self.relatives(family)
            .filter_map(|(_, item)| if let Item::Job(job) = item { Some(&**job) } else { None })
    }

    pub(crate) fn autoscalers(
        &self,
        family: &Key,
    ) -> impl Iterator<Item = (&Key, &Autoscaler)> + use<'_> {
        self.relatives(family).filter_map(|(key, item)| match item {
            Item::Autoscaler(autoscaler) => Some((key, &**autoscaler)),
            _ => None,
        })
    }

    /// The Deployments and Jobs that were made from this Wakeline's store, each with its workload.
    pub(crate) fn made_here(&self) -> impl Iterator<Item = (&Key, &WorkloadId)> {
        self.all(&Kind::Deployment, "").chain(self.all(&Kind::Job, "")).filter_map(|(key, item)| {
            let ownership = match item {
                Item::Target(target) => target.ownership.as_ref(),
                Item::Job(job) => job.ownership.as_ref(),
                _ => None,
            };
            ownership
                .filter(|ownership| ownership.home == self.namespaces.home)
                .map(|ownership| (key, &ownership.id))
        })
    }

    /// Where that cannot be known, it is taken to. Anyone may name a Deployment as its operator is named,
    /// so only one counts that is in a namespace which the cluster's administrators have chosen.
    pub(crate) fn keda_runs(&self) -> bool {
        let counts = |key: &Key| {
            *key.namespace == self.namespaces.shared
                || self.adapter_namespace.as_ref() == Some(&key.namespace)
                || matches!(self.broken.get(&Watcher::Adapter), Some(Error::Denied(_)))
        };
        self.operators.as_ref().is_none_or(|all| all.iter().any(counts))
    }

    /// Why the copy cannot be trusted.
    pub(crate) fn outage(&self) -> Option<&Error> {
        self.broken.iter().find(|(feed, why)| !feed.can_do_without(why)).map(|(_, why)| why)
    }
}
