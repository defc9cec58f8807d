//! The planner for shadow mode, which works out a service's count and changes nothing.

use wakeline_model::{Event, Verdict};

use super::count;
use crate::context::Context;
use crate::instances::count_u32;
use crate::metrics::Votes;
use crate::report::ScaleDecision;
use crate::scale::Wake;
use crate::state::{ShadowCounts, WorkloadState};

pub(super) fn plan(
    cx: &mut Context<'_>,
    state: &mut WorkloadState,
    votes: &Votes,
) -> ScaleDecision {
    // No instance of its own will ever prove a revision or end a wake.
    state.persisted.set_verdict(Verdict::Good);
    let proposed = count::propose(cx, state, votes);
    state.wake = Wake::Over;
    count::commit_silently(state, proposed)
}

/// Compares the desired count with the actual one, with an event when either has changed.
pub(super) fn compare(cx: &mut Context<'_>, state: &mut WorkloadState, decision: &ScaleDecision) {
    let actual = match cx.scale_target() {
        Some(target) => target.current,
        None => count_u32(state.instances.active()),
    };
    let desired = decision.desired;
    let counts = ShadowCounts { actual, desired };
    let has_changed = match state.notes.shadow_counts.replace(counts) {
        Some(before) => before != counts,
        None => actual != desired,
    };
    if has_changed {
        cx.events.push(Event::Compared { actual, desired, reason: decision.reason.clone() });
    }
}
