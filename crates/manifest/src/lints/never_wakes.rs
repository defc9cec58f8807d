//! A workload that rests at zero, with nothing that could start it.

use wakeline_core::{Objection, Signal, Workload};

use super::Subject;

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let Workload { id, route, scale, triggers, .. } = subject.workload;
    let wakes = triggers.iter().any(|trigger| !matches!(trigger.signal, Signal::Resource { .. }));
    if route.is_some() || scale.min > 0 || wakes || subject.has_unread_triggers() {
        return Vec::new();
    }
    let message = format!("nothing wakes {id}: it has no route, and no trigger that works at zero");
    vec![
        Objection::warning("never-wakes", "", message)
            .help("add a queue or cron trigger, or set scale.min"),
    ]
}
