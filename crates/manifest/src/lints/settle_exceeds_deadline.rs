//! No instance can be proven before the deadline, so every rollout fails.

use wakeline_core::{Deadline, Human, Objection};

use super::Subject;

pub(super) const CODE: &str = "settle-exceeds-deadline";

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let rollout = &subject.workload.rollout;
    match rollout.deadline {
        Deadline::After(deadline) if rollout.settle > deadline => {
            let message = format!(
                "rollout.settle ({}) is greater than rollout.deadline ({}), so every rollout fails",
                Human(rollout.settle),
                Human(deadline)
            );
            vec![
                Objection::error(CODE, "rollout.deadline", message)
                    .help("leave time for an instance to start and settle"),
            ]
        }
        _ => Vec::new(),
    }
}
