//! How many ended instances keep their exit status and their log.

use wakeline_model::{Action, Exit, Kind, Observed, Phase};

/// Each bound applies once to the instances that have failed, and once to the others, so that a run
/// of successes cannot push out a failure.
const ENDED_SERVICES_KEPT: usize = 5;
const ENDED_JOBS_KEPT: usize = 25;

/// Returns the actions that discard the oldest ended instances beyond the bound.
pub(crate) fn discards(kind: Kind, observed: &Observed) -> Vec<Action> {
    let mut failed = Vec::new();
    let mut others = Vec::new();
    for instance in &observed.instances {
        let Phase::Ended(termination) = &instance.phase else { continue };
        let was_asked_to_stop = termination.stopped && kind == Kind::Service;
        if was_asked_to_stop || termination.exit == Exit::Code(0) {
            others.push((termination.at, instance.id));
        } else {
            failed.push((termination.at, instance.id));
        }
    }
    let kept = match kind {
        Kind::Service => ENDED_SERVICES_KEPT,
        Kind::Job => ENDED_JOBS_KEPT,
    };
    let mut actions = Vec::new();
    for mut ended in [failed, others] {
        ended.sort_unstable();
        ended.truncate(ended.len().saturating_sub(kept));
        actions.extend(ended.into_iter().map(|(_, id)| Action::Discard(id)));
    }
    actions
}
