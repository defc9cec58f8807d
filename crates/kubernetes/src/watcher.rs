//! Lists each kind and then watches it.
//!
//! kube's own watcher does not say when it has caught up again, and until then no count may change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::{Error, JSON, Priority, parse};
use crate::cache::{Cache, Item};
use crate::key::{Key, Kind};
use crate::names::Namespaces;
use crate::object::Object;
use crate::{KubernetesEngine, target};

const ADAPTERS: &str = "/apis/apiregistration.k8s.io/v1/apiservices?fieldSelector=metadata.name%3Dv1beta1.external.metrics.k8s.io&";
const PAGE: usize = 200;
/// Short, because its end is the proof that the connection is alive.
const WATCH_FOR: Duration = Duration::from_secs(50);
const WATCH_OVERDUE: Duration = Duration::from_mins(1);
const MAX_EVENT: u64 = 16 << 20;
const RETRY: Duration = Duration::from_millis(500);
/// For a CRD that is not installed, or a right that is not granted.
const RETRY_OPTIONAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Watcher {
    /// In one namespace, or with an empty name in all.
    Objects(Kind, Arc<str>),
    /// The Deployments of this name, in any namespace.
    Operator(Arc<str>),
    /// The registration of KEDA's metrics adapter, which says where KEDA is installed.
    Adapter,
}

#[derive(Deserialize)]
struct Page<'t> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'t RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'t> {
    r#type: &'t str,
    #[serde(borrow)]
    object: &'t RawValue,
}

impl Watcher {
    pub(crate) fn all(namespaces: &Namespaces, operator: Option<&str>) -> Vec<Self> {
        let built_in =
            [Kind::Pod, Kind::Job, Kind::Deployment, Kind::StatefulSet, Kind::Autoscaler];
        let kinds = built_in.into_iter().chain(Kind::OF_KEDA).chain(Kind::ON_DEMAND);
        let feeds = kinds.flat_map(|kind| match &namespaces.listed[..] {
            listed @ [_, ..] if kind != Kind::ClusterAuthentication => listed
                .iter()
                .map(|namespace| Self::Objects(kind.clone(), namespace.as_str().into()))
                .collect(),
            _ => vec![Self::Objects(kind, "".into())],
        });
        feeds
            .chain(
                operator.into_iter().flat_map(|name| [Self::Operator(name.into()), Self::Adapter]),
            )
            .collect()
    }

    /// What is known from it stays, since a server that is starting gives these answers too.
    pub(crate) fn can_do_without(&self, why: &Error) -> bool {
        self.is_hint()
            || (self.is_optional() && matches!(why, Error::NotFound(_) | Error::Denied(_)))
    }

    pub(crate) fn is_optional(&self) -> bool {
        !matches!(self, Self::Objects(kind, _) if !Kind::OF_KEDA.contains(kind) && !self.is_hint())
    }

    /// It only says which object to read again.
    fn is_hint(&self) -> bool {
        matches!(self, Self::Objects(kind, _) if Kind::ON_DEMAND.contains(kind))
    }

    fn path(&self) -> String {
        match self {
            Self::Objects(kind, namespace) => kind.collection(namespace) + "?",
            Self::Operator(name) => {
                format!("{}?fieldSelector=metadata.name%3D{name}&", Kind::Deployment.collection(""))
            }
            Self::Adapter => ADAPTERS.into(),
        }
    }

    fn accept(&self, shape: &str) -> String {
        if self.is_hint() { format!("{JSON};as={shape};g=meta.k8s.io;v=v1") } else { JSON.into() }
    }
}

impl KubernetesEngine {
    pub(crate) async fn follow(self: Arc<Self>, feed: Watcher) {
        loop {
            let outcome = match self.list(&feed).await {
                Ok(version) => {
                    self.edit(|cache| cache.set_broken(&feed, None));
                    self.watch_from(&feed, version).await
                }
                Err(error) => Err(error),
            };
            let is_optional = outcome.as_ref().is_err_and(|why| feed.can_do_without(why));
            if let Err(error) = outcome {
                self.edit(|cache| cache.set_broken(&feed, Some(error)));
            }
            tokio::time::sleep(if is_optional { RETRY_OPTIONAL } else { RETRY }).await;
        }
    }

