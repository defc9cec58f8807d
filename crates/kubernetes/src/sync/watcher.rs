//! Lists each kind and then watches it.
//!
//! kube's own watcher does not say when it has caught up again, and until then no count may change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;
use wakeline_platform::supervise::spawn_essential;

use crate::cache::{CachedObject, SyncProgress, WatchScope, WatchState};
use crate::client::{Api, Error, JSON, Key, Kind, Priority, parse};
use crate::objects::meta::Object;
use crate::objects::names::Namespaces;
use crate::objects::target;
use crate::state::{ClusterState, SharedState};

/// How long start-up waits for an API server that is starting at the same time.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long start-up waits for a permission that has just been granted to take effect.
const DENIAL_TIMEOUT: Duration = Duration::from_secs(3);
const ADAPTER_PATH: &str = "/apis/apiregistration.k8s.io/v1/apiservices?fieldSelector=metadata.name%3Dv1beta1.external.metrics.k8s.io&";
const PAGE_SIZE: usize = 200;
/// How long one watch request lasts. It is short, because its end proves that the connection is
/// alive.
const WATCH_DURATION: Duration = Duration::from_secs(50);
const SILENCE_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_EVENT_BYTES: u64 = 16 << 20;
const RETRY: Duration = Duration::from_millis(500);
/// The pause after finding that a CRD is not installed, or that a permission is not granted.
const RETRY_OPTIONAL: Duration = Duration::from_secs(5);

