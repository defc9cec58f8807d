//! Workloads that wait for each other.

use wakeline_core::{Objection, in_order_of_need};

use super::{Check, Lint, Severity, Whole};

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
    checks: &[Check::Whole(check)],
};

fn check(whole: &Whole<'_, '_>) {
    let drafts: Vec<_> =
        whole.drafts.iter().filter(|draft| !draft.workload.needs.is_empty()).collect();
    let workloads: Vec<_> = drafts.iter().map(|draft| &draft.workload).collect();
    if let Err(cycle) = in_order_of_need(&workloads) {
        drafts[cycle[0]].object(Objection::needs_cycle(&workloads, &cycle));
    }
}
