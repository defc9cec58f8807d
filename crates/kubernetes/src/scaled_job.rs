//! Makes a Job from a ScaledJob, as KEDA would.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{Start, WorkloadId};

use crate::api::{Error, Priority};
use crate::job::{GENERATION, TEMPLATE};
use crate::keda::Declared;
use crate::key::{Key, Kind};
use crate::object::StringMap;
use crate::spec::{self};
use crate::workload_entry::InstanceRecord;
use crate::{KubernetesEngine, names};
const EXCLUDED_LABELS: &str = "scaledjob.keda.sh/job-excluded-labels";

impl KubernetesEngine {
    pub(crate) async fn start_scaled_job(
        self: Arc<Self>,
        id: WorkloadId,
        family: Key,
        start: Start,
    ) {
        let turn = self.api.turn(Priority::Routine).await;
        let job = self.edit(|cache| {
            let declared = cache.watches.get(&id)?.scaled_job.as_ref()?;
            Some(from_scaled_job(&family, &cache.keda(&family)?.uid, declared, &start))
        });
        let outcome = match job {
            Some(job) => {
                turn.create(&Kind::Job.collection(&family.namespace), &job).await.map(drop)
            }
            None => Err(Error::NotFound(format!("there is no {family}"))),
        };
        self.with_watch(&id, |watch| {
            watch.starting.remove(&start.id);
            // Otherwise it exists, or `core` repeats the order.
            if let Err(Error::NotFound(why) | Error::Denied(why) | Error::Refused(why)) = outcome {
                watch.lives.insert(
                    start.id,
                    InstanceRecord::refused(&start, &names::job(&family, start.id), &why),
                );
                watch.notifier.notify_one();
            }
        });
    }
}

/// With KEDA's labels, so that either counts the other's Jobs.
fn from_scaled_job(key: &Key, uid: &str, scaled_job: &Declared, start: &Start) -> Value {
    let mut whole = scaled_job.whole();
    let texts = |map: &Value| serde_json::from_value::<StringMap>(map.clone()).unwrap_or_default();
    let mut labels = texts(&whole["metadata"]["labels"]);
    let mut annotations = texts(&whole["metadata"]["annotations"]);
    for excluded in annotations.get(EXCLUDED_LABELS).into_iter().flat_map(|list| list.split(',')) {
        labels.remove(excluded.trim());
    }
    for (name, value) in [("name", &*key.name), ("part-of", &key.name), ("managed-by", "wakeline")]
    {
        labels.entry(format!("app.kubernetes.io/{name}")).or_insert(value.into());
    }
    labels.insert(names::SCALED_JOB.into(), key.name.to_string());
    labels.insert(names::INSTANCE.into(), start.id.to_string());
    annotations.insert(GENERATION.into(), scaled_job.generation.to_string());
    annotations
        .extend(scaled_job.jobs.as_ref().map(|policy| (TEMPLATE.into(), policy.template.clone())));
    annotations
        .extend(start.trigger.as_ref().map(|trigger| (names::TRIGGER.into(), trigger.to_string())));

    let mut spec = whole["spec"]["jobTargetRef"].take();
    if let Some(template) = spec.get_mut("template").and_then(Value::as_object_mut) {
        let meta = template.remove("metadata").unwrap_or_default();
        let mut labels = texts(&meta["labels"]);
        labels.insert(names::SCALED_JOB.into(), key.name.to_string());
        template.insert(
            "metadata".into(),
            json!({"labels": labels, "annotations": meta["annotations"]}),
        );
        if let Some(pod) = template.get_mut("spec").and_then(Value::as_object_mut) {
            pod.entry("restartPolicy").or_insert("OnFailure".into());
        }
    }
    let mut job = spec::object(&names::job(key, start.id), &labels, ("spec", spec));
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
