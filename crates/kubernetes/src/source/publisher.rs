//! Publishes the documents of KEDA's objects whenever the cache has changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use wakeline_platform::{Backoff, Document, Documents};

use super::documents::document_text;
use crate::cache::OwnedGroups;
use crate::state::{ClusterState, SharedState};
use crate::sync::{Fetcher, START_TIMEOUT};

/// The wait for more changes, since `kubectl apply` sends one object after another.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// After making documents, the publisher pauses for this many times as long as that took.
const PAUSE_FACTOR: u32 = 10;
const FIRST_FETCH_RETRY: Backoff =
    Backoff::new(Duration::from_millis(10), Duration::from_millis(500));

pub(crate) struct Publisher {
    state: Arc<SharedState>,
    documents: watch::Sender<Option<Documents>>,
    /// Whether all of KEDA's objects are taken even while KEDA runs, as in shadow mode.
    takes_all: bool,
}

impl Publisher {
    pub(crate) fn new(state: &Arc<SharedState>, takes_all: bool) -> Self {
        Self { state: Arc::clone(state), documents: watch::Sender::default(), takes_all }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<Documents>> {
        self.documents.subscribe()
    }

    /// Publishes the first documents, and fetches what they need. That takes several rounds, since
    /// a fetched target may name Secrets.
    pub(crate) async fn publish_first(&self, fetcher: &Fetcher) {
        let started = Instant::now();
        let mut backoff = FIRST_FETCH_RETRY;
        self.publish();
        while self.state.read().fetched.has_unfetched() && started.elapsed() < START_TIMEOUT {
            fetcher.fetch_stale().await;
            self.publish();
            self.state.update(|state| state.fetched.invalidate_targets_and_failures());
            if self.state.read().fetched.has_failed_first_fetch() {
                backoff.wait().await;
            }
        }
        if self.state.read().groups.keda_runs {
            tracing::info!(
                "KEDA runs, so Wakeline takes only the objects that are paused and annotated wakeline/take-over"
            );
        }
    }

    pub(crate) async fn run(self) {
        loop {
            self.state.documents_changed.notified().await;
            tokio::time::sleep(DEBOUNCE).await;
            let started = Instant::now();
            self.publish();
            tokio::time::sleep(started.elapsed() * PAUSE_FACTOR).await;
        }
    }

    /// Publishes the documents if they have changed, unless the cache cannot be trusted.
    fn publish(&self) {
        let previous = self.documents.borrow().clone().unwrap_or_default();
        let Some(documents) = self.state.update(|state| self.rebuild(state, &previous)) else {
            return;
        };
        self.documents.send_if_modified(|published| {
            if published.as_ref() == Some(&documents) {
                return false;
            }
            *published = Some(documents);
            true
        });
    }

    fn rebuild(&self, state: &mut ClusterState, previous: &Documents) -> Option<Documents> {
        if state.watches.outage().is_some() {
            return None;
        }
        let keda_runs = state.keda_runs() && !self.takes_all;
        state.set_groups(OwnedGroups::compute(&state.objects, keda_runs));
        let mut wanted = BTreeSet::new();
        let mut documents = Documents::new();
        for (id, group) in &state.groups.by_document {
            let document = document_text(group, &state.objects, &state.fetched, &mut wanted)
                .map(Document::new);
            // The controller keeps each text, so an unchanged one is shared and not held twice.
            let unchanged = previous.get(id).filter(|old| **old == document).cloned();
            documents.insert(Arc::clone(id), unchanged.unwrap_or(document));
        }
        state.set_wanted(wanted);
        Some(documents)
    }
}
