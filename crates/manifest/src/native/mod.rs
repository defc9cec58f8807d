//! Wakeline's own file.

mod emit;
mod function;
pub(crate) mod overlay;
mod route;
mod run;
mod scale;
mod schema;
mod transport;
mod triggers;
mod write;

use std::fmt::Display;
use std::str::FromStr;

use wakeline_model::{Diagnostic, Kind, Name, Scale, Workload, WorkloadId};

pub(crate) use self::function::bounded_schedules;
pub(crate) use self::route::answer_headers;
pub use self::schema::schema;
pub(crate) use self::triggers::is_reserved;
pub use self::write::write;
pub(crate) use self::write::write_with;
use crate::draft::{Draft, Format, SourceMap};
use crate::field::{Field, Keys, closest};
use crate::tree::Value;
use crate::triggers::Triggers;

const WORKLOAD: &[&str] = &[
    "namespace",
    "kind",
    "run",
    "route",
    "scale",
    "triggers",
    "rollout",
    "needs",
    "groups",
    "function",
];

/// Tells a key that stands under the wrong heading where to go.
const HEADINGS: &[(&str, &[&str])] = &[
    ("the workload's name", WORKLOAD),
    ("`scale`", scale::SCALE),
    ("`run`", run::KEYS),
    ("`route`", route::KEYS),
    ("`rollout`", scale::ROLLOUT),
    ("`function`", function::KEYS),
    ("a trigger of type `http`", triggers::HTTP),
];

/// The heading that a setting belongs under, where it may be written without one.
pub(crate) fn heading_of(key: &str) -> Option<&'static str> {
    let headings = [("scale", scale::SCALE), ("run", run::KEYS), ("route", route::KEYS)];
    headings.into_iter().find(|(_, keys)| keys.contains(&key)).map(|(heading, _)| heading)
}

/// For a key that is not one.
pub(crate) fn nearest_setting(key: &str) -> Option<&'static str> {
    closest(key, &[WORKLOAD, scale::SCALE, run::KEYS, route::KEYS, &["enable"]].concat())
}

/// In order, and each once.
fn names<T: FromStr<Err: Display> + Ord>(field: Field<'_>, key: &str) -> Vec<T> {
    let names = field.list(key).into_iter().filter_map(|name| name.parse(str::parse));
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn keys<'k>(known: &'k [&'k str], unsupported: &'k [&'k str]) -> Keys<'k> {
    Keys { known, unsupported, elsewhere: HEADINGS }
}

pub(crate) fn read<'a>(root: Field<'a>, drafts: &mut Vec<Draft<'a>>) {
    // As in Compose, `x-` keys are a place to keep anchors.
    let anchors = root.entries().map(|field| field.key).filter(|key| key.starts_with("x-"));
    let known: Vec<_> = anchors.chain(["workloads"]).collect();
    let Some(list) = root.with_keys(keys(&known, &[])).require("workloads") else { return };
    // A file that has been cut short must not read as one with nothing to run.
    if matches!(list.value(), Value::Null(_)) {
        list.invalid("expected workloads by name, or `{}` for none");
    }
    drafts.extend(list.entries().map(workload));
}

/// Whatever is wrong is reported and replaced by a default, so that the rest can still be checked.
fn workload(field: Field<'_>) -> Draft<'_> {
    let field = field.with_keys(keys(WORKLOAD, &[]));
    let name = field.key.parse().unwrap_or_else(|problem| {
        field.object_to_key(Diagnostic::error(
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

    let mut places = SourceMap::default();
    let run = run::read(field, &mut places);
    let route = route::read(field, &name, &run, kind == Kind::Service);
    let mut triggers = Triggers::default();
    triggers::read(field, &mut triggers);
    let scale = scale::read(field, Scale::default(), &triggers);
    let rollout = scale::read_rollout(field, scale.max);
    let needs = names(field, "needs");
    let groups = names(field, "groups");
    let function = function::read(
        field,
        &namespace,
        kind == Kind::Service && route.as_ref().is_some_and(|route| route.tcp().is_none()),
    );
    let id = WorkloadId { namespace, name };
    let workload =
        Workload { route, rollout, needs, groups, function, ..Workload::new(id, kind, run, scale) };
    Draft::new(Format::Native, field, places, triggers, workload)
}
