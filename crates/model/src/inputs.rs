//! What the outside world reports. Each input is a whole picture, never a change.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{
    Demand, DependencyState, HaRole, Ident, InstanceId, Observed, PeerIndex, Probe, Reading,
    RevisionNumber, Time, UsageSample,
};

#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// What the calendar says. Unlike the time of the decision, it may jump either way.
    pub wall: Time,
    /// `None` until the engine has answered. It may lag, but never goes back to an older picture.
    pub observed: Option<Observed>,
    /// What the engine has to say, such as why it does not answer, or how far a pull has got.
    pub engine_messages: Vec<Arc<str>>,
    pub dependencies: DependencyState,
    pub demand: Demand,
    pub probes: BTreeMap<InstanceId, Probe>,
    pub readings: BTreeMap<Ident, Reading>,
    pub usage: Option<UsageSample>,
    /// Starts that the engine refused since the last decision, and why.
    pub failed_starts: Vec<(InstanceId, Arc<str>)>,
    /// The same for a revision that was to be deployed.
    pub failed_deploy: Option<(RevisionNumber, Arc<str>)>,
    /// Whether the engine is still at work on the actions of earlier plans.
    pub has_pending_actions: bool,
    /// Decide the count, and order nothing.
    pub is_shadow: bool,
    pub role: HaRole,
    pub peer_index: PeerIndex,
}

impl Inputs {
    /// Whether requests wait for this workload, here or at one that needs it.
    pub fn has_waiters(&self) -> bool {
        self.demand.held > 0 || self.dependencies.has_waiters
    }
}
