//! The task that keeps the cache current.
//!
//! Most events only say which container to inspect, and a listing makes up for those that were
//! missed. Only events tell who stopped a container and why one was removed, so those from before
//! the stream was opened are asked for too.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wakeline_model::Time;
use wakeline_platform::{Backoff, clock};

use crate::apply::Network;
use crate::cache::Connectivity;
use crate::client::{ContainerId, Error, Event, EventKind, is_routine, url_encode};
use crate::daemon::Daemon;
use crate::source::Publisher;

const RECONNECT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(100), Duration::from_millis(300));
const RELIST_INTERVAL: Duration = Duration::from_mins(1);
const MIN_RELIST_INTERVAL: Duration = Duration::from_secs(2);
/// The most inspections that events cause at once. Further events wait in the stream.
const MAX_INSPECTIONS: usize = 64;
/// The daemon waits for the end of the span that is asked for, so this bounds the wait for past
/// events if its clock is behind.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(3);
/// A removal that may have been a prune has its deadline checked this often.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(500);
/// The most commands whose ends are waited for. A listing makes up for any more.
const MAX_SESSIONS: usize = 1024;

pub(crate) struct Watcher {
    daemon: Arc<Daemon>,
    network: Arc<Network>,
    publisher: Arc<Publisher>,
    inspections: Arc<Semaphore>,
    /// The time of the last event that was taken in, by the daemon's clock.
    last_event: Mutex<Time>,
}

