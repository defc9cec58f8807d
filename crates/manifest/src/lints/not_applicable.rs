//! A setting that would have no effect on this kind of workload.

use wakeline_core::{Kind, Objection, Signal, Workload};

use super::Subject;

const CODE: &str = "not-applicable";

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let Workload { kind, route, triggers, .. } = subject.workload;
    let (others, only_for): (&[&str], _) = match kind {
        Kind::Service => (&["run.timeout", "scale.claimTimeout"], "jobs"),
        Kind::Job => {
            (&["scale.wake", "scale.idle", "scale.downWindow", "scale.fallback"], "services")
        }
    };
    let mut misplaced: Vec<String> = others.iter().map(|key| (*key).to_owned()).collect();
    misplaced.extend((*kind == Kind::Job && route.is_some()).then(|| "route".to_owned()));
    let mut objections = Vec::new();
    for (trigger, key) in subject.triggers() {
        let problem = match (&trigger.signal, kind) {
            (Signal::Http { .. }, _) if route.is_none() => "an http trigger needs a route",
            (Signal::Resource { .. }, Kind::Job) => "cpu and memory triggers are for services",
            (Signal::Polled(_), Kind::Service) => {
                misplaced.push(format!("{key}.includesInProgress"));
                continue;
            }
            _ => continue,
        };
        objections.push(Objection::error(CODE, format!("{key}.type"), problem));
    }
    for key in misplaced.iter().filter(|key| (subject.is_written)(key)) {
        let name = key.rsplit('.').next().unwrap_or(key);
        objections.push(Objection::error(
            CODE,
            key,
            format!("`{name}` applies only to {only_for}"),
        ));
    }

    let polls = triggers.iter().any(|trigger| matches!(trigger.signal, Signal::Polled(_)));
    if *kind == Kind::Service
        && !polls
        && (subject.is_written)("scale.fallback")
        && !subject.has_unread_triggers()
    {
        objections.push(Objection::warning(
            CODE,
            "scale.fallback",
            "`fallback` applies only to triggers that are polled",
        ));
    }
    objections
}
