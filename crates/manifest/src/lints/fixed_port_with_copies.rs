//! Two processes cannot listen on one port.

use wakeline_model::{Diagnostic, Workload};

use super::{Check, Lint, Severity};
use crate::draft::Draft;

pub(super) const LINT: Lint = Lint {
    code: "fixed-port-with-copies",
    severity: Severity::Error,
    harm: "Only one process can listen on a port, so every further instance would fail to start.",
    bad: "workloads:
  app:
    run: {command: ./app, port: 3000}
    scale: {max: 4}",
    good: "workloads:
  app:
    run: {command: ./app --port $PORT}
    scale: {max: 4}",
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    let Workload { run, scale, rollout, .. } = &draft.workload;
    let cause = match (scale.max, rollout.surge) {
        _ if run.port.is_none() || run.is_contained() || run.program.is_none() => return,
        (1, 0) => return,
        (1, surge) => format!("rollout.surge is {surge}"),
        (max, _) => format!("scale.max is {max}"),
    };
    let message = format!("only one process can have this port, but {cause}");
    draft.object(
        Diagnostic::error(LINT.code, "run.port", message).help("leave it out, and listen on $PORT"),
    );
}
