//! Use of a workload that goes around the gateway.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{InstanceId, Time};

/// Something on the platform that uses a workload for as long as it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectUser {
    /// The words that complete "in use by".
    pub description: Arc<str>,
    /// Whether it also wakes the workload.
    pub wakes: bool,
}

/// The connections that have come to one instance from outside it, Wakeline's own included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Connections {
    /// A counter that rises by at most one for each. Only the difference of two has a meaning.
    pub accepted: i64,
    pub open: u64,
    /// The name of one that has a connection open, and is not Wakeline.
    pub peer: Option<Arc<str>>,
}

/// One count of the connections to a workload's instances.
///
/// Wakeline's own connections are counted on both sides of the engine's reading, so that none of
/// them can be taken for someone else's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionSample {
    pub at: Time,
    /// How many of its own connections Wakeline had closed before the reading.
    pub own_closed: u64,
    /// How many it had begun to open by the end of the reading.
    pub own_opened: u64,
    pub instances: Result<BTreeMap<InstanceId, Connections>, Arc<str>>,
}
