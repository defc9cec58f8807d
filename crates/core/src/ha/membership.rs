//! Which replicas there are, by the marks that each renews in the cluster's store.

use std::collections::BTreeMap;
use std::time::Duration;

use wakeline_model::{PeerId, Time};

/// Each replica with its mark, and for how long that has been seen to stay the same.
#[derive(Debug, Default)]
pub struct Membership {
    marks: BTreeMap<PeerId, (String, Time)>,
    last_look: Time,
}

impl Membership {
    pub const RENEW_EVERY: Duration = Duration::from_secs(5);
    const GONE_AFTER: Duration = Duration::from_secs(20);

    /// Returns those that are present, and those that are gone. No replica's clock is compared with another's.
    pub fn look(&mut self, marks: Vec<(PeerId, String)>, now: Time) -> (Vec<PeerId>, Vec<PeerId>) {
        // While the store could not be read, it may not have taken the others' writes either.
        if now.since(std::mem::replace(&mut self.last_look, now)) > Self::RENEW_EVERY {
            self.marks.clear();
        }
        let dated = |(id, mark): (PeerId, String)| {
            let since = self
                .marks
                .get(&id)
                .filter(|(last, _)| *last == mark)
                .map_or(now, |(_, since)| *since);
            (id, (mark, since))
        };
        self.marks = marks.into_iter().map(dated).collect();
        self.marks.keys().cloned().partition(|id| now.since(self.marks[id].1) < Self::GONE_AFTER)
    }
}
