//! Finds out which jobs have changed: from the event stream at once, and from listings for certain.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use wakeline_platform::clock;
use wakeline_platform::supervise::spawn_essential;

use crate::NomadEngine;
use crate::api::{Error, Priority};
use crate::cache::Connectivity;
use crate::names::{ChildName, JobKey, is_launch};

/// The stream leaves out events without saying so.
const LIST_EVERY: Duration = Duration::from_secs(30);
/// While there is no stream, and at most.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Nomad sends a heartbeat every 30 s.
const MAX_SILENCE: Duration = Duration::from_secs(65);
const MAX_LINE: usize = 128 << 20;
/// How long `status` tells of someone else's change of count.
const INTRUSION_SHOWN: Duration = Duration::from_mins(10);
const TOPICS: &str = "event/stream?topic=Job&topic=Allocation&topic=Deployment&topic=Evaluation";

/// Any object in a list or an event.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    namespace: String,
    #[serde(default)]
    modify_index: u64,
    #[serde(default)]
    job_modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Batch {
    events: Option<Vec<Event>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    #[serde(alias = "Allocation", alias = "Deployment", alias = "Evaluation")]
    job: Option<Object>,
}

impl Object {
    /// `None` for a launch that is not ours.
    fn key(&self) -> Option<JobKey> {
        let key = JobKey {
            namespace: self.namespace.clone(),
            id: self.job_id.as_ref().unwrap_or(&self.id).clone(),
        };
        (!is_launch(&key.id) || ChildName::of(&key).is_some()).then_some(key)
    }
}

impl NomadEngine {
    pub(crate) fn follow(self: &Arc<Self>) {
        for namespace in self.namespaces.queried() {
            spawn_essential(
                "follows Nomad's events",
                Arc::clone(self).run_stream_loop(namespace.to_owned()),
            );
        }
        let engine = Arc::clone(self);
        spawn_essential("lists Nomad's jobs", async move {
            loop {
                let is_told = engine.streamless.lock().is_empty()
                    && engine.cache.lock().link == Connectivity::Up;
                if is_told {
                    let _ = timeout(LIST_EVERY, engine.list_now.notified()).await;
                }
                let _ = engine.list().await;
                sleep(RETRY_EVERY).await;
            }
        });
    }

    /// Returns once every job that differs from the list has been read again.
    pub(crate) async fn list(self: &Arc<Self>) -> Result<(), Error> {
        let was_up = self.cache.lock().link == Connectivity::Up;
        let listed = self.changed(!was_up).await;
        if let Ok(keys) = &listed {
            join_all(keys.iter().map(|key| self.refresh_or_retry(key))).await;
        }
        let link = listed.as_ref().map_or_else(
            |error| Connectivity::Down(error.to_string().into()),
            |_| Connectivity::Up,
        );
        let mut cache = self.cache.lock();
        let now = clock::now();
        let mut has_news = cache.link != link;
        match (&cache.link, &link) {
            (Connectivity::Up, Connectivity::Down(cause)) => {
                tracing::warn!("{cause}; no count changes until it does")
            }
            (Connectivity::Down(_), Connectivity::Up) => tracing::info!("Nomad answers again"),
            _ => {}
        }
        cache.link = link;
        for entry in cache.jobs.values_mut() {
            has_news |= entry
                .notes
                .foreign_writes
                .extract_if(.., |_, (at, _)| now.since(*at) > INTRUSION_SHOWN)
                .count()
                > 0;
        }
        if has_news {
            cache.watches.values().for_each(|watch| watch.notifier.notify_one());
            self.changes.send_replace(());
        }
        listed.map(drop)
    }

    async fn changed(&self, all: bool) -> Result<BTreeSet<JobKey>, Error> {
        let mut jobs = Vec::new();
        let mut parts = Vec::new();
        for namespace in self.namespaces.queried() {
            let list =
                |path| self.api.on(Priority::Follow, namespace).get_verbatim::<Vec<Object>>(path);
            jobs.extend(list("jobs").await?);
            parts.extend(list("allocations?task_states=false").await?);
            parts.extend(list("deployments").await?);
        }
        let cache = self.cache.lock();
        let unpurged = cache
            .children
            .iter()
            .filter(|(_, child)| child.last_lines.is_none())
            .map(|(key, _)| key);
        let mut changed: BTreeSet<_> = cache.jobs.keys().chain(unpurged).cloned().collect();
        for (key, job) in jobs.iter().filter_map(|job| Some((job.key()?, job))) {
            let is_same = match (cache.jobs.get(&key), cache.children.get(&key)) {
                (Some(entry), _) => {
                    entry.job.job_modify_index == job.job_modify_index
                        && entry
                            .detail
                            .as_ref()
                            .is_none_or(|detail| !all && !detail.scheduling.has_unplanned_version)
                }
                (_, Some(child)) => {
                    !all && child
                        .allocation
                        .as_ref()
                        .is_some_and(|allocation| !allocation.has_ended())
                }
                _ => false,
            };
            _ = if is_same { changed.remove(&key) } else { changed.insert(key) };
        }
        for (key, part) in parts.iter().filter_map(|part| Some((part.key()?, part))) {
            let of_job = cache.jobs.get(&key).and_then(|entry| Some(entry.detail.as_ref()?.index));
            let of_child = || {
                Some(
                    cache
                        .children
                        .get(&key)
                        .filter(|child| child.ending.is_none())?
                        .allocation
                        .as_ref()?
                        .modify_index,
                )
            };
            if of_job.or_else(of_child).is_some_and(|index| part.modify_index > index) {
                changed.insert(key);
            }
        }
        Ok(changed)
    }

    async fn run_stream_loop(self: Arc<Self>, namespace: String) {
        loop {
            let cause = self.read_stream(&namespace).await;
            if self.streamless.lock().insert(namespace.clone(), cause).is_none() {
                self.list_now.notify_one();
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Returns why it ended.
    async fn read_stream(self: &Arc<Self>, namespace: &str) -> String {
        let mut body =
            match self.api.on(Priority::Follow, namespace).stream(TOPICS, MAX_SILENCE).await {
                Ok(body) => body,
                Err(error) => return error.to_string(),
            };
        let mut line = Vec::new();
        let mut is_up = false;
        while let Ok(Some(Ok(frame))) = timeout(MAX_SILENCE, body.frame()).await {
            for piece in
                frame.into_data().unwrap_or_default().split_inclusive(|byte| *byte == b'\n')
            {
                line.extend_from_slice(piece);
                if line.len() > MAX_LINE {
                    return "an event is too large".into();
                }
                if !piece.ends_with(b"\n") {
                    continue;
                }
                // A refusal can come after the 200.
                let Ok(Batch { events }) = serde_json::from_slice(&std::mem::take(&mut line))
                else {
                    return "it cannot be read".into();
                };
                if !std::mem::replace(&mut is_up, true) {
                    self.streamless.lock().remove(namespace);
                    self.list_now.notify_one();
                }
                events
                    .into_iter()
                    .flatten()
                    .filter_map(|event| event.payload.job)
                    .for_each(|job| self.on_event(&job));
            }
        }
        "it has ended, or the token may not read it".into()
    }

    fn on_event(self: &Arc<Self>, object: &Object) {
        let Some(key) = object.key() else { return };
        tracing::debug!("Nomad reports a change of {key}");
        let is_followed =
            self.cache.lock().jobs.get(&key).is_none_or(|entry| entry.detail.is_some());
        if is_followed || object.job_id.is_none() {
            self.refresh_soon(key);
        }
    }
}
