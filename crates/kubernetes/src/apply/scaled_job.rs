//! Creates a Job from a ScaledJob, as KEDA would.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{Start, WorkloadId};

use crate::cache::InstanceRecord;
use crate::client::{Api, Error, Key, Kind, Priority};
use crate::objects::job::{GENERATION, TEMPLATE};
use crate::objects::keda::KedaConfig;
use crate::objects::meta::{StringMap, new_object};
use crate::objects::names;
use crate::state::SharedState;

const EXCLUDED_LABELS: &str = "scaledjob.keda.sh/job-excluded-labels";

/// Creates a Job of the ScaledJob `key`. A refusal is recorded as an instance that did not launch.
pub(super) async fn start_job(
    api: Arc<Api>,
    state: Arc<SharedState>,
    id: WorkloadId,
    key: Key,
    start: Start,
) {
    let permit = api.permit(Priority::Routine).await;
    let job = state.update(|state| {
        let config = state.workloads.get(&id)?.scaled_job.as_ref()?;
        Some(build_job(&key, &state.objects.keda(&key)?.uid, config, &start))
    });
    let result = match job {
        Some(job) => permit.create(&Kind::Job.collection(&key.namespace), &job).await.map(drop),
        None => Err(Error::NotFound(format!("there is no {key}"))),
    };
    state.with_entry(&id, |entry| {
        entry.starting.remove(&start.id);
        // After a transient error the Job exists, or `core` repeats the action.
        if let Err(error) = result
            && !error.is_transient()
        {
            let record =
                InstanceRecord::refused(&start, &names::job(&key, start.id), &error.to_string());
            entry.instances.insert(start.id, record);
            entry.notifier.notify_one();
        }
    });
}

/// Returns the Job with KEDA's labels, so that KEDA and Wakeline count each other's Jobs.
fn build_job(key: &Key, uid: &str, config: &KedaConfig, start: &Start) -> Value {
    let mut scaled_job = config.to_value();
    let mut labels = string_map(&scaled_job["metadata"]["labels"]);
    let mut annotations = string_map(&scaled_job["metadata"]["annotations"]);
    for excluded in annotations.get(EXCLUDED_LABELS).into_iter().flat_map(|list| list.split(',')) {
        labels.remove(excluded.trim());
    }
    for (name, value) in [("name", &*key.name), ("part-of", &key.name), ("managed-by", "wakeline")]
    {
        labels.entry(format!("app.kubernetes.io/{name}")).or_insert(value.into());
    }
    labels.insert(names::SCALED_JOB.into(), key.name.to_string());
    labels.insert(names::INSTANCE.into(), start.id.to_string());
    annotations.insert(GENERATION.into(), config.generation.to_string());
    if let Some(policy) = &config.job_policy {
        annotations.insert(TEMPLATE.into(), policy.template_digest.clone());
    }
    if let Some(trigger) = &start.trigger {
        annotations.insert(names::TRIGGER.into(), trigger.to_string());
    }

    let mut spec = scaled_job["spec"]["jobTargetRef"].take();
    if let Some(template) = spec.get_mut("template").and_then(Value::as_object_mut) {
        let meta = template.remove("metadata").unwrap_or_default();
        let mut pod_labels = string_map(&meta["labels"]);
        pod_labels.insert(names::SCALED_JOB.into(), key.name.to_string());
        template.insert(
            "metadata".into(),
            json!({"labels": pod_labels, "annotations": meta["annotations"]}),
        );
        if let Some(pod) = template.get_mut("spec").and_then(Value::as_object_mut) {
            pod.entry("restartPolicy").or_insert("OnFailure".into());
        }
    }
    let mut job = new_object(&names::job(key, start.id), &labels, "spec", spec);
    job["metadata"]["annotations"] = json!(annotations);
    job["metadata"]["ownerReferences"] = json!([{
        "apiVersion": key.kind.api_version(),
        "kind": key.kind.name(),
        "name": key.name,
        "uid": uid,
        "controller": true,
    }]);
    job
}

fn string_map(map: &Value) -> StringMap {
    serde_json::from_value(map.clone()).unwrap_or_default()
}
