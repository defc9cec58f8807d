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

/// Nomad's own figures.
#[async_trait]
pub trait Allocations: Send + Sync {
    /// Of each allocation that is running.
    async fn usage(&self, group: &GroupPath) -> Result<Vec<AllocationUsage>, String>;
}

#[derive(Default, Hash)]
pub struct GroupPath {
    pub namespace: String,
    pub job: String,
    pub group: String,
}

#[derive(Clone, Copy, Debug)]
pub struct AllocationUsage {
    pub cores: f64,
    pub megahertz: f64,
    pub reserved_megahertz: f64,
    pub bytes: f64,
    pub reserved_bytes: f64,
}