    /// Returns the version to watch from.
    async fn list(&self, feed: &Watcher) -> Result<String, Error> {
        let mut listed = BTreeSet::new();
        let mut next = String::new();
        let limit = if feed.is_hint() { 1 } else { PAGE };
        let accept = feed.accept("PartialObjectMetadataList");
        let version = loop {
            let token: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            let path = format!("{}limit={limit}&continue={token}", feed.path());
            let text = self.api.turn(Priority::Reading).await.read(&path, &accept).await?;
            let Page { metadata, items } = parse(&text)?;
            for object in items.into_iter().flatten() {
                listed.insert(self.ingest(feed, object.get(), false)?.0);
            }
            if metadata.r#continue.is_empty() || feed.is_hint() {
                break metadata.resource_version;
            }
            next = metadata.r#continue;
        };
        self.edit(|cache| cache.keep_only(feed, &listed));
        Ok(version)
    }

    /// Returns when the server no longer has the changes since the last one.
    async fn watch_from(&self, feed: &Watcher, mut version: String) -> Result<(), Error> {
        loop {
            let path = feed.path();
            let seconds = WATCH_FOR.as_secs();
            let path = format!(
                "{path}watch=1&allowWatchBookmarks=1&timeoutSeconds={seconds}&resourceVersion={version}"
            );
            let mut lines = self.api.stream(&path, &feed.accept("PartialObjectMetadata")).await?;
            let began = tokio::time::Instant::now();
            let overdue = |_| Error::Unanswered("a watch has gone silent".into());
            while let Some(line) = tokio::time::timeout(WATCH_OVERDUE, lines.next(MAX_EVENT))
                .await
                .map_err(overdue)??
            {
                let Event { r#type, object } = parse(&line)?;
                tracing::debug!("Kubernetes reports {} at {}", r#type, feed.path());
                version = match r#type {
                    "ERROR" => return Ok(()),
                    "BOOKMARK" => parse::<Object>(object.get())?.metadata.resource_version,
                    change => self.ingest(feed, object.get(), change == "DELETED")?.1,
                };
            }
            // A server that is stopping ends each watch at once.
            tokio::time::sleep_until(began + RETRY).await;
        }
    }

    /// Returns the object's key and version.
    fn ingest(&self, feed: &Watcher, text: &str, is_gone: bool) -> Result<(Key, String), Error> {
        let meta = parse::<Object>(text)?.metadata;
        if *feed == Watcher::Adapter {
            let spec = parse::<Object<Value>>(text)?.spec;
            let namespace = spec["service"]["namespace"].as_str().filter(|_| !is_gone);
            self.edit(|cache| cache.note_adapter(namespace));
            return Ok((meta.key(Kind::Other("apiservice".into())), meta.resource_version));
        }
        let Watcher::Objects(kind, _) = feed else {
            let Object::<target::Spec, target::Status> { spec, status, .. } = parse(text)?;
            let key = meta.key(Kind::Deployment);
            self.edit(|cache| {
                cache.note_operator(&key, !is_gone && spec.replicas.max(status.replicas) > 0)
            });
            return Ok((key, meta.resource_version));
        };
        let key = meta.key(kind.clone());
        match (!feed.is_hint()).then(|| Item::read(kind, text, &self.namespaces)) {
            None => self.edit(|cache| cache.invalidate(&key)),
            // Its last state tells how it ended.
            Some(Ok(item)) => self.edit(|cache| cache.put(&key, item)),
            Some(Err(error)) => tracing::warn!("{key} is passed over: {error}"),
        }
        if is_gone && !feed.is_hint() {
            self.edit(|cache| cache.put(&key, None));
        }
        Ok((key, meta.resource_version))
    }
}

impl Cache {
    fn set_broken(&mut self, feed: &Watcher, why: Option<Error>) {
        let was_out = self.outage().is_some();
        let before = self.broken.remove(feed);
        if let Some(Error::Denied(why)) = why.as_ref().filter(|why| feed.can_do_without(why))
            && !matches!(before, Some(Error::Denied(_)))
        {
            let effect = if matches!(feed, Watcher::Operator(_)) {
                "; KEDA is taken to be running"
            } else {
                ""
            };
            tracing::warn!("{why}{effect}");
        }
        self.broken.extend(why.map(|why| (feed.clone(), why)));
        if was_out != self.outage().is_some() {
            self.effects.documents = true;
            self.watches.values().for_each(|watch| watch.notifier.notify_one());
        }
    }

    fn note_operator(&mut self, key: &Key, runs: bool) {
        let all = self.operators.get_or_insert_default();
        self.effects.documents |= if runs { all.insert(key.clone()) } else { all.remove(key) };
    }

    fn note_adapter(&mut self, namespace: Option<&str>) {
        self.adapter_namespace = namespace.map(Into::into);
        self.effects.documents = true;
    }

    /// After a listing.
    fn keep_only(&mut self, feed: &Watcher, listed: &BTreeSet<Key>) {
        match feed {
            Watcher::Adapter if listed.is_empty() => self.note_adapter(None),
            Watcher::Adapter => {}
            Watcher::Operator(_) => {
                self.operators.get_or_insert_default().retain(|key| listed.contains(key));
                self.effects.documents = true;
            }
            Watcher::Objects(kind, _) if feed.is_hint() => {
                self.invalidate_where(|key| key.kind == *kind)
            }
            Watcher::Objects(kind, namespace) => {
                let gone = self
                    .all(kind, namespace)
                    .map(|(key, _)| key)
                    .filter(|key| !listed.contains(key));
                gone.cloned().collect::<Vec<_>>().iter().for_each(|key| self.put(key, None));
            }
        }
    }
}