impl Watcher {
    pub(crate) fn new(
        daemon: Arc<Daemon>,
        network: Arc<Network>,
        publisher: Arc<Publisher>,
    ) -> Self {
        let inspections = Arc::new(Semaphore::new(MAX_INSPECTIONS));
        Self { daemon, network, publisher, inspections, last_event: Mutex::default() }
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
            let down = match error {
                Error::Unsupported(..) => Connectivity::Refused(error.to_string().into()),
                _ => Connectivity::Down(error.to_string().into()),
            };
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
        daemon.client.negotiate().await?;
        daemon.cache.lock().projects.hides_prunes = daemon.client.is_podman();
        // The stream opens before the listing, so that no change falls between the two.
        let mut events = daemon.client.get(events_path()).read_lines().await?;
        // Podman's events tell nothing that its containers do not.
        if !daemon.client.is_podman() {
            tokio::time::timeout(REPLAY_TIMEOUT, self.replay()).await.unwrap_or(Ok(()))?;
        }
        daemon.relist().await?;
        self.refuse_remote().await?;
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
            let mut sessions = BTreeSet::new();
            while let Some(event) = events.next().await? {
                self.ingest(&event, &mut sessions).await;
            }
            Ok(())
        };
        tokio::select! {
            result = ingest_events => result,
            result = self.run_relist_loop() => result,
            () = self.run_expiry_loop() => Ok(()),
        }
    }

    /// Takes in the stops and removals among the last few hundred events, which Docker keeps.
    async fn replay(&self) -> Result<(), Error> {
        let [since, until] = [*self.last_event.lock(), clock::wall()].map(unix_time);
        let path = format!("{}&since={since}&until={until}", events_path());
        let mut events = self.daemon.client.get(path).read_lines().await?;
        while let Some(event) = events.next::<Event>().await? {
            let at = event.time();
            *self.last_event.lock() = at;
            let mut cache = self.daemon.cache.lock();
            cache.expire_removals(at);
            match event.kind() {
                Some(EventKind::Signalled { container, signal }) => {
                    cache.record_signal(container, signal, at);
                    cache.projects.confirm_signal(container);
                }
                Some(EventKind::Removed(container)) => cache.projects.record_removal(container, at),
                Some(EventKind::Pruned) => cache.record_prune(),
                Some(EventKind::NetworkRemoved(network)) => cache.record_network_removal(network),
                _ => {}
            }
        }
        self.daemon.cache.lock().expire_removals(clock::wall());
        Ok(())
    }

    /// Fails for a daemon on another machine. Its containers' addresses and published ports would
    /// lead to whatever has them here.
    async fn refuse_remote(&self) -> Result<(), Error> {
        let client = &self.daemon.client;
        let Some(address) = client.foreign_address().await? else { return Ok(()) };
        let cache = self.daemon.cache.lock();
        // A socket proxy has an address of its own, on a network of this machine.
        let is_local = cache
            .containers()
            .any(|container| cache.is_wakeline(container) || container.direct_ip == Some(address));
        if is_local {
            return Ok(());
        }
        let why = "it is on another machine, whose containers cannot be reached from here; run Wakeline there";
        Err(Error::Unsupported(client.endpoint.clone(), why.into()))
    }

    async fn run_expiry_loop(&self) {
        let daemon = &self.daemon;
        let mut changes = daemon.changes();
        loop {
            while daemon.cache.lock().projects.has_undecided() {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
                daemon.cache.lock().expire_removals(clock::wall());
                daemon.notify_changed();
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn run_relist_loop(&self) -> Result<(), Error> {
        loop {
            tokio::time::sleep(MIN_RELIST_INTERVAL).await;
            let _ = tokio::time::timeout(RELIST_INTERVAL, self.daemon.refresh_failed()).await;
            self.daemon.relist().await?;
        }
    }

    /// `sessions` are the commands that people have started in containers, and that have not ended.
    async fn ingest(&self, event: &Event, sessions: &mut BTreeSet<String>) {
        *self.last_event.lock() = event.time();
        let Some(kind) = event.kind() else { return };
        let is_signal = matches!(kind, EventKind::Signalled { .. });
        let Some(id) = self.record(kind, event.time(), sessions) else { return };
        tracing::debug!("Docker reports a change of {id}");
        let daemon = Arc::clone(&self.daemon);
        let permit = Arc::clone(&self.inspections).acquire_owned().await;
        tokio::spawn(async move {
            // A listing follows a failure.
            if daemon.refresh(&id).await.is_ok() && is_signal {
                daemon.cache.lock().projects.confirm_signal(&id);
                daemon.notify_changed();
            }
            drop(permit);
        });
    }

    /// Notes what only the event tells, and returns the container to inspect.
    fn record(
        &self,
        kind: EventKind<'_>,
        at: Time,
        sessions: &mut BTreeSet<String>,
    ) -> Option<ContainerId> {
        let mut cache = self.daemon.cache.lock();
        match kind {
            EventKind::Changed(container) => return Some(container.clone()),
            EventKind::Signalled { container, signal } => {
                cache.record_signal(container, signal, at);
                return Some(container.clone());
            }
            EventKind::ExecStarted { container, exec, command } => {
                if cache.container(container).is_some_and(|known| is_routine(known, command)) {
                    return None;
                }
                if sessions.insert(exec.to_owned()) && sessions.len() > MAX_SESSIONS {
                    sessions.pop_first();
                }
                return Some(container.clone());
            }
            EventKind::ExecEnded { container, exec } => {
                let has_session = cache.container(container).is_some_and(|known| known.has_session);
                return (sessions.remove(exec) || has_session).then(|| container.clone());
            }
            EventKind::Removed(container) => cache.record_removal(container),
            EventKind::Pruned => cache.record_prune(),
            EventKind::NetworkRemoved(network) => {
                cache.record_network_removal(network);
                // A past event is not used for this, since it may be older than the prune.
                cache.projects.reconsider_pruned(network, clock::wall());
            }
        }
        drop(cache);
        self.daemon.notify_changed();
        None
    }
}

fn events_path() -> String {
    format!("/events?filters={}", url_encode(r#"{"type":["container","network"]}"#))
}

/// Writes a time as the API takes it. The first second stands for "ever", since 0 is "no time".
fn unix_time(time: Time) -> String {
    let micros = time.as_micros().max(1_000_000);
    format!("{}.{:06}000", micros / 1_000_000, micros % 1_000_000)
}
