//! The daemon's client paired with the cache, and the requests that refresh that cache.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use wakeline_platform::StoreError;

use crate::cache::Cache;
use crate::client::{
    Client, Container, ContainerId, Endpoint, Error, Image, has_session, is_known_label,
};
use crate::store::ProjectStore;

/// The most containers that a listing inspects at once.
const LIST_CONCURRENCY: usize = 8;

pub(crate) struct Daemon {
    pub(crate) client: Client,
    /// The id that tells this Wakeline's containers from another's.
    pub(crate) owner: String,
    pub(crate) cache: Mutex<Cache>,
    store: ProjectStore,
    changed: watch::Sender<()>,
    refresh_failed: Notify,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerSummary {
    #[serde(rename = "Id", alias = "ID")]
    id: ContainerId,
}

impl Daemon {
    pub(crate) fn new(
        endpoint: Endpoint,
        owner: String,
        cache: Cache,
        store: ProjectStore,
    ) -> Self {
        Self {
            client: Client::new(endpoint),
            owner,
            cache: Mutex::new(cache),
            store,
            changed: watch::Sender::new(()),
            refresh_failed: Notify::new(),
        }
    }

    /// Returns a channel that signals each refresh of a container, and each change of connectivity.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn notify_changed(&self) {
        self.changed.send_replace(());
    }

    /// Stores what has changed of the projects. A failure is logged, and made up for by a later call.
    pub(crate) async fn save(&self) -> Result<(), StoreError> {
        self.store.save(&self.cache).await
    }

    /// Waits until a refresh has failed, after which only a listing makes the cache right again.
    pub(crate) async fn refresh_failed(&self) {
        self.refresh_failed.notified().await;
    }

    /// Sends a command such as `start` or `pause` to a container, and refreshes it even on failure.
    pub(crate) async fn command(&self, id: &ContainerId, command: &str) -> Result<(), Error> {
        let sent = self.client.post(format!("/containers/{id}/{command}")).send().await;
        let refreshed = self.refresh(id).await;
        sent.and(refreshed)
    }

    /// Inspects a container. On success, its cached state is no older than this call.
    pub(crate) async fn refresh(&self, id: &ContainerId) -> Result<(), Error> {
        let seq = self.cache.lock().next_seq();
        let container = match self.inspect(id).await {
            Ok(container) => Some(container),
            Err(error) if error.is_not_found() => None,
            Err(error) => {
                self.refresh_failed.notify_one();
                return Err(error);
            }
        };
        self.cache.lock().upsert(id, seq, container);
        self.notify_changed();
        Ok(())
    }

    /// Refreshes every container that the daemon lists or that the cache holds.
    pub(crate) async fn relist(&self) -> Result<(), Error> {
        let seq = self.cache.lock().next_seq();
        let listed: Vec<ContainerSummary> =
            self.client.get("/containers/json?all=true").read_json().await?;
        let mut ids: BTreeSet<_> = listed.into_iter().map(|container| container.id).collect();
        {
            let cache = self.cache.lock();
            ids.extend(cache.containers().map(|container| container.id.clone()));
            ids.extend(cache.projects.container_ids().cloned());
        }
        let refresh = async |id: ContainerId| match self.refresh(&id).await {
            Err(error @ Error::Unreachable(..)) => Err(error),
            // One container that the daemon is stuck on must not hide the rest.
            _ => Ok(()),
        };
        stream::iter(ids).map(Ok).try_for_each_concurrent(LIST_CONCURRENCY, refresh).await?;
        self.cache.lock().drop_tombstones(seq);
        Ok(())
    }

    async fn inspect(&self, id: &ContainerId) -> Result<Container, Error> {
        let mut container: Container =
            self.client.get(format!("/containers/{id}/json")).read_json().await?;
        container.derive_fields(&self.owner);
        let has_known_label = container.config.labels.keys().any(|key| is_known_label(key));
        if container.tag.is_none() && (has_known_label || container.compose_origin().is_some()) {
            // Neither its labels nor its image ever change.
            let cached = self.cache.lock().container(id).map(|old| old.inherited_labels.clone());
            container.inherited_labels = match cached {
                Some(labels) => labels,
                None => self.inherited_labels(&container).await?,
            };
        }
        container.has_session = has_session(&self.client, &container).await;
        if self.client.is_podman() && !container.is_up() && container.tag.is_none() {
            container.was_told_to_stop = self.was_told_to_stop(id).await?;
        }
        Ok(container)
    }

    /// Asks Podman, whose events do not always tell a stop from an exit.
    async fn was_told_to_stop(&self, id: &ContainerId) -> Result<bool, Error> {
        match self
            .client
            .get_from_podman(format!("/containers/{id}/json"))
            .read_json::<Value>()
            .await
        {
            Ok(description) => Ok(description["State"]["StoppedByUser"] == true),
            // A socket proxy may pass only Docker's part of the API.
            Err(Error::Refused(..)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn inherited_labels(&self, container: &Container) -> Result<BTreeSet<String>, Error> {
        let path = format!("/images/{}/json", container.image);
        let image = match self.client.get(path).read_json().await {
            Err(error) if error.is_not_found() => Image::default(),
            result => result?,
        };
        let labels = image.config.labels.into_iter();
        let inherited = labels.filter(|(key, value)| container.label(key) == Some(value.as_str()));
        Ok(inherited.map(|(key, _)| key).collect())
    }
}
