//! A trigger with no room to act in.

use wakeline_core::{Objection, Signal};

use super::Subject;

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let scale = &subject.workload.scale;
    // `max: 1` that is written says that waking is all that the triggers are for.
    let max_forgotten = !(subject.is_written)("scale.max") && scale.max == scale.floor();
    let mut objections = Vec::new();
    for (trigger, key) in subject.triggers().filter(|(_, key)| (subject.is_written)(key)) {
        let has_target = ["concurrency", "rate"]
            .iter()
            .any(|name| (subject.is_written)(&format!("{key}.{name}")));
        let (ceiling, help) = match trigger.signal {
            Signal::Cron { replicas, .. } if replicas <= scale.min => {
                (scale.min, "desiredReplicas is not above scale.min")
            }
            _ if scale.max == scale.min => (scale.max, "scale.max is not above scale.min"),
            Signal::Cron { .. } => continue,
            Signal::Http { .. } if !has_target => continue,
            _ if max_forgotten => (scale.max, "set scale.max"),
            _ => continue,
        };
        let message = format!("trigger {} can never raise the count above {ceiling}", trigger.name);
        objections.push(
            Objection::warning("trigger-cannot-raise", format!("{key}.type"), message).help(help),
        );
    }
    objections
}
