//! Wakeline's own file.

mod route;
mod run;
mod scale;
mod triggers;

use std::sync::Arc;

use wakeline_core::{Kind, Name, Objection, Workload, WorkloadId};

use crate::field::{Field, Keys, Report, closest};
use crate::lints::{self, Subject};
use crate::tree::{Node, Span, Value};
use crate::{Options, Place};

const WORKLOAD: &[&str] = &["namespace", "kind", "run", "route", "scale", "triggers", "rollout"];

/// Tells a key that stands under the wrong heading where to go.
const HEADINGS: &[(&str, &[&str])] = &[
    ("the workload's name", WORKLOAD),
    ("`scale`", scale::SCALE),
    ("`run`", run::KEYS),
    ("`route`", route::KEYS),
    ("`rollout`", scale::ROLLOUT),
    ("a trigger of type `http`", triggers::HTTP),
];

fn keys<'k>(known: &'k [&'k str], unsupported: &'k [&'k str]) -> Keys<'k> {
    Keys { known, unsupported, elsewhere: HEADINGS }
}

/// `documents` is `None` for text that could not be parsed.
pub(crate) fn read(
    documents: Option<&[Node<'_>]>,
    report: &Report<'_>,
    options: Options<'_>,
) -> Vec<(Workload, Place)> {
    if documents.is_some_and(<[_]>::is_empty) {
        let objection = Objection::error("empty-file", "", "this file is empty");
        report.add(Span::default(), objection.help("to have no workloads, write `workloads: {}`"));
    }
    let mut workloads = Vec::new();
    for document in documents.unwrap_or_default() {
        let root = Field::root(document, report);
        // As in Compose, `x-` keys are a place to keep anchors.
        let anchors = root.entries().map(|field| field.key).filter(|key| key.starts_with("x-"));
        let known: Vec<_> = anchors.chain(["workloads"]).collect();
        let Some(list) = root.with_keys(keys(&known, &[])).require("workloads") else { continue };
        // A file that has been cut short must not read as one with nothing to run.
        if matches!(list.value(), Value::Null(_)) {
            list.invalid("expected workloads by name, or `{}` for none");
        }
        workloads.extend(
            list.entries().map(|field| (checked_workload(field, options), field.key_place())),
        );
    }
    workloads
}

fn checked_workload(field: Field<'_>, options: Options<'_>) -> Workload {
    let (workload, trigger_keys) = workload(field, options);
    let subject = Subject {
        workload: &workload,
        is_written: &|key| field.follow(key).is_ok(),
        trigger_keys: &trigger_keys,
    };
    for objection in lints::check(&subject).into_iter().chain((options.runner)(&workload)) {
        match field.follow(&objection.key) {
            Ok(at) => at.object(objection),
            Err(nearest) => nearest.object_to_key(objection),
        }
    }
    workload
}

/// Whatever is wrong is reported and replaced by a default, so that the rest can still be checked.
fn workload(field: Field<'_>, options: Options<'_>) -> (Workload, Vec<String>) {
    let field = field.with_keys(keys(WORKLOAD, &["needs"]));
    let name = field.key.parse().unwrap_or_else(|problem| {
        field.object_to_key(Objection::error(
            "invalid-value",
            "",
            format!("the name of a workload: {problem}"),
        ));
        // Unique, so that two bad names do not also clash.
        let place = field.key_place();
        format!("line-{}-{}", place.line, place.column).parse().expect("a valid name")
    });
    let namespace = field.read("namespace", str::parse).unwrap_or_else(Name::default_namespace);
    let kind = field.read("kind", |text| match text {
        "service" => Ok(Kind::Service),
        "job" => Ok(Kind::Job),
        _ => Err("expected service or job"),
    });
    // Checking a misspelt job as a service would only add false findings.
    let meant_job = || {
        matches!(field.get("kind")?.value(), Value::Scalar(text) if closest(text, &["job"]).is_some()).then_some(Kind::Job)
    };
    let kind = kind.or_else(meant_job).unwrap_or(Kind::Service);

    let run = run::read(field);
    let route = route::read(field, &name, kind, &run);
    let (triggers, trigger_keys) = triggers::read(field, route.is_some(), options.trigger_types);
    let scale = scale::read(field, &triggers);
    let rollout = scale::read_rollout(field, scale.max);
    let id = WorkloadId { namespace, name };
    (Workload { id, kind, run: Arc::new(run), route, scale, triggers, rollout }, trigger_keys)
}
