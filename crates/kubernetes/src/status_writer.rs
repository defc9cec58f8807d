//! The writes that can wait: status, Events and finalizers. They go only while no order does.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use wakeline_model::{DocumentId, Event, Status, Time, WorkloadId};
use wakeline_platform::{AdmissionResult, clock};

use crate::KubernetesEngine;
use crate::api::{Error, parse};
use crate::cache::Cache;
use crate::key::{Key, Kind};
use crate::object::Object;
use crate::status::{Summary, shortened};

/// Beyond this many, the oldest are dropped.
const MAX_EVENTS: usize = 5000;
const RETRY: Duration = Duration::from_secs(1);
const KEDAS_FINALIZERS: [&str; 2] = ["finalizer.keda.sh", "httpscaledobject.http.keda.sh"];

#[derive(Default)]
pub(crate) struct WriteQueue {
    /// By document.
    pub(crate) reviews: HashMap<Arc<DocumentId>, AdmissionResult>,
    /// The objects whose status may be out of date, each once.
    doubtful: VecDeque<Key>,
    queued: HashSet<Key>,
    /// The version of an object that has been written over, until its feed has a later one.
    superseded: HashMap<Key, String>,
    notices: VecDeque<PendingEvent>,
    last_notice: Time,
    /// After a status that could not be written, so that one which never can holds up no Event.
    is_notices_turn: bool,
}

/// An Event to be.
struct PendingEvent {
    about: Key,
    at: Time,
    reason: &'static str,
    message: String,
    is_warning: bool,
}

enum Write {
    Patch { key: Key, version: String, subresource: &'static str, change: Value },
    Event { namespace: Arc<str>, event: Value },
}

impl WriteQueue {
    pub(crate) fn look_at(&mut self, key: &Key) {
        if self.queued.insert(key.clone()) {
            self.doubtful.push_back(key.clone());
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.doubtful.is_empty() && self.notices.is_empty()
    }

    fn notify(&mut self, about: &Key, reason: &'static str, message: String, is_warning: bool) {
        self.notices.drain(..self.notices.len().saturating_sub(MAX_EVENTS - 1));
        // The time is part of its name.
        self.last_notice = clock::wall().max(self.last_notice + Duration::from_micros(1));
        let at = self.last_notice;
        let message = shortened(message);
        self.notices.push_back(PendingEvent {
            about: about.clone(),
            at,
            reason,
            message,
            is_warning,
        });
    }
}

fn in_seconds(time: Time) -> String {
    format!("{:.0}", time.timestamp())
}

impl Cache {
    pub(crate) fn note_review(&mut self, document: &DocumentId, review: AdmissionResult) {
        if let Some(primary) = self
            .holdings
            .all
            .get(document)
            .filter(|_| review.is_accepted)
            .map(|group| group.primary.clone())
        {
            self.accept_scaled_job(&primary);
        }
        let Some((name, holding)) = self.holdings.all.get_key_value(document) else { return };
        if self.backlog.reviews.get(name) != Some(&review) {
            let reason = if review.is_accepted { "Doubtful" } else { "Refused" };
            review.findings.iter().for_each(|finding| {
                self.backlog.notify(&holding.primary, reason, finding.clone(), true)
            });
            holding.members.iter().chain(&holding.folded).for_each(|key| self.backlog.look_at(key));
            self.backlog.reviews.insert(Arc::clone(name), review);
        }
    }

    pub(crate) fn look_at_the_handed_over(&mut self) {
        let all = self.holdings.all.values().filter(|_| self.holdings.keda_runs);
        all.flat_map(|group| group.folded.iter().chain([&group.primary]))
            .for_each(|key| self.backlog.look_at(key));
    }

    pub(crate) fn note_decision(
        &mut self,
        id: &WorkloadId,
        status: &Arc<Status>,
        events: &[Event],
    ) {
        let Some(watch) = self.watches.get_mut(id) else { return };
        watch.scaling.desired = status.desired;
        if !watch.is_adopted() {
            // A rollout goes on as its instances are proven.
            let standings = |status: &Status| {
                (
                    status.rollout,
                    Vec::from_iter(
                        status.instances.iter().map(|instance| (instance.id, instance.state)),
                    ),
                )
            };
            let before = watch.status.replace(Arc::clone(status));
            if before.as_deref().map(standings) != Some(standings(status))
                && watch.family.kind == Kind::Deployment
            {
                self.review(id);
            }
            return;
        }
        let Some(holding) = watch.document().and_then(|name| self.holdings.all.get(name)) else {
            return;
        };
        if let Some(summary) =
            Summary::of(watch, status).filter(|summary| watch.summary.as_ref() != Some(summary))
        {
            watch.summary = Some(summary);
            holding.members.iter().chain(&holding.folded).for_each(|key| self.backlog.look_at(key));
        }
        for event in events {
            let reason = match event {
                Event::Scaled { from: 0, .. } => "Woken",
                Event::Scaled { to: 0, .. } => "Asleep",
                Event::Scaled { .. } => "Scaled",
                Event::JobsStarted { .. } => "JobsStarted",
                Event::InstanceFailed { .. } => "InstanceFailed",
                Event::DrainTimedOut(_) => "DrainTimedOut",
                Event::StopTimedOut(_) => "StopTimedOut",
                Event::TriggerFailed { .. } => "TriggerFailed",
                Event::TriggerRecovered(_) => "TriggerRecovered",
                Event::CountedAsZero(_) => "EmptyResult",
                _ => continue,
            };
            self.backlog.notify(&holding.primary, reason, event.to_string(), event.is_warning());
        }
    }

