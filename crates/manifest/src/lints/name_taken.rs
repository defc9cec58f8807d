//! Two workloads of one name.

use std::collections::HashMap;

use wakeline_model::Diagnostic;

use super::{Check, Lint, LintInput, Severity};
use crate::draft::Format;

pub(super) const LINT: Lint = Lint {
    code: "name-taken",
    severity: Severity::Error,
    harm: "A name belongs to one definition, in one file or from `apply`. Among another system's files, which \
        may be variants of each other, it is a warning until they are run.",
    bad: "workloads: {app: {run: {command: ./old}}}
---
workloads: {app: {run: {command: ./new}}}",
    good: "workloads: {app: {run: {command: ./old}}}
---
workloads: {app: {namespace: next, run: {command: ./new}, route: {hosts: next.localhost}}}",
    checks: &[Check::Whole(check)],
};

fn check(whole: &LintInput<'_, '_>) {
    let mut homes = HashMap::new();
    for draft in whole.drafts {
        if let Some(first) = homes.insert(&draft.workload.id, draft.home) {
            let home =
                if draft.format == Format::Native { draft.home } else { draft.home.lenient() };
            home.object_to_key(Diagnostic::name_taken(
                &draft.workload.id,
                format!("the workload at {}", first.key_place()),
            ));
        }
    }
}
