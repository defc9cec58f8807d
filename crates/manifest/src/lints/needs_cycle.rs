//! Workloads that wait for each other, or for what will never be ready.

use std::collections::HashMap;

use wakeline_model::{Diagnostic, Kind, topological_order};

use super::{Check, Lint, LintInput, Severity};

pub(super) const LINT: Lint = Lint {
    code: "needs-cycle",
    severity: Severity::Error,
    harm: "A workload starts only once all that it needs is ready, so none of these would ever start. To have \
        them wake together, put them in one of `groups`.",
    bad: "workloads:
  shop: {run: {command: ./shop}, needs: cart}
  cart: {run: {command: ./cart}, needs: shop}",
    good: "workloads:
  shop: {run: {command: ./shop}, needs: cart}
  cart: {run: {command: ./cart}}",
    checks: &[Check::Whole(check), Check::Whole(check_names)],
};

fn check_names(whole: &LintInput<'_, '_>) {
    let mut drafts =
        whole.drafts.iter().filter(|draft| !draft.workload.needs.is_empty()).peekable();
    let Some(_) = drafts.peek() else { return };
    let kinds: HashMap<_, _> =
        whole.drafts.iter().map(|draft| (&draft.workload.id, draft.workload.kind)).collect();
    for (draft, need) in
        drafts.flat_map(|draft| draft.workload.needed().map(move |need| (draft, need)))
    {
        draft.object(match kinds.get(&need) {
            Some(Kind::Service) => continue,
            Some(Kind::Job) => Diagnostic::error(
                "not-applicable",
                "needs",
                format!("{need} is a job, and only a service can be needed"),
            ),
            None => Diagnostic::note(
                "unresolved-reference",
                "needs",
                format!("{need} is not in these files, and requests get 503 unless it is running"),
            ),
        });
    }
}

fn check(whole: &LintInput<'_, '_>) {
    let drafts: Vec<_> =
        whole.drafts.iter().filter(|draft| !draft.workload.needs.is_empty()).collect();
    let workloads: Vec<_> = drafts.iter().map(|draft| &draft.workload).collect();
    if let Err(cycle) = topological_order(&workloads) {
        drafts[cycle[0]].object(Diagnostic::needs_cycle(&workloads, &cycle));
    }
}
