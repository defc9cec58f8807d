//! Keeps the copy of the containers current. An event only says which one to look at, so none has to
//! be understood, and those that were missed are made up for by a listing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use crate::DockerEngine;
use crate::api::{Error, escaped};
use crate::cache::Connectivity;
use crate::container::{Container, ContainerId, or_default};
use crate::documents::is_known_label;
use crate::launch::Described;

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
const LIST_EVERY: Duration = Duration::from_mins(1);
const LEAST_BETWEEN_LISTINGS: Duration = Duration::from_secs(2);
const INSPECTED_AT_ONCE: usize = 8;
/// Those that are left out, such as the `exec` of each health check, change nothing that is read here.
const NEWS: &[&str] = &[
    "create",
    "start",
    "restart",
    "kill",
    "oom",
    "die",
    "died",
    "stop",
    "pause",
    "unpause",
    "rename",
    "destroy",
    "remove",
    "health_status",
    "connect",
    "disconnect",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Event {
    action: String,
    actor: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    #[serde(rename = "Id", alias = "ID")]
    id: ContainerId,
    #[serde(rename = "Attributes", deserialize_with = "or_default")]
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    /// In a network's event.
    container: Option<ContainerId>,
}

impl DockerEngine {
    pub(crate) async fn follow(self: Arc<Self>) {
        loop {
            let cause = match self.follow_until_gap().await {
                Ok(()) => {
                    Error::Unreachable(self.api.clone(), "it ended the stream of events".into())
                }
                Err(error) => error,
            };
            if self.cache.lock().set_link(Connectivity::Down(cause.to_string().into())) {
                tracing::warn!("{cause}");
            }
            self.changed.send_replace(());
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    async fn follow_until_gap(self: &Arc<Self>) -> Result<(), Error> {
        // Before the listing, so that nothing falls between the two.
        let mut events = self
            .api
            .get(format!("/events?filters={}", escaped(r#"{"type":["container","network"]}"#)))
            .stream()
            .await?;
        self.list().await?;
        if let Err(error) = self.rejoin_network().await {
            tracing::warn!("cannot join the network of Wakeline's own containers: {error}");
        }
        if self.cache.lock().set_link(Connectivity::Up) {
            tracing::info!("following Docker at {}", self.api);
        }
        self.publish_documents();
        self.changed.send_replace(());
        let listings = async {
            loop {
                tokio::time::sleep(LEAST_BETWEEN_LISTINGS).await;
                let _ = tokio::time::timeout(LIST_EVERY, self.needs_relist.notified()).await;
                self.list().await?;
            }
        };
        let news = async {
            while let Some(event) = events.next().await? {
                self.ingest(event).await;
            }
            Ok(())
        };
        tokio::select! {
            ended = news => ended,
            failed = listings => failed,
        }
    }

    async fn ingest(self: &Arc<Self>, Event { action, actor: Named { id, attributes } }: Event) {
        let id = attributes.container.filter(|_| action.ends_with("connect")).unwrap_or(id);
        if !NEWS.contains(&action.split(':').next().unwrap_or_default()) {
            return;
        }
        // The rest of an `exec` event is a command line, which may hold a password.
        tracing::debug!("Docker reports {} of {id}", action.split(':').next().unwrap_or_default());
        if action == "kill" {
            let mut cache = self.cache.lock();
            let mut lives = cache.groups.values().flat_map(|group| group.lives.values());
            if lives.any(|life| life.is_in(&id) && !life.has_ended() && !life.stop.is_cancelled()) {
                cache.signalled.insert(id.clone(), Instant::now());
            }
        }
        let engine = Arc::clone(self);
        let room = Arc::clone(&self.inspections).acquire_owned().await;
        tokio::spawn(async move {
            let _ = (engine.refresh(&id).await, room);
        });
    }

    async fn list(&self) -> Result<(), Error> {
        let ticket = self.cache.lock().ticket();
        let listed: Vec<Named> = self.api.get("/containers/json?all=true").read().await?;
        let mut ids: BTreeSet<_> = listed.into_iter().map(|container| container.id).collect();
        ids.extend(self.cache.lock().containers().map(|container| container.id.clone()));
        let each = async |id: ContainerId| match self.refresh(&id).await {
            Err(error @ Error::Unreachable(..)) => Err(error),
            // One container that the daemon is stuck on must not blind us to the rest.
            _ => Ok(()),
        };
        stream::iter(ids).map(Ok).try_for_each_concurrent(INSPECTED_AT_ONCE, each).await?;
        self.cache.lock().forget_gone(ticket);
        Ok(())
    }

    async fn inspect(&self, id: &ContainerId) -> Result<Container, Error> {
        let described = self.api.get(format!("/containers/{id}/json")).read::<Container>().await?;
        let mut container = described.completed(&self.owner);
        let labels = &container.config.labels;
        if container.tag.is_some() || !labels.keys().any(|key| is_known_label(key)) {
            return Ok(container);
        }
        // Neither its labels nor its image ever change.
        let known = self.cache.lock().container(id).map(|known| known.inherited.clone());
        container.inherited = match known {
            Some(inherited) => inherited,
            None => {
                let image =
                    match self.api.get(format!("/images/{}/json", container.image)).read().await {
                        Err(error) if error.is_not_found() => Described::default(),
                        described => described?,
                    };
                let shared = image
                    .config
                    .labels
                    .into_iter()
                    .filter(|(key, value)| labels.get(key) == Some(value));
                shared.map(|(key, _)| key).collect()
            }
        };
        Ok(container)
    }

    /// Returns when the copy is no older than the call. If it fails, a listing follows.
    pub(crate) async fn refresh(&self, id: &ContainerId) -> Result<(), Error> {
        let ticket = self.cache.lock().ticket();
        let container = match self.inspect(id).await {
            Ok(container) => Some(container),
            Err(error) if error.is_not_found() => None,
            Err(error) => {
                self.needs_relist.notify_one();
                return Err(error);
            }
        };
        self.cache.lock().upsert(id, ticket, container);
        self.changed.send_replace(());
        Ok(())
    }
}
