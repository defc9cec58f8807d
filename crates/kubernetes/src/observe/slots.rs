//! The order in which a target's controller keeps its pods when the count falls.

use std::cmp::Reverse;

use wakeline_model::{InstanceId, VictimOrder};

use crate::client::Kind;
use crate::objects::pod::Pod;

const MAX_SLOTS: usize = 100_000;

/// A pod that its controller counts, and its instance unless that has ended.
#[derive(Clone, Copy)]
pub(super) struct PodSlot<'a> {
    pub(super) pod: &'a Pod,
    pub(super) id: Option<InstanceId>,
}

/// Returns the slots with the last to be deleted first, and how far that order can be relied on.
pub(super) fn keep_order(
    slots: &[PodSlot<'_>],
    first_ordinal: usize,
) -> (Vec<Option<InstanceId>>, VictimOrder) {
    let is_mixed = slots.windows(2).any(|pair| pair[0].pod.controller != pair[1].pod.controller);
    let owner = slots.first().and_then(|slot| slot.pod.owner.as_ref());
    if !is_mixed && owner.is_some_and(|owner| owner.kind == Kind::StatefulSet) {
        return (by_ordinal(slots, first_ordinal), VictimOrder::Fixed);
    }
    let mut slots = slots.to_vec();
    slots.sort_by_key(|slot| Reverse((slot.pod.deletion_rank(), slot.id.is_some())));
    let victim_order = if is_mixed {
        VictimOrder::Unknown("its rollout".into())
    } else {
        let has_top_rank =
            |slot: &&PodSlot<'_>| slot.pod.deletion_rank() == slots[0].pod.deletion_rank();
        VictimOrder::Hinted(slots.iter().take_while(has_top_rank).count())
    };
    (slots.iter().map(|slot| slot.id).collect(), victim_order)
}

/// Returns the slots of a StatefulSet, with a gap for each ordinal that has no pod.
fn by_ordinal(slots: &[PodSlot<'_>], first_ordinal: usize) -> Vec<Option<InstanceId>> {
    let mut ordered = Vec::new();
    for slot in slots {
        if let Some(index) =
            slot.pod.ordinal().and_then(|ordinal| ordinal.checked_sub(first_ordinal))
            && index < MAX_SLOTS
        {
            ordered.resize(ordered.len().max(index + 1), None);
            ordered[index] = slot.id;
        }
    }
    ordered
}
