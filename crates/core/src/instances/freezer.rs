//! Instances that sleep in memory, so that a wake need not start one.

use std::collections::BTreeMap;

use wakeline_model::{Action, InstanceId, InstanceState, InstanceStatus, Revision, RevisionNumber};

use super::count_u32;

#[derive(Debug, Default)]
pub(super) struct Freezer {
    /// As the engine shows them, less those that have been told to thaw.
    pub(super) frozen: BTreeMap<InstanceId, RevisionNumber>,
}

/// Which instances are worth keeping frozen.
#[derive(Clone, Copy)]
pub(crate) struct FreezePolicy {
    pub(crate) revision: RevisionNumber,
    pub(crate) most: u32,
    /// One that leaves while others stay is stopped, since it would only take up memory.
    pub(crate) is_falling_asleep: bool,
}

impl Freezer {
    pub(super) fn take(&mut self, revision: &Revision) -> Option<InstanceId> {
        self.frozen.extract_if(.., |_, frozen| *frozen == revision.number).next().map(|(id, _)| id)
    }

    /// How many more may freeze.
    pub(super) fn room(&self, keep: FreezePolicy) -> u32 {
        keep.most.saturating_sub(count_u32(
            self.frozen.values().filter(|revision| **revision == keep.revision),
        ))
    }

    pub(super) fn surplus(&self, keep: FreezePolicy) -> impl Iterator<Item = Action> {
        let mut kept = 0;
        let is_surplus = move |(_, revision): &(&InstanceId, &RevisionNumber)| {
            kept += u32::from(**revision == keep.revision);
            **revision != keep.revision || kept > keep.most
        };
        self.frozen.iter().filter(is_surplus).map(|(id, _)| Action::Stop(*id))
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = InstanceStatus> {
        self.frozen.iter().map(|(&id, &revision)| InstanceStatus {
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
