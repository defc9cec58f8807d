//! Checks of a whole workload, whatever format it was read from. One file each.

mod count_above_max;
mod fixed_port_with_copies;
mod kill_timeout_exceeds_deadline;
mod memory_without_size;
mod never_wakes;
mod not_applicable;
mod settle_exceeds_deadline;
mod trigger_cannot_raise;

use wakeline_core::{Objection, Trigger, Workload};

const LINTS: &[fn(&Subject<'_>) -> Vec<Objection>] = &[
    count_above_max::check,
    fixed_port_with_copies::check,
    kill_timeout_exceeds_deadline::check,
    memory_without_size::check,
    never_wakes::check,
    not_applicable::check,
    settle_exceeds_deadline::check,
    trigger_cannot_raise::check,
];

/// The errors that `--allow` can pass, because the workload still means one thing.
pub(crate) fn is_only_risky(code: &str) -> bool {
    [kill_timeout_exceeds_deadline::CODE, settle_exceeds_deadline::CODE].contains(&code)
}

pub(crate) struct Subject<'a> {
    pub(crate) workload: &'a Workload,
    /// Whether the setting at a dotted path is in the file, rather than a default.
    pub(crate) is_written: &'a dyn Fn(&str) -> bool,
    /// The path of each of the workload's triggers.
    pub(crate) trigger_keys: &'a [String],
}

impl Subject<'_> {
    fn triggers(&self) -> impl Iterator<Item = (&Trigger, &String)> {
        self.workload.triggers.iter().zip(self.trigger_keys)
    }

    /// Whether some trigger is missing from the workload because it has a mistake.
    fn has_unread_triggers(&self) -> bool {
        (self.is_written)(&format!("triggers.{}", self.workload.triggers.len()))
    }
}

pub(crate) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    LINTS.iter().flat_map(|lint| lint(subject)).collect()
}
