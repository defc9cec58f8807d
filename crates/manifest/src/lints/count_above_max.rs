//! A count that `scale.max` would never let happen.

use wakeline_core::{Objection, Signal};

use super::Subject;

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let scale = &subject.workload.scale;
    let message = |what: &str, count| format!("{what} is {count}, but scale.max is {}", scale.max);
    let mut objections = Vec::new();
    for (key, count) in [("scale.min", scale.min), ("scale.wake", scale.wake)] {
        objections.extend(
            (count > scale.max)
                .then(|| Objection::error("min-above-max", key, message(key, count))),
        );
    }

    let fallback = scale.fallback.map(|fallback| ("scale.fallback", "replicas", fallback.replicas));
    let scheduled = subject.triggers().filter_map(|(trigger, key)| match trigger.signal {
        Signal::Cron { replicas, .. } => Some((key.as_str(), "desiredReplicas", replicas)),
        _ => None,
    });
    for (parent, key, count) in scheduled.chain(fallback).filter(|(.., count)| *count > scale.max) {
        objections.push(Objection::warning(
            "count-above-max",
            format!("{parent}.{key}"),
            message(key, count),
        ));
    }
    objections.into_iter().map(|objection| objection.help("lower it, or raise scale.max")).collect()
}
