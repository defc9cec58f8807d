//! Instances that sleep in memory, so that a wake need not start one.

use std::collections::BTreeMap;

use wakeline_model::{InstanceId, InstanceState, InstanceStatus, RevisionNumber};

/// The frozen instances that the engine reports, less those that have been told to thaw.
#[derive(Debug, Default)]
pub(super) struct Freezer(BTreeMap<InstanceId, RevisionNumber>);

/// Which instances are worth keeping frozen.
#[derive(Clone, Copy)]
pub(crate) struct FreezePolicy {
    pub(crate) revision: RevisionNumber,
    pub(crate) max_frozen: u32,
    /// An instance that leaves while others stay is stopped, since it would only take up memory.
    pub(crate) is_falling_asleep: bool,
}

impl Freezer {
    pub(super) fn insert(&mut self, id: InstanceId, revision: RevisionNumber) {
        self.0.insert(id, revision);
    }

    pub(super) fn revisions(&self) -> impl Iterator<Item = RevisionNumber> {
        self.0.values().copied()
    }

    /// Removes and returns an instance of `revision`, for a start that is to thaw it.
    pub(super) fn take(&mut self, revision: RevisionNumber) -> Option<InstanceId> {
        self.0.extract_if(.., |_, frozen| *frozen == revision).next().map(|(id, _)| id)
    }

    /// Returns the instances that `policy` has no use for, and how many more may freeze.
    pub(super) fn surplus_and_room(&self, policy: FreezePolicy) -> (Vec<InstanceId>, u32) {
        let mut surplus = Vec::new();
        let mut room = policy.max_frozen;
        for (&id, &revision) in &self.0 {
            if revision == policy.revision && room > 0 {
                room -= 1;
            } else {
                surplus.push(id);
            }
        }
        (surplus, room)
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = InstanceStatus> {
        self.0.iter().map(|(&id, &revision)| InstanceStatus {
            id,
            revision,
            trigger: None,
            address: None,
            state: InstanceState::Frozen,
            busy: false,
            failure: None,
        })
    }
}
