//! Two workloads for one host and path.

use std::collections::HashMap;

use wakeline_model::Diagnostic;

use super::{Check, Lint, LintInput, Severity};
use crate::draft::{Draft, Format};

pub(super) const LINT: Lint = Lint {
    code: "route-clash",
    severity: Severity::Error,
    harm: "Requests for that host and path would go to only one of the two. Nomad knows nothing of routes, so \
        between its jobs this is a warning until they are run.",
    bad: "workloads:
  shop: {run: {command: ./shop}, route: {hosts: example.com}}
  blog: {run: {command: ./blog}, route: {hosts: example.com}}",
    good: "workloads:
  shop: {run: {command: ./shop}, route: {hosts: example.com}}
  blog: {run: {command: ./blog}, route: {hosts: example.com, paths: /blog}}",
    checks: &[Check::Whole(check)],
};

fn check(whole: &LintInput<'_, '_>) {
    let mut owners = HashMap::new();
    for draft in whole.drafts {
        for claim in draft.workload.route.iter().flat_map(|route| route.keys()) {
            let first: &Draft<'_> = owners.entry(claim).or_insert(draft);
            if first.workload.id != draft.workload.id {
                let diagnostic = Diagnostic::route_clash(
                    claim,
                    format!("{} at {}", first.workload.id, first.home.key_place()),
                );
                match draft.format {
                    Format::Native => draft.home.object_to_key(diagnostic),
                    _ => draft.object(diagnostic),
                }
            }
        }
    }
}
