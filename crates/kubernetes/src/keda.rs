//! One of KEDA's objects. `manifest` reads its text. Here it is known only by what it refers to, and by
//! what it asks of the cluster itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wakeline_model::{Time, parse_boolean};

use crate::key::{Key, Kind};
use crate::object::{Meta, Object, Reference};

const TAKE_OVER: &str = "wakeline/take-over";
const PAUSED: &str = "autoscaling.keda.sh/paused";
const ROUTES_ONLY: [&str; 2] = [
    "httpscaledobject.keda.sh/skip-scaledobject-creation",
    "httpscaledobject.keda.sh/orphan-scaledobject",
];
const DEFAULT_HISTORY: u64 = 100;

pub(crate) type Raw = Object<Value, Option<Box<RawValue>>>;

pub(crate) struct KedaObject {
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) finalizers: Vec<String>,
    pub(crate) status: Box<str>,
    pub(crate) declared: Arc<Declared>,
}

/// All that documents are made from.
#[derive(PartialEq)]
pub(crate) struct Declared {
    pub(crate) text: Arc<str>,
    pub(crate) created: Time,
    pub(crate) generation: u64,
    pub(crate) is_deleted: bool,
    pub(crate) is_paused_for_keda: bool,
    pub(crate) is_handed_over: bool,
    /// Whether the HTTP add-on has made it, from the HTTPScaledObject of its name.
    pub(crate) is_generated: bool,
    pub(crate) routes_only: bool,
    /// With its kind as written.
    pub(crate) target: Option<(Key, String)>,
    pub(crate) names: Vec<Key>,
    pub(crate) reads_variables: bool,
    pub(crate) restores_count: bool,
    pub(crate) measured_container: Option<String>,
    pub(crate) jobs: Option<Box<JobPolicy>>,
}

#[derive(PartialEq)]
pub(crate) struct JobPolicy {
    pub(crate) template: String,
    pub(crate) is_immediate: bool,
    pub(crate) successes_kept: usize,
    pub(crate) failures_kept: usize,
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

impl KedaObject {
    /// `shared` is the namespace in which the cluster kind finds its Secrets.
    pub(crate) fn new(
        kind: &Kind,
        Object { metadata: meta, spec, status }: Raw,
        shared: &str,
    ) -> Self {
        let is_set = |name| meta.annotation(name).and_then(parse_boolean) == Some(true);
        let reference = Reference::deserialize(&spec["scaleTargetRef"]).ok();
        let mut settings = items(&spec["triggers"])
            .filter_map(|trigger| trigger["metadata"].as_object())
            .flatten();
        let measuring = items(&spec["triggers"])
            .find(|trigger| trigger["type"] == "cpu" || trigger["type"] == "memory");
        let declared = Declared {
            text: text(kind, &meta, &spec).into(),
            created: meta.created(),
            generation: meta.generation,
            is_deleted: meta.deletion_timestamp.is_some(),
            is_paused_for_keda: meta
                .annotation(PAUSED)
                .is_some_and(|value| !["0", "f", "F", "false", "False", "FALSE"].contains(&value)),
            is_handed_over: is_set(TAKE_OVER),
            is_generated: meta.owner("HTTPScaledObject").is_some(),
            routes_only: ROUTES_ONLY.into_iter().any(is_set),
            target: reference
                .map(|reference| (reference.target(&meta.namespace), reference.kind().to_owned())),
            names: named(kind, &meta, &spec, shared),
            reads_variables: spec["env"].is_array()
                || settings.any(|(key, _)| key.ends_with("FromEnv")),
            restores_count: (*kind == Kind::HttpScaledObject
                && !ROUTES_ONLY.into_iter().any(is_set))
                || spec["advanced"]["restoreToOriginalReplicaCount"] == true,
            measured_container: measuring
                .and_then(|trigger| trigger["metadata"]["containerName"].as_str())
                .map(Into::into),
            jobs: (*kind == Kind::ScaledJob).then(|| JobPolicy::new(&spec).into()),
        };
        let Meta { uid, resource_version, finalizers, .. } = meta;
        Self {
            uid,
            resource_version,
            finalizers,
            status: status.as_deref().map_or("{}", RawValue::get).into(),
            declared: declared.into(),
        }
    }

    pub(crate) fn whole(&self) -> Value {
        self.declared.whole()
    }