    /// Takes one entry from the backlog, which may turn out to need no write.
    fn next_write(&mut self) -> Option<Write> {
        let is_notices_turn = std::mem::take(&mut self.backlog.is_notices_turn);
        let Some(key) = self.backlog.doubtful.pop_front_if(|_| !is_notices_turn) else {
            let notice = self.backlog.notices.pop_front()?;
            return self.event(notice);
        };
        self.backlog.queued.remove(&key);
        let superseded = self.backlog.superseded.remove(&key);
        let version = self.keda(&key)?.resource_version.clone();
        if superseded.as_ref() == Some(&version) {
            self.backlog.superseded.insert(key, version);
            return None;
        }
        let object = self.keda(&key)?;
        let (subresource, change) = if object.declared.is_deleted {
            let left = Vec::from_iter(
                object
                    .finalizers
                    .iter()
                    .filter(|finalizer| !KEDAS_FINALIZERS.contains(&finalizer.as_str())),
            );
            let is_due = !self.holdings.keda_runs && left.len() < object.finalizers.len();
            (
                "",
                is_due.then(
                    || json!({"metadata": {"finalizers": left, "resourceVersion": version}}),
                )?,
            )
        } else {
            (
                "/status",
                json!({"status": self.status_change(&key, object, &in_seconds(clock::wall()))?}),
            )
        };
        Some(Write::Patch { key, version, subresource, change })
    }

    fn event(
        &self,
        PendingEvent { about, at, reason, message, is_warning }: PendingEvent,
    ) -> Option<Write> {
        let event = json!({
            "metadata": {"name": format!("{}.{:x}", about.name, at.as_micros())},
            "involvedObject": {
                "apiVersion": about.kind.api_version(),
                "kind": about.kind.name(),
                "namespace": about.namespace,
                "name": about.name,
                "uid": self.keda(&about)?.uid,
            },
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": crate::api::MANAGER},
            "count": 1,
            "firstTimestamp": in_seconds(at),
            "lastTimestamp": in_seconds(at),
        });
        Some(Write::Event { namespace: about.namespace, event })
    }
}

impl KubernetesEngine {
    /// One write at a time.
    pub(crate) async fn run_status_loop(self: Arc<Self>) {
        let mut last_complaint = String::new();
        loop {
            while self.cache.lock().backlog.is_empty() {
                self.write_now.notified().await;
            }
            let turn = self.api.last_turn().await;
            let next = self.edit(|cache| cache.outage().is_none().then(|| cache.next_write()));
            let outcome = match next {
                None => Err(Error::Unanswered(String::new())),
                Some(None) => Ok(()),
                Some(Some(Write::Event { namespace, event })) => {
                    turn.create(&Kind::Event.collection(&namespace), &event).await.map(drop)
                }
                Some(Some(Write::Patch { key, version, subresource, change })) => {
                    let answer = turn.patch(&(key.path() + subresource), &change).await;
                    let written = answer
                        .and_then(|text| Ok(parse::<Object>(&text)?.metadata.resource_version));
                    self.edit(|cache| match &written {
                        Ok(written) if *written != version => {
                            drop(cache.backlog.superseded.insert(key, version))
                        }
                        Err(Error::Unanswered(_)) => {
                            cache.backlog.is_notices_turn = true;
                            cache.backlog.look_at(&key);
                        }
                        _ => {}
                    });
                    written.map(drop)
                }
            };
            match outcome {
                Ok(()) | Err(Error::NotFound(_) | Error::Conflict(_)) => {
                    tokio::task::yield_now().await
                }
                Err(Error::Unanswered(_)) => tokio::time::sleep(RETRY).await,
                Err(Error::Denied(why) | Error::Refused(why)) => {
                    if std::mem::replace(&mut last_complaint, why) != last_complaint {
                        tracing::warn!("a status or an Event cannot be written: {last_complaint}");
                    }
                }
            }
        }
    }
}