struct Watcher {
    scope: WatchScope,
    api: Arc<Api>,
    state: Arc<SharedState>,
    namespaces: Arc<Namespaces>,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Starts a watcher for each scope, and returns once those that matter have listed their objects.
pub(crate) async fn start_watchers(
    api: &Arc<Api>,
    state: &Arc<SharedState>,
    scopes: Vec<WatchScope>,
) -> Result<(), Error> {
    let namespaces = Arc::clone(&state.read().namespaces);
    for scope in scopes {
        state.update(|state| state.set_watch_state(&scope, WatchState::Starting));
        let watcher = Watcher {
            scope,
            api: Arc::clone(api),
            state: Arc::clone(state),
            namespaces: Arc::clone(&namespaces),
        };
        spawn_essential("watches the cluster", watcher.run());
    }
    let started = Instant::now();
    loop {
        let progress = state.read().watches.progress();
        match progress {
            SyncProgress::Synced => return Ok(()),
            // A large cluster takes its time, and each call has a timeout of its own.
            SyncProgress::Listing => state.watches_changed.notified().await,
            SyncProgress::Failed(error) => {
                let is_unavailable = matches!(error, Error::Unavailable(_));
                let deadline =
                    started + if is_unavailable { START_TIMEOUT } else { DENIAL_TIMEOUT };
                if Instant::now() >= deadline {
                    return Err(error);
                }
                let _ = tokio::time::timeout_at(deadline, state.watches_changed.notified()).await;
            }
        }
    }
}

impl Watcher {
    async fn run(self) {
        loop {
            let mut pause = RETRY;
            if let Err(error) = self.list_and_watch().await {
                if self.scope.tolerates(&error) {
                    pause = RETRY_OPTIONAL;
                }
                self.set_state(WatchState::Failed(error));
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn list_and_watch(&self) -> Result<(), Error> {
        let version = self.list().await?;
        self.set_state(WatchState::Running);
        self.watch_from(version).await
    }

    fn set_state(&self, watch_state: WatchState) {
        self.state.update(|state| state.set_watch_state(&self.scope, watch_state));
    }

    /// Returns the path of the scope's objects, ready for more query parameters.
    fn path(&self) -> String {
        match &self.scope {
            WatchScope::Objects(kind, namespace) => kind.collection(namespace) + "?",
            WatchScope::Operator(name) => {
                format!("{}?fieldSelector=metadata.name%3D{name}&", Kind::Deployment.collection(""))
            }
            WatchScope::Adapter => ADAPTER_PATH.into(),
        }
    }

    /// Returns the `Accept` header, which asks for `metadata_kind` where only metadata is needed.
    fn accept(&self, metadata_kind: &str) -> String {
        if self.scope.is_metadata_only() {
            format!("{JSON};as={metadata_kind};g=meta.k8s.io;v=v1")
        } else {
            JSON.into()
        }
    }

    /// Lists the objects into the cache, and returns the version to watch from.
    async fn list(&self) -> Result<String, Error> {
        let is_metadata_only = self.scope.is_metadata_only();
        let limit = if is_metadata_only { 1 } else { PAGE_SIZE };
        let accept = self.accept("PartialObjectMetadataList");
        let mut listed = BTreeSet::new();
        let mut next_page = String::new();
        let version = loop {
            let token: String = form_urlencoded::byte_serialize(next_page.as_bytes()).collect();
            let path = format!("{}limit={limit}&continue={token}", self.path());
            let text = self.api.permit(Priority::Read).await.read(&path, &accept).await?;
            let Page { metadata, items } = parse(&text)?;
            for object in items.into_iter().flatten() {
                listed.insert(self.ingest(object.get(), false)?.0);
            }
            if metadata.r#continue.is_empty() || is_metadata_only {
                break metadata.resource_version;
            }
            next_page = metadata.r#continue;
        };
        self.state.update(|state| self.remove_unlisted(state, &listed));
        Ok(version)
    }

    /// Applies events until the server no longer has the changes since the last one.
    async fn watch_from(&self, mut version: String) -> Result<(), Error> {
        let path = self.path();
        let seconds = WATCH_DURATION.as_secs();
        let silent = |_| Error::Unavailable("a watch has gone silent".into());
        loop {
            let query = format!(
                "watch=1&allowWatchBookmarks=1&timeoutSeconds={seconds}&resourceVersion={version}"
            );
            let mut lines = self
                .api
                .stream(&format!("{path}{query}"), &self.accept("PartialObjectMetadata"))
                .await?;
            let started = Instant::now();
            while let Some(line) =
                tokio::time::timeout(SILENCE_TIMEOUT, lines.next(MAX_EVENT_BYTES))
                    .await
                    .map_err(silent)??
            {
                let Event { r#type, object } = parse(&line)?;
                tracing::debug!("Kubernetes reports {} at {path}", r#type);
                version = match r#type {
                    "ERROR" => return Ok(()),
                    "BOOKMARK" => parse::<Object>(object.get())?.metadata.resource_version,
                    change => self.ingest(object.get(), change == "DELETED")?.1,
                };
            }
            // A server that is stopping ends each watch at once.
            tokio::time::sleep_until(started + RETRY).await;
        }
    }

    /// Applies one object to the cache, and returns its key and version.
    fn ingest(&self, text: &str, is_deleted: bool) -> Result<(Key, String), Error> {
        let meta = parse::<Object>(text)?.metadata;
        let key = match &self.scope {
            WatchScope::Adapter => {
                let spec = parse::<Object<Value>>(text)?.spec;
                let namespace =
                    if is_deleted { None } else { spec["service"]["namespace"].as_str() };
                self.state.update(|state| set_adapter_namespace(state, namespace));
                meta.key(Kind::Other("apiservice".into()))
            }
            WatchScope::Operator(_) => {
                let Object::<target::Spec, target::Status> { spec, status, .. } = parse(text)?;
                let key = meta.key(Kind::Deployment);
                let is_running = !is_deleted && spec.replicas.max(status.replicas) > 0;
                self.state.update(|state| {
                    state.effects.documents_changed |= state.keda.set_operator(&key, is_running)
                });
                key
            }
            WatchScope::Objects(kind, _) => {
                let key = meta.key(kind.clone());
                self.ingest_object(&key, text, is_deleted);
                key
            }
        };
        Ok((key, meta.resource_version))
    }

    fn ingest_object(&self, key: &Key, text: &str, is_deleted: bool) {
        if self.scope.is_metadata_only() {
            self.state.update(|state| state.fetched.invalidate(key));
            return;
        }
        // Even a deleted object is stored first, since its last state says how it ended.
        match CachedObject::parse(&key.kind, text, &self.namespaces) {
            Ok(object) => self.state.update(|state| state.set_object(key, object)),
            Err(error) => tracing::warn!("{key} is passed over: {error}"),
        }
        if is_deleted {
            self.state.update(|state| state.set_object(key, None));
        }
    }

    /// Removes from the cache what a complete list did not have.
    fn remove_unlisted(&self, state: &mut ClusterState, listed: &BTreeSet<Key>) {
        match &self.scope {
            WatchScope::Adapter if listed.is_empty() => set_adapter_namespace(state, None),
            WatchScope::Adapter => {}
            WatchScope::Operator(_) => {
                state.keda.retain_operators(listed);
                state.effects.documents_changed = true;
            }
            WatchScope::Objects(kind, _) if self.scope.is_metadata_only() => {
                state.fetched.invalidate_kind(kind)
            }
            WatchScope::Objects(kind, namespace) => {
                let cached = state.objects.of_kind(kind, namespace).map(|(key, _)| key);
                let unlisted: Vec<_> =
                    cached.filter(|key| !listed.contains(key)).cloned().collect();
                for key in &unlisted {
                    state.set_object(key, None);
                }
            }
        }
    }
}

fn set_adapter_namespace(state: &mut ClusterState, namespace: Option<&str>) {
    state.keda.adapter_namespace = namespace.map(Into::into);
    state.effects.documents_changed = true;
}