    /// It is the ScaledObject that the add-on has made that people pause.
    pub(crate) fn with_annotations_of(&self, folded: &Self) -> String {
        let mut whole = self.whole();
        let folded = folded.whole();
        for (name, value) in folded["metadata"]["annotations"].as_object().into_iter().flatten() {
            whole["metadata"]["annotations"][name] = value.clone();
        }
        whole.to_string()
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.status).unwrap_or_default()
    }
}

impl Declared {
    pub(crate) fn whole(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

impl JobPolicy {
    fn new(spec: &Value) -> Self {
        let strategy = spec["rolloutStrategy"].as_str().or(spec["rollout"]["strategy"].as_str());
        let kept = |key: &str| spec[key].as_u64().unwrap_or(DEFAULT_HISTORY) as usize;
        Self {
            template: format!(
                "{:016x}",
                wakeline_platform::digest(spec["jobTargetRef"].to_string())
            ),
            is_immediate: strategy == Some("immediate"),
            successes_kept: kept("successfulJobsHistoryLimit"),
            failures_kept: kept("failedJobsHistoryLimit"),
        }
    }
}

/// A ScaledJob passes its labels and annotations on to its Jobs. Those of other kinds are mostly noise.
fn text(kind: &Kind, meta: &Meta, spec: &Value) -> String {
    let is_job = *kind == Kind::ScaledJob;
    let is_kept = |name: &str| {
        if is_job {
            name != "kubectl.kubernetes.io/last-applied-configuration"
        } else {
            name.contains("keda.sh/") || name == TAKE_OVER
        }
    };
    let annotations = meta.annotations.iter().filter(|(name, _)| is_kept(name));
    let metadata = json!({
        "name": meta.name,
        "namespace": meta.namespace,
        "labels": is_job.then_some(&meta.labels),
        "annotations": annotations.collect::<std::collections::BTreeMap<_, _>>(),
    });
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec}).to_string()
}

/// All lie in the object's own namespace, but for the cluster kind and what that names.
fn named(kind: &Kind, meta: &Meta, spec: &Value, shared: &str) -> Vec<Key> {
    let namespace = if *kind == Kind::ClusterAuthentication { shared } else { &meta.namespace };
    let mut all = BTreeSet::new();
    let mut add = |kind: Kind, name: &Value| {
        let namespace = if kind == Kind::ClusterAuthentication { "" } else { namespace };
        all.extend(name.as_str().map(|name| Key::new(kind, namespace, name)));
    };
    for trigger in items(&spec["triggers"]) {
        let reference = &trigger["authenticationRef"];
        let settings = &trigger["metadata"];
        let is_shared = reference["kind"] == Kind::ClusterAuthentication.name();
        add(
            if is_shared { Kind::ClusterAuthentication } else { Kind::Authentication },
            &reference["name"],
        );
        add(Kind::HttpScaledObject, &settings["httpScaledObject"]);
        add(Kind::InterceptorRoute, &settings["httpScaledObject"]);
        add(Kind::InterceptorRoute, &settings["interceptorRoute"]);
    }
    items(&spec["secretTargetRef"]).for_each(|reference| add(Kind::Secret, &reference["name"]));
    items(&spec["configMapTargetRef"])
        .for_each(|reference| add(Kind::ConfigMap, &reference["name"]));
    if *kind == Kind::HttpScaledObject {
        add(Kind::InterceptorRoute, &meta.name.as_str().into());
    }
    for heading in ["scaleTargetRef", "target", "coldStartTimeoutFailoverRef"] {
        add(Kind::Service, &spec[heading]["service"]);
    }
    add(Kind::Service, &spec["coldStart"]["fallback"]["service"]["name"]);
    for answering in items(&spec["staticRoutes"]).chain([&spec["coldStart"]["placeholder"]]) {
        add(Kind::ConfigMap, &answering["response"]["bodyFromConfigMap"]["name"]);
    }
    all.into_iter().collect()
}

/// The Secrets and ConfigMaps that these containers take variables from.
pub(crate) fn sources_of_variables(beside: &Key, containers: &Value) -> Vec<Key> {
    let entries = items(containers).flat_map(|container| {
        items(&container["env"])
            .map(|variable| &variable["valueFrom"])
            .chain(items(&container["envFrom"]))
    });
    let kinds = [
        ("secretKeyRef", Kind::Secret),
        ("secretRef", Kind::Secret),
        ("configMapKeyRef", Kind::ConfigMap),
        ("configMapRef", Kind::ConfigMap),
    ];
    let key = |entry: &Value| {
        kinds.iter().find_map(|(heading, kind)| {
            Some(beside.beside(kind.clone(), entry[heading]["name"].as_str()?))
        })
    };
    entries.filter_map(key).collect()
}
