//! What the leader and its followers tell each other about a workload.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{Demand, InstanceId, LastRequest, Name, RejectPolicy, Time};

pub type PeerId = Name;

/// What this replica is to the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HaRole {
    /// Each follower's last report, or `None` for one that is silent. A lone Wakeline leads nobody.
    Leader(BTreeMap<PeerId, Option<FollowerReport>>),
    Follower {
        me: PeerId,
        update: LeaderUpdate,
        /// Whether a leader has been heard just now.
        has_leader: bool,
    },
}

impl Default for HaRole {
    fn default() -> Self {
        Self::Leader(BTreeMap::new())
    }
}

/// From a follower, about one workload. The default need not be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerReport {
    /// Of the instances, it has only those that have requests or are still draining there.
    pub demand: Demand,
    /// When the update that it routes by was issued.
    pub applied: Time,
    /// The driver adds it, since no decision needs it.
    pub last_request: Option<Box<LastRequest>>,
}

/// From the leader, about one workload. Followers find the instances, and probe them, by themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderUpdate {
    /// By the leader's clock. It only tells one update from another.
    pub issued: Time,
    #[serde(rename = "leaving")]
    pub draining: Vec<InstanceId>,
    #[serde(rename = "refusals")]
    pub reject_policies: BTreeMap<PeerId, RejectPolicy>,
}

/// For the other side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerUpdate {
    Report(FollowerReport),
    Update(LeaderUpdate),
}

/// A replica's place among all that the cluster knows of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerIndex {
    pub index: u32,
    pub of: NonZeroU32,
}

impl Default for PeerIndex {
    fn default() -> Self {
        Self { index: 0, of: NonZeroU32::MIN }
    }
}

impl PeerIndex {
    /// The shares add up to `limit`, unless that would leave a replica none.
    pub fn share(self, limit: NonZeroU32) -> u32 {
        (limit.get() / self.of + u32::from(self.index < limit.get() % self.of)).max(1)
    }
}

impl FollowerReport {
    /// For a report that was sent at `sent` by the follower's clock, which is `now` by ours.
    #[must_use]
    pub fn received(mut self, sent: Time, now: Time) -> Self {
        let ours = |time| now - sent.since(time);
        if self.demand.at != Time::default() {
            self.demand.at = ours(self.demand.at);
        }
        self.demand.last_use = self.demand.last_use.map(ours);
        self.last_request.iter_mut().for_each(|request| request.at = ours(request.at));
        self
    }
}

impl HaRole {
    pub fn silent_follower(&self) -> Option<&PeerId> {
        let Self::Leader(followers) = self else { return None };
        followers.iter().find(|(_, report)| report.is_none()).map(|(id, _)| id)
    }
}
