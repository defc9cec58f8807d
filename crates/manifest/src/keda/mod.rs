//! KEDA's objects and those of its HTTP add-on, with the Kubernetes objects that they name.

mod aliases;
mod auth;
mod behavior;
mod cluster;
mod fallbacks;
mod http;
mod live;
mod pod;
mod scaled_job;
mod scaled_object;
mod triggers;

use wakeline_model::Diagnostic;

pub(crate) use self::cluster::Cluster;
use self::cluster::Object;
use crate::draft::Draft;
use crate::field::{Field, Keys, unknown_key};
use crate::values::{self, MAX_INSTANCES};

/// The largest count of a scaler that names none.
const DEFAULT_MAX: u32 = 100;

pub(crate) fn read<'a>(cluster: &Cluster<'a>, drafts: &mut Vec<Draft<'a>>) {
    for kind in ["TriggerAuthentication", "ClusterTriggerAuthentication"] {
        cluster.all(kind).for_each(auth::check_keys);
    }
    let mut routes = http::Routes::new(cluster);
    drafts.extend(
        cluster
            .all("ScaledObject")
            .filter_map(|object| scaled_object::read(object, cluster, &mut routes)),
    );
    drafts.extend(
        routes.into_unclaimed().filter_map(|object| scaled_object::generated(object, cluster)),
    );
    drafts.extend(cluster.all("ScaledJob").filter_map(|object| scaled_job::read(object, cluster)));
}

/// The object's `spec`, after the keys around it and in it have been checked.
fn spec<'a>(object: Object<'a>, keys: Keys<'_>) -> Option<Field<'a>> {
    let elsewhere =
        &[("`spec`", keys.known), ("`metadata`", &["name", "namespace", "labels", "annotations"])];
    let top =
        Keys { elsewhere, ..Keys::only(&["apiVersion", "kind", "metadata", "spec", "status"]) };
    Some(object.root.with_keys(top).require("spec")?.with_keys(keys))
}

/// The map at `key`, with its keys checked.
fn section<'a>(parent: Field<'a>, key: &str, known: &[&str]) -> Option<Field<'a>> {
    Some(parent.find(key)?.with_keys(Keys::only(known)))
}

/// A number of instances that is at least `least`.
fn count(field: Option<Field<'_>>, least: u32) -> Option<u32> {
    let field = field?;
    let count = field.parse(|text| {
        values::natural(text)
            .ok()
            .filter(|count| *count >= least)
            .ok_or(format!("expected a whole number, {least} or more"))
    })?;
    if count > MAX_INSTANCES {
        field.report_unsupported(
            "unsupported",
            format!("Wakeline runs at most {MAX_INSTANCES} instances of a workload"),
        );
    }
    Some(count.min(MAX_INSTANCES))
}

const TAKE_OVER: &str = "wakeline/take-over";
const ANNOTATION: &str = "autoscaling.keda.sh/";

fn annotation<'a>(object: Object<'a>, name: &str) -> Option<Field<'a>> {
    object
        .root
        .find("metadata.annotations")?
        .children()
        .find(|annotation| annotation.key.strip_prefix(ANNOTATION) == Some(name))
}

/// KEDA takes whatever is not a Go boolean for true.
fn is_flagged(object: Object<'_>, name: &str) -> bool {
    annotation(object, name).is_some_and(|field| match field.as_str().unwrap_or_default() {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
        "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
        _ => {
            let message = "this is neither true nor false, and counts as true";
            field.object(Diagnostic::warning("invalid-value", "", message));
            true
        }
    })
}

/// An object that is handed over while KEDA runs is paused for KEDA alone.
fn is_paused(object: Object<'_>) -> bool {
    let annotations = object.root.find("metadata.annotations");
    let take_over = annotations.and_then(|annotations| annotations.get(TAKE_OVER)?.as_str());
    is_flagged(object, "paused") && take_over.and_then(wakeline_model::parse_boolean) != Some(true)
}

fn check_annotations(object: Object<'_>, known: &[&str]) {
    for field in object.root.find("metadata.annotations").into_iter().flat_map(Field::children) {
        if let Some(name) = field.key.strip_prefix(ANNOTATION).filter(|name| !known.contains(name))
        {
            field.object_to_key(unknown_key(name, Keys::only(known)).softened());
        }
    }
}
