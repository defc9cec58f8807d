//! Instances that run at the same time share their workload's volumes.

use wakeline_model::{Diagnostic, Workload};

use super::{Check, Lint, Severity};
use crate::draft::Draft;

pub(super) const LINT: Lint = Lint {
    code: "volume-with-copies",
    severity: Severity::Allowable,
    harm: "All instances of a workload mount the same volumes. Two copies of a database in one folder \
        destroy its data, and cannot see each other's locks. Allow this for a program that is made to share.",
    bad: "workloads:
  db:
    run: {image: 'postgres:17', volumes: [/var/lib/postgresql/data]}
    scale: {max: 2}",
    good: "workloads:
  db:
    run: {image: 'postgres:17', volumes: [/var/lib/postgresql/data]}",
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    let Workload { run, scale, rollout, .. } = &draft.workload;
    let cause = match (scale.max, rollout.surge) {
        _ if run.volumes.is_empty() || run.image.is_none() => return,
        (1, 0) => return,
        (1, surge) => format!("rollout.surge is {surge}"),
        (max, _) => format!("scale.max is {max}"),
    };
    let message = format!("{cause}, so several instances would write to these volumes at once");
    let help = "allow one instance and no surge, or give `--allow volume-with-copies`";
    draft.object(Diagnostic::error(LINT.code, "run.volumes", message).help(help));
}
