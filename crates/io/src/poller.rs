//! How polled triggers are read.

use std::collections::BTreeMap;

use async_trait::async_trait;
use wakeline_core::{Label, Reading, Time};

#[async_trait]
pub trait Poller: Send + Sync {
    /// Gives a reading that began at `since` or later. It never fails and never hangs: a failure
    /// or a timeout is the reading's outcome.
    async fn read(&self, query: Query, since: Time) -> Reading;
}

/// A trigger's settings with secrets and variables filled in. For that reason it has no `Debug`.
pub struct Query {
    pub kind: Label,
    pub settings: BTreeMap<String, String>,
}
