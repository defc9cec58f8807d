//! The task that keeps the cache current.
//!
//! An event only says which container to inspect, so none has to be understood, and a listing makes
//! up for those that were missed.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Semaphore;
use wakeline_platform::Backoff;

use crate::apply::Network;
use crate::cache::Connectivity;
use crate::client::{ContainerId, Error, or_default, url_encode};
use crate::daemon::Daemon;
use crate::source::Publisher;

const RECONNECT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(100), Duration::from_millis(300));
const RELIST_INTERVAL: Duration = Duration::from_mins(1);
const MIN_RELIST_INTERVAL: Duration = Duration::from_secs(2);
/// The most inspections that events cause at once. Further events wait in the stream.
const MAX_INSPECTIONS: usize = 64;
/// The other actions, such as the `exec` of each health check, change nothing that is cached.
const RELEVANT_ACTIONS: &[&str] = &[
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
    actor: Actor,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Actor {
    #[serde(rename = "Id", alias = "ID")]
    id: ContainerId,
    #[serde(rename = "Attributes", deserialize_with = "or_default")]
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    /// A network's event names the container here.
    container: Option<ContainerId>,
}

pub(crate) struct Watcher {
    daemon: Arc<Daemon>,
    network: Arc<Network>,
    publisher: Arc<Publisher>,
    inspections: Arc<Semaphore>,
}

impl Watcher {
    pub(crate) fn new(
        daemon: Arc<Daemon>,
        network: Arc<Network>,
        publisher: Arc<Publisher>,
    ) -> Self {
        Self { daemon, network, publisher, inspections: Arc::new(Semaphore::new(MAX_INSPECTIONS)) }
    }

    /// Watches the daemon for ever, and reconnects after each failure.
    pub(crate) async fn run(self) {
        let mut backoff = RECONNECT_BACKOFF;
        loop {
            let error = match self.watch(&mut backoff).await {
                Ok(()) => {
                    let endpoint = self.daemon.client.endpoint.clone();
                    Error::Unreachable(endpoint, "it ended the stream of events".into())
                }
                Err(error) => error,
            };
            let down = Connectivity::Down(error.to_string().into());
            if self.daemon.cache.lock().set_connectivity(down) {
                tracing::warn!("{error}");
            }
            self.daemon.notify_changed();
            backoff.wait().await;
        }
    }

    /// Fills the cache, and keeps it current until the stream of events ends or a listing fails.
    async fn watch(&self, backoff: &mut Backoff) -> Result<(), Error> {
        let daemon = &self.daemon;
        // The stream opens before the listing, so that no change falls between the two.
        let filters = url_encode(r#"{"type":["container","network"]}"#);
        let mut events =
            daemon.client.get(format!("/events?filters={filters}")).read_lines().await?;
        daemon.relist().await?;
        if let Err(error) = self.network.rejoin().await {
            tracing::warn!("cannot join the network of Wakeline's own containers: {error}");
        }
        if daemon.cache.lock().set_connectivity(Connectivity::Up) {
            tracing::info!("following Docker at {}", daemon.client.endpoint);
        }
        backoff.reset();
        self.publisher.publish();
        daemon.notify_changed();
        let ingest_events = async {
            while let Some(event) = events.next().await? {
                self.ingest(event).await;
            }
            Ok(())
        };
        tokio::select! {
            result = ingest_events => result,
            result = self.run_relist_loop() => result,
        }
    }

    async fn run_relist_loop(&self) -> Result<(), Error> {
        loop {
            tokio::time::sleep(MIN_RELIST_INTERVAL).await;
            let _ = tokio::time::timeout(RELIST_INTERVAL, self.daemon.refresh_failed()).await;
            self.daemon.relist().await?;
        }
    }

    async fn ingest(&self, Event { action, actor }: Event) {
        // What follows the colon is never logged: in an `exec` it is a command, which may hold a
        // password.
        let action = action.split(':').next().unwrap_or_default();
        if !RELEVANT_ACTIONS.contains(&action) {
            return;
        }
        let id = match actor.attributes.container {
            Some(container) if action.ends_with("connect") => container,
            _ => actor.id,
        };
        tracing::debug!("Docker reports {action} of {id}");
        if action == "kill" {
            self.daemon.cache.lock().record_kill(&id);
        }
        let daemon = Arc::clone(&self.daemon);
        let permit = Arc::clone(&self.inspections).acquire_owned().await;
        tokio::spawn(async move {
            // A listing follows a failure.
            let _ = daemon.refresh(&id).await;
            drop(permit);
        });
    }
}
