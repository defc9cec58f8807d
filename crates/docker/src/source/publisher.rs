//! Publishes the documents, and saves the projects, after each change to the containers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use wakeline_platform::Documents;

use super::documents;
use crate::daemon::Daemon;

/// Compose creates a project's containers one after another, and they should be read together.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub(crate) struct Publisher {
    daemon: Arc<Daemon>,
    documents: watch::Sender<Option<Documents>>,
}

impl Publisher {
    pub(crate) fn new(daemon: Arc<Daemon>) -> Self {
        Self { daemon, documents: watch::Sender::new(None) }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Option<Documents>> {
        self.documents.subscribe()
    }

    pub(crate) fn has_published(&self) -> bool {
        self.documents.borrow().is_some()
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut changes = self.daemon.changes();
        while changes.changed().await.is_ok() {
            tokio::time::sleep(DEBOUNCE).await;
            self.publish();
            // The next change, or the next listing, tries again.
            let _ = self.daemon.save().await;
        }
    }

    /// Publishes the documents if they have changed. During an outage, the last ones stay.
    pub(crate) fn publish(&self) {
        let timezone = std::env::var("TZ").ok().filter(|zone| !zone.is_empty());
        let latest = {
            let cache = self.daemon.cache.lock();
            if !cache.is_connected() {
                return;
            }
            Some(documents::from_labels(&cache, timezone.as_deref()))
        };
        self.documents.send_if_modified(|published| {
            let is_modified = *published != latest;
            *published = latest;
            is_modified
        });
    }
}
