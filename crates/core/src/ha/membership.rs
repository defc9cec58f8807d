//! Which peers there are, judged by the heartbeats that they write to the cluster's store.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{PeerId, Time};

#[derive(Debug, Default)]
pub struct Membership {
    heartbeats: BTreeMap<PeerId, Heartbeat>,
    last_update: Time,
}

#[derive(Debug)]
struct Heartbeat {
    value: String,
    /// When this value was first read. No peer's clock is compared with another's.
    since: Time,
}

impl Membership {
    pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
    const GONE_AFTER: Duration = Duration::from_secs(20);

    /// Takes in the stored heartbeats, and returns the peers that are present and those that are gone.
    pub fn update(
        &mut self,
        heartbeats: Vec<(PeerId, String)>,
        now: Time,
    ) -> (Vec<PeerId>, Vec<PeerId>) {
        let mut known = std::mem::take(&mut self.heartbeats);
        // While the store could not be read, it may not have taken the others' writes either.
        if now.since(self.last_update) > Self::HEARTBEAT_INTERVAL {
            known.clear();
        }
        self.last_update = now;
        for (peer, value) in heartbeats {
            let unchanged = known.remove(&peer).filter(|known| known.value == value);
            self.heartbeats.insert(peer, unchanged.unwrap_or(Heartbeat { value, since: now }));
        }
        let is_present = |peer: &PeerId| now.since(self.heartbeats[peer].since) < Self::GONE_AFTER;
        self.heartbeats.keys().cloned().partition(is_present)
    }
}
