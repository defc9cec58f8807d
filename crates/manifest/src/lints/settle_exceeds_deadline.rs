//! No instance can be proven before the deadline, so every rollout fails.

use wakeline_model::{Deadline, Diagnostic, DisplayDuration};

use super::{Check, Lint, Severity};
use crate::draft::{Draft, Format};

pub(super) const LINT: Lint = Lint {
    code: "settle-exceeds-deadline",
    severity: Severity::Allowable,
    harm: "An instance counts as progress only when it has settled, and the deadline passes first. So every \
        rollout fails.",
    bad: "workloads:
  app:
    run: {command: ./app}
    rollout: {settle: 2m, deadline: 1m}",
    good: "workloads:
  app:
    run: {command: ./app}
    rollout: {settle: 2m, deadline: 5m}",
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    let rollout = &draft.workload.rollout;
    // Nomad has a stricter rule of its own.
    if let (Deadline::After(deadline), false) = (rollout.deadline, draft.format == Format::Nomad)
        && rollout.settle > deadline
    {
        let settle = draft.spelling("rollout.settle");
        let limit = draft.spelling("rollout.deadline");
        let message = format!(
            "{settle} ({}) is greater than {limit} ({}), so every rollout fails",
            DisplayDuration(rollout.settle),
            DisplayDuration(deadline)
        );
        draft.object(
            Diagnostic::error(LINT.code, "rollout.deadline", message)
                .help("leave time for an instance to start and settle"),
        );
    }
}
