//! The jobs that have opted in, as documents for `manifest`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use wakeline_model::{DocumentId, Origin};
use wakeline_platform::{Document, Documents, Source, Tenancy};

use crate::NomadEngine;
use crate::cache::{Cache, Connectivity, Entry};
use crate::job::{self, Group, Job};
use crate::names::JobKey;

const PREFIX: &str = "wakeline.";
const FUNCTION_PREFIX: &str = "OpenFaaS-";
const FUNCTION_VARIABLES: [&str; 3] = ["max_inflight", "write_timeout", "exec_timeout"];
/// Changes come in bursts.
const DEBOUNCE: Duration = Duration::from_millis(20);

/// Which jobs are adopted, besides those with `wakeline.` tags or meta.
#[derive(Clone, Copy)]
pub struct Adoption {
    pub scaling_blocks: bool,
    pub faas_nomad: bool,
}

impl Adoption {
    fn takes(self, job: &Job, group: &Group) -> bool {
        let tags = group.services().flat_map(|service| &service.tags);
        let mut all = tags.chain(group.meta.keys()).chain(job.meta.keys());
        all.any(|key| key.trim_start().starts_with(PREFIX))
            || (self.scaling_blocks && group.scaling.is_some_and(|scaling| scaling.enabled))
    }

    /// `None` for a job that has not opted in.
    pub(crate) fn describe(self, key: &JobKey, job: &Job, json: Value) -> Option<Value> {
        if job.r#type != "service" || job.stop || job.meta.contains_key(job::WORKLOAD) {
            return None;
        }
        if let Some(name) = key.id.strip_prefix(FUNCTION_PREFIX).filter(|_| self.faas_nomad) {
            return Some(function(key, name, &json));
        }
        job.task_groups.iter().find(|group| self.takes(job, group))?;
        let mut json = job::without_counts(json);
        // They say nothing of scaling, and may hold passwords.
        for task in job::groups_mut(&mut json).flat_map(|group| job::items_mut(group, "Tasks")) {
            job::remove(task, &["Env", "Config", "Templates", "Artifacts"]);
        }
        Some(json!({"Job": json}))
    }
}

/// The deployment that faas-nomad made `job` from, as far as the job tells.
fn function(key: &JobKey, name: &str, job: &Value) -> Value {
    let task = &job["TaskGroups"][0]["Tasks"][0];
    let labels = &task["Config"]["labels"];
    let maps = labels
        .as_array()
        .map_or(std::slice::from_ref(labels), Vec::as_slice)
        .iter()
        .filter_map(Value::as_object);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let labels: Value = maps.flatten().map(|(key, value)| (key.clone(), text(value))).collect();
    // The others may hold passwords.
    let known =
        FUNCTION_VARIABLES.iter().filter_map(|name| Some((*name, task["Env"].get(name)?.clone())));
    let (variables, mut annotations): (Value, _) = (known.collect(), job["Meta"].clone());
    annotations["io.wakeline.adopt"] = format!("job/{}", key.id).into();
    let resources = &task["Resources"];
    json!({
        "service": name,
        "image": task["Config"]["image"].as_str().unwrap_or_default(),
        "envProcess": task["Env"]["fprocess"],
        "envVars": variables,
        "labels": labels,
        "annotations": annotations,
        "limits": {"cpu": format!("{}m", resources["CPU"]), "memory": format!("{}Mi", resources["MemoryMB"])},
    })
}

impl Source for NomadEngine {
    fn documents(&self) -> watch::Receiver<Option<Documents>> {
        self.documents.subscribe()
    }

    fn tenancy(&self) -> Tenancy {
        Tenancy::Namespace
    }
}

impl NomadEngine {
    pub(crate) async fn run_documents_loop(self: Arc<Self>, mut changes: watch::Receiver<()>) {
        while changes.changed().await.is_ok() {
            tokio::time::sleep(DEBOUNCE).await;
            self.publish_documents();
        }
    }

    pub(crate) fn publish_documents(&self) {
        let cache = self.cache.lock();
        if cache.link != Connectivity::Up {
            return;
        }
        let name = |key: &JobKey| {
            Arc::new(DocumentId::NomadJob {
                namespace: (*key.namespace).into(),
                id: key.id.escape_debug().to_string().into(),
            })
        };
        let document = |(key, entry)| {
            Some((name(key), Some(Document::new(self.document(&cache, key, entry)?))))
        };
        let unread = cache.unreadable.keys().filter(|key| !cache.jobs.contains_key(key));
        let unread = unread.map(|key| (name(key), None));
        let now = Some(cache.jobs.iter().filter_map(document).chain(unread).collect());
        self.documents.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    }

    fn document(&self, cache: &Cache, key: &JobKey, entry: &Entry) -> Option<String> {
        let job = &entry.job;
        let mut document = entry.description.clone()?;
        // A file or `apply` that names a group wins over the job's own word.
        let is_free = |group: &&Group| {
            cache
                .adopters(key, job, group)
                .all(|adopter| matches!(adopter.definition.origin, Origin::Platform(_)))
        };
        let mut free = job.task_groups.iter().filter(is_free);
        if let Some(name) = document.as_object_mut()?.remove("service") {
            // A deployment is known by its first key.
            return free
                .next()
                .map(|_| format!(r#"{{"service":{name},{}"#, &document.to_string()[1..]));
        }
        let groups: Vec<_> =
            free.filter(|group| self.adoption.takes(job, group)).map(|group| &group.name).collect();
        groups.first()?;
        let written = &entry.detail.as_ref()?.authorship.written;
        for (json, group) in job::groups_mut(&mut document["Job"]).zip(&job.task_groups) {
            // With a range, the count says nothing that a workload keeps.
            json["Count"] = group
                .scaling
                .map(|scaling| scaling.min)
                .or(written.get(&group.name).copied())
                .into();
        }
        document["x-wakeline"] = json!(groups);
        Some(document.to_string())
    }
}
