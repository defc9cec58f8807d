//! What a decision asks of its driver, which chooses nothing itself.

use crate::{
    Action, Availability, Event, PeerUpdate, PersistedState, PollRequest, ProbeSpec, RoutingUpdate,
    Status, Time,
};

#[derive(Clone, Debug)]
pub struct Plan {
    /// To be saved before `actions` are carried out.
    pub save: Option<PersistedState>,
    /// To be given to the gateway before the next decision's demand is read from it.
    pub routes: RoutingUpdate,
    pub actions: Vec<Action>,
    /// Every instance that should be probed from now on.
    pub probes: Vec<ProbeSpec>,
    /// Triggers that are due. One that is still being read need not be read again.
    pub reads: Vec<PollRequest>,
    /// Whether to measure the instances' CPU and memory now.
    pub measure: bool,
    pub status: Status,
    pub availability: Availability,
    /// To be sent once `routes` have been given to the gateway.
    pub peer_update: Option<PeerUpdate>,
    pub events: Vec<Event>,
    /// When to decide again if no input changes first.
    pub next: Option<Time>,
    /// The same for a driver which knows that traffic stays within its `QuietBounds`, and so need not be sampled.
    pub next_if_quiet: Option<Time>,
}
