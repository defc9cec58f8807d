//! Changes a group's count, and nothing else.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{SetCount, WorkloadId};
use wakeline_platform::clock;

use crate::NomadEngine;
use crate::api::{Caller, Error, IfFound, Priority};
use crate::job::{self, Job};
use crate::names::JobKey;

struct Change {
    job: Arc<Job>,
    group: String,
    to: u32,
    /// Whether a deployment that is not a rollout may be in the way, and whether one is known to be.
    may_override: bool,
    is_blocked: bool,
    is_adopted: bool,
    /// Any replica may wake for requests.
    is_wake: bool,
    event: Value,
}

impl NomadEngine {
    /// A failure shows in `status`, and `core` repeats the order.
    pub(crate) async fn set_count(&self, id: &WorkloadId, order: SetCount) {
        let Some(key) = self.key_of(id) else { return };
        let mut turn = self.turn(&key).await;
        let Some(change) = self.change(id, order) else { return };
        let written = self.write_count(&key, &change).await;
        turn.has_written = !matches!(&written, Err(error) if !error.is_transient());
        self.refresh(&turn, Priority::Act).await;
        match written {
            Err(error) => self.note_failure(&key, change.job.job_modify_index, &error),
            Ok(())
                if change.is_adopted
                    && let Some(engine) = self.me.upgrade() =>
            {
                engine.keep_releases(key)
            }
            Ok(()) => {}
        }
    }

    /// `None` if the job has changed since the order was given.
    fn change(
        &self,
        id: &WorkloadId,
        SetCount { to, if_generation, has_waiters, .. }: SetCount,
    ) -> Option<Change> {
        let cache = self.cache.lock();
        let service = cache.service(cache.watches.get(id)?)?;
        let job = Arc::clone(&service.entry.job);
        let group = &service.group.name;
        let detail = service.detail;
        let is_ours = !service.watch.is_adopted();
        let is_open = is_ours || service.gate().is_open();
        let event = json!({
            "Target": {"Group": group},
            "Message": format!("Wakeline: {} to {to}", service.group.count),
            "Meta": detail.authorship.mark(&job, group, to),
        });
        (is_open && job.job_modify_index == if_generation.0).then(|| Change {
            group: group.clone(),
            to,
            may_override: is_ours || detail.authorship.is_own(&job),
            is_blocked: detail.deployment.as_ref().is_some_and(|deployment| deployment.is_active()),
            is_adopted: !is_ours,
            is_wake: has_waiters && service.group.count == 0,
            event,
            job,
        })
    }

    async fn write_count(&self, key: &JobKey, change: &Change) -> Result<(), Error> {
        let mut nomad = self.api.on(Priority::Act, &key.namespace);
        nomad.needs_leader_lease = !change.is_wake;
        if !change.is_blocked {
            let mut call = change.event.clone();
            call["Count"] = change.to.into();
            call["JobModifyIndex"] = change.job.job_modify_index.into();
            match nomad.put(&key.path("/scale"), &call).await {
                Err(error) if error.says("active deployment") && change.may_override => {}
                Err(error) if error.says("active deployment") => return Ok(()),
                other => return other.map(drop),
            }
        }
        // That would make no version.
        if change.job.group(Some(&change.group)).is_some_and(|group| group.count == change.to) {
            return Ok(());
        }
        match register_with_count(nomad, key, change).await {
            Err(Error::Denied(_)) if let Some(entry) = self.cache.lock().jobs.get_mut(key) => {
                entry.notes.denied = Some(clock::now());
                Ok(())
            }
            other => other,
        }
    }

    /// Unless the job has moved on from `index`, as it has when only the reply was lost.
    fn note_failure(&self, key: &JobKey, index: u64, error: &Error) {
        let mut cache = self.cache.lock();
        let entry = cache
            .jobs
            .get_mut(key)
            .filter(|entry| entry.job.job_modify_index == index && !error.is_outdated());
        let cause: Arc<str> = error.to_string().into();
        if entry.is_some_and(|entry| {
            entry.notes.failure.replace(Arc::clone(&cause)).as_ref() != Some(&cause)
        }) {
            tracing::warn!("{key}: {cause}");
            cache.notify(key);
        }
    }
}

/// Nomad refuses a scale call during a deployment, and takes a whole job at any time.
async fn register_with_count(
    nomad: Caller<'_>,
    key: &JobKey,
    change: &Change,
) -> Result<(), Error> {
    let mut job: Value = nomad.get_verbatim(&key.path("")).await?;
    for group in job::groups_mut(&mut job).filter(|group| group["Name"] == *change.group) {
        group["Count"] = change.to.into();
    }
    let submission = submission(nomad, key, change.job.version).await?;
    register(nomad, job, submission, change.job.job_modify_index).await?;
    nomad.put(&key.path("/scale"), &change.event).await.map(drop)
}

/// The source that a version was made from. It is lost unless it is sent again.
pub(crate) async fn submission(
    nomad: Caller<'_>,
    key: &JobKey,
    version: u64,
) -> Result<Option<Value>, Error> {
    nomad.get_verbatim(&key.path(&format!("/submission?version={version}"))).await.if_found()
}

/// Only if the job is still at `index`, which is 0 for one that is new.
pub(crate) async fn register(
    nomad: Caller<'_>,
    mut job: Value,
    submission: Option<Value>,
    index: u64,
) -> Result<(), Error> {
    job::remove(&mut job, &["VersionTag", "Stable"]);
    let body = json!({"Job": job, "Submission": submission, "EnforceIndex": true, "JobModifyIndex": index});
    nomad.put("jobs", &body).await.map(drop)
}
