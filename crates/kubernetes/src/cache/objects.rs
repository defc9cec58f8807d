//! The cached objects, indexed by key and by owner.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wakeline_model::WorkloadId;

use crate::client::{Error, Key, Kind, parse};
use crate::objects::job::Job;
use crate::objects::keda::KedaObject;
use crate::objects::meta::Object;
use crate::objects::names::Namespaces;
use crate::objects::pod::Pod;
use crate::objects::target::{Autoscaler, Target};

pub(crate) enum CachedObject {
    Pod(Box<Pod>),
    Job(Box<Job>),
    Target(Box<Target>),
    Autoscaler(Box<Autoscaler>),
    Keda(Box<KedaObject>),
}

#[derive(Default)]
pub(crate) struct ObjectCache {
    objects: BTreeMap<Key, CachedObject>,
    /// The pods and Jobs of each owner, and the autoscalers that point at it.
    children: HashMap<Key, BTreeSet<Key>>,
}

impl CachedObject {
    /// Parses an object of a watched kind. Returns `None` for one that is of no interest.
    pub(crate) fn parse(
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
            _ => {
                let object = KedaObject::new(kind, parse(text)?, &namespaces.cluster_objects);
                Some(Self::Keda(object.into()))
            }
        })
    }

    pub(crate) fn owner(&self) -> Option<&Key> {
        match self {
            Self::Pod(pod) => pod.owner.as_ref(),
            Self::Job(job) => Some(&job.owner),
            Self::Autoscaler(autoscaler) => Some(&autoscaler.target),
            Self::Target(_) | Self::Keda(_) => None,
        }
    }

    pub(crate) fn as_pod(&self) -> Option<&Pod> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }

    /// Returns whether replacing `old` with `new` can change a document.
    pub(crate) fn affects_documents(old: Option<&Self>, new: Option<&Self>) -> bool {
        match (old, new) {
            (Some(Self::Keda(old)), Some(Self::Keda(new))) => old.config != new.config,
            (Some(Self::Target(old)), Some(Self::Target(new))) => {
                old.containers.as_ref().map(|json| json.get())
                    != new.containers.as_ref().map(|json| json.get())
            }
            _ => matches!(old.or(new), Some(Self::Keda(_) | Self::Target(_))),
        }
    }
}

impl ObjectCache {
    pub(crate) fn insert(&mut self, key: Key, object: CachedObject) {
        if let Some(owner) = object.owner() {
            self.children.entry(owner.clone()).or_default().insert(key.clone());
        }
        self.objects.insert(key, object);
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<CachedObject> {
        let object = self.objects.remove(key)?;
        if let Some(owner) = object.owner()
            && let Some(children) = self.children.get_mut(owner)
        {
            children.remove(key);
            if children.is_empty() {
                self.children.remove(owner);
            }
        }
        Some(object)
    }

    /// Returns the objects of one kind. An empty `namespace` means all namespaces.
    pub(crate) fn of_kind<'a>(
        &'a self,
        kind: &'a Kind,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a CachedObject)> {
        self.objects.range(Key::new(kind.clone(), namespace, "")..).take_while(move |(key, _)| {
            key.kind == *kind && (namespace.is_empty() || *key.namespace == *namespace)
        })
    }

    pub(crate) fn keda_of_kind<'a>(
        &'a self,
        kind: &'a Kind,
    ) -> impl Iterator<Item = (&'a Key, &'a KedaObject)> {
        self.of_kind(kind, "").filter_map(|(key, object)| match object {
            CachedObject::Keda(object) => Some((key, &**object)),
            _ => None,
        })
    }

    /// Returns the keys of all of KEDA's objects.
    pub(crate) fn keda_keys(&self) -> Vec<Key> {
        let kinds = Kind::KEDA;
        kinds.iter().flat_map(|kind| self.of_kind(kind, "")).map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn target(&self, key: &Key) -> Option<&Target> {
        if let CachedObject::Target(target) = self.objects.get(key)? { Some(target) } else { None }
    }

    pub(crate) fn keda(&self, key: &Key) -> Option<&KedaObject> {
        if let CachedObject::Keda(object) = self.objects.get(key)? { Some(object) } else { None }
    }

    fn children(&self, owner: &Key) -> impl Iterator<Item = (&Key, &CachedObject)> + use<'_> {
        let keys = self.children.get(owner).into_iter().flatten();
        keys.filter_map(|key| self.objects.get_key_value(key))
    }

    /// Returns whether `target` is of a kind that finds its pods by a selector, and selects `pod`.
    pub(crate) fn selects(&self, target: &Key, pod: &Pod) -> bool {
        target.namespace == pod.key.namespace
            && self
                .target(target)
                .and_then(|target| target.discovered.as_ref())
                .is_some_and(|discovered| discovered.selects(&pod.labels))
    }

    /// Returns the pods of `owner`, oldest first.
    pub(crate) fn pods<'a>(&'a self, owner: &'a Key) -> Vec<&'a Pod> {
        let mut pods: Vec<_> =
            match self.target(owner).and_then(|target| target.discovered.as_ref()) {
                Some(discovered) => self
                    .of_kind(&Kind::Pod, &owner.namespace)
                    .filter_map(|(_, object)| object.as_pod())
                    .filter(|pod| discovered.selects(&pod.labels))
                    .collect(),
                None => self.children(owner).filter_map(|(_, object)| object.as_pod()).collect(),
            };
        pods.sort_by_key(|pod| pod.created);
        pods
    }

    pub(crate) fn jobs(&self, owner: &Key) -> impl Iterator<Item = &Job> + use<'_> {
        self.children(owner).filter_map(|(_, object)| match object {
            CachedObject::Job(job) => Some(&**job),
            _ => None,
        })
    }

    pub(crate) fn autoscalers(
        &self,
        target: &Key,
    ) -> impl Iterator<Item = (&Key, &Autoscaler)> + use<'_> {
        self.children(target).filter_map(|(key, object)| match object {
            CachedObject::Autoscaler(autoscaler) => Some((key, &**autoscaler)),
            _ => None,
        })
    }

    /// Returns the Deployments and Jobs that were made from the store in the namespace `home`, each
    /// with its workload.
    pub(crate) fn made_from<'a>(
        &'a self,
        home: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a WorkloadId)> {
        let candidates = self.of_kind(&Kind::Deployment, "").chain(self.of_kind(&Kind::Job, ""));
        candidates.filter_map(move |(key, object)| {
            let made_for = match object {
                CachedObject::Target(target) => target.made_for.as_ref()?,
                CachedObject::Job(job) => job.made_for.as_ref()?,
                _ => return None,
            };
            if *made_for.home == *home { Some((key, &made_for.id)) } else { None }
        })
    }
}
