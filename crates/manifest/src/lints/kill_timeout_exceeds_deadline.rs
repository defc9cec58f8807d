//! An old instance may take longer to stop than the rollout may go without progress.

use wakeline_core::{Deadline, Human, Kind, Objection, Workload};

use super::Subject;

pub(super) const CODE: &str = "kill-timeout-exceeds-deadline";

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let Workload { kind, run, rollout, .. } = subject.workload;
    // A rollout stops no job, unless jobs say when they are idle.
    let stops_instances = *kind == Kind::Service || run.busy.is_some();
    match rollout.deadline {
        Deadline::After(deadline) if stops_instances && run.stop_timeout > deadline => {
            let key = if (subject.is_written)("run.stopTimeout") {
                "run.stopTimeout"
            } else {
                "rollout.deadline"
            };
            let message = format!(
                "run.stopTimeout ({}) is greater than rollout.deadline ({}), so one slow stop fails the rollout",
                Human(run.stop_timeout),
                Human(deadline)
            );
            vec![
                Objection::error(CODE, key, message)
                    .help("raise the deadline, lower the timeout, or write `deadline: 0` for none"),
            ]
        }
        _ => Vec::new(),
    }
}
