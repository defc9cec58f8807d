//! The instances that a platform will stop when its count is lowered. They are drained first.

use std::cmp::Reverse;
use std::time::Duration;

use wakeline_model::{Event, Inputs, InstanceId, ScaleTarget, VictimOrder};

use crate::context::Context;
use crate::instances::{InstanceSet, Lifecycle};

/// If the platform has not begun to stop an instance this long after the write, it is not going to.
const STOP_EXPECTED_WITHIN: Duration = Duration::from_secs(2);

/// Returns the instances in all but the first `kept` slots. Where there is a choice, the idlest go.
pub(super) fn choose(
    target: &ScaleTarget,
    kept: usize,
    instances: &InstanceSet,
    inputs: &Inputs,
) -> Vec<InstanceId> {
    if kept >= target.slots.len() {
        return Vec::new();
    }
    let mut slots = target.slots.clone();
    if let VictimOrder::Hinted(movable) = target.victim_order {
        let movable = movable.min(slots.len());
        slots[..movable]
            .sort_by_key(|slot| Reverse(slot.map(|id| keep_priority(id, instances, inputs))));
    }
    slots.into_iter().skip(kept).flatten().collect()
}

/// Ranks an instance by how much would be lost by stopping it. One that has been chosen stays chosen.
fn keep_priority(id: InstanceId, instances: &InstanceSet, inputs: &Inputs) -> impl Ord + use<> {
    let in_flight = inputs.demand.in_flight_at(id);
    instances.get(id).map(|instance| {
        (
            !instance.is_stopping(),
            instance.is_active(),
            instance.is_ready(),
            instance.is_busy(),
            in_flight,
        )
    })
}

/// Drains `victims`, and takes back every other instance that the platform still means to keep.
pub(crate) fn drain_only(
    cx: &mut Context<'_>,
    instances: &mut InstanceSet,
    victims: &[InstanceId],
) {
    let now = &mut cx.now;
    for instance in instances.iter_mut().filter(|instance| instance.is_platform_managed) {
        if victims.contains(&instance.id) {
            instance.drain(now.time);
            continue;
        }
        match instance.lifecycle() {
            Lifecycle::Draining { .. } => instance.cancel_drain(),
            // A write that is still on its way may yet stop it.
            Lifecycle::Stopping { .. } if cx.inputs.has_pending_actions => {}
            Lifecycle::Stopping { at } if now.passed(at + STOP_EXPECTED_WITHIN) => {
                instance.cancel_stop(now.time)
            }
            Lifecycle::Active | Lifecycle::Stopping { .. } => {}
        }
    }
}

pub(super) fn have_drained(
    cx: &mut Context<'_>,
    instances: &InstanceSet,
    victims: &[InstanceId],
) -> bool {
    victims.iter().filter_map(|id| instances.get(*id)).all(|instance| {
        let Lifecycle::Draining { since } = instance.lifecycle() else { return true };
        instance.is_drained(since, cx.inputs)
            || instance.drain_deadline(since, cx.workload).is_some_and(|at| cx.now.passed(at))
    })
}

/// Records that the write which removes `victims` is going out. They may be stopped at any moment.
pub(super) fn mark_stopping(
    cx: &mut Context<'_>,
    instances: &mut InstanceSet,
    victims: &[InstanceId],
) {
    for instance in instances.iter_mut().filter(|instance| victims.contains(&instance.id)) {
        if let Lifecycle::Draining { since } = instance.lifecycle()
            && !instance.is_drained(since, cx.inputs)
        {
            cx.events.push(Event::DrainTimedOut(instance.id));
        }
        instance.mark_stopping(cx.now.time);
    }
}
