//! Reads one job again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};
use wakeline_platform::clock;

use crate::NomadEngine;
use crate::allocation::{Allocation, Placement};
use crate::api::{Caller, Error, IfFound, Priority, garbled};
use crate::cache::{Connectivity, Detail, Entry, FailedRollout, LocalState};
use crate::job::Job;
use crate::names::{ChildName, JobKey};
use crate::progress::{Deployment, Evaluation, Scheduling};
use crate::scale_events::{ScaleEvents, ScaleStatus};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Of each job, besides those that keep a place.
const ENDED_KEPT: usize = 20;

/// The right to read or write one job. So an older picture never replaces a newer one, and there is
/// one writer, which Nomad's own guard does not ensure.
pub(crate) struct JobLock<'k> {
    pub(crate) key: &'k JobKey,
    /// Whether a count has been written in this turn.
    pub(crate) has_written: bool,
    _guard: OwnedMutexGuard<()>,
}

#[derive(Default)]
pub(crate) struct JobLocks {
    locks: BTreeMap<JobKey, Weak<Mutex<()>>>,
    /// Those that a task is waiting to read.
    due: std::collections::BTreeSet<JobKey>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Versions {
    /// Newest first.
    pub(crate) versions: Vec<Value>,
}

impl NomadEngine {
    pub(crate) async fn turn<'k>(&self, key: &'k JobKey) -> JobLock<'k> {
        let lock = {
            let locks = &mut self.turns.lock().locks;
            locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
                locks.retain(|_, lock| lock.strong_count() > 0);
                let lock = Arc::default();
                locks.insert(key.clone(), Arc::downgrade(&lock));
                lock
            })
        };
        JobLock { key, has_written: false, _guard: lock.lock_owned().await }
    }

    /// However many events there are, one reading is under way and one waits.
    pub(crate) fn refresh_soon(&self, key: JobKey) {
        self.refresh_after(Duration::ZERO, key);
    }

    fn refresh_after(&self, pause: Duration, key: JobKey) {
        let Some(engine) = self.me.upgrade().filter(|_| self.turns.lock().due.insert(key.clone()))
        else {
            return;
        };
        self.runtime.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let turn = engine.turn(&key).await;
            engine.turns.lock().due.remove(&key);
            engine.refresh(&turn, Priority::Follow).await;
        });
    }

    pub(crate) async fn refresh_or_retry(&self, key: &JobKey) {
        self.refresh(&self.turn(key).await, Priority::Follow).await;
    }

    /// Until it has succeeded, the job's workloads are not seen.
    pub(crate) async fn refresh(&self, turn: &JobLock<'_>, priority: Priority) {
        let key = turn.key;
        let child = ChildName::of(turn.key);
        let nomad = self.api.on(priority, &key.namespace);
        let watched = child.as_ref().map_or(key, |child| &child.parent).clone();
        let read = match child {
            Some(name) => self.read_child(nomad, key, name).await,
            None => self.read_job(nomad, turn).await,
        };
        let mut cache = self.cache.lock();
        match read {
            Ok(()) => {
                if cache.unreadable.remove(key).is_some() {
                    self.changes.send_replace(());
                }
            }
            Err(error) => {
                if cache.unreadable.insert(key.clone(), error.to_string().into()).is_none() {
                    self.changes.send_replace(());
                }
                if error.is_transient() && cache.link == Connectivity::Up {
                    self.list_now.notify_one();
                }
                self.refresh_after(RETRY_AFTER, key.clone());
            }
        }
        cache.notify(&watched);
    }

    async fn read_job(&self, nomad: Caller<'_>, turn: &JobLock<'_>) -> Result<(), Error> {
        let key = turn.key;
        let path = turn.key.path("");
        let Some(json) = nomad.get::<Value>(&path).await.if_found()? else {
            self.cache.lock().jobs.remove(key);
            self.changes.send_replace(());
            return Ok(());
        };
        let job = Job::read(json.clone()).map_err(|error| garbled(&path, &error))?;
        let description = self.adoption.describe(key, &job, json);
        let (earlier, known, is_watched) = {
            let cache = self.cache.lock();
            let entry = cache.jobs.get(key);
            (
                entry.map(|entry| Arc::clone(&entry.job)),
                entry.and_then(|entry| entry.detail.clone()),
                cache.watchers(key).next().is_some(),
            )
        };
        let is_service = job.r#type == "service";
        let is_followed =
            is_watched || description.is_some() || job.owner(&self.namespaces.home).is_some();
        let has_changed =
            earlier.as_ref().is_none_or(|earlier| earlier.job_modify_index != job.job_modify_index);
        let is_new = has_changed || (known.is_none() && is_service && is_followed);

        let mut detail = None;
        let mut foreign_writes = Vec::new();
        if is_service && is_followed {
            let detail = detail.insert(read_detail(nomad, key, &known.unwrap_or_default()).await?);
            // The event of a write whose reply was lost may come after the job's own.
            let is_in_doubt = !detail.authorship.is_own(&job)
                && detail.deployment.as_ref().is_some_and(Deployment::is_active);
            if is_new || is_in_doubt {
                let status: ScaleStatus = nomad.get(&key.path("/scale")).await?;
                detail.authorship = ScaleEvents::of(&job, &status);
                // To a follower, the leader's own deployments would look like another's.
                if let Some(earlier) = earlier.filter(|_| {
                    self.api.leader_lease.holds()
                        && !turn.has_written
                        && !detail.authorship.is_own(&job)
                }) {
                    foreign_writes = count_changes(&earlier, &job, &status);
                }
            }
            detail.failed_rollout =
                failed_rollout(nomad, key, detail).await?.filter(|failed| failed.spec == job.spec);
        }

        let mut cache = self.cache.lock();
        let mut notes =
            cache.jobs.remove(key).map_or_else(LocalState::default, |entry| entry.notes);
        notes.failure.take_if(|_| has_changed);
        for (group, words) in foreign_writes {
            if cache
                .watchers(key)
                .any(|watch| watch.group(&job).is_some_and(|adopted| adopted.name == group))
            {
                tracing::warn!("{key}, group {}: {words}", group.escape_debug());
                notes.foreign_writes.insert(group, (clock::now(), words.into()));
            }
        }
        // It has come to be watched while it was being read.
        if is_service && detail.is_none() && cache.watchers(key).next().is_some() {
            self.refresh_soon(key.clone());
        }
        let entry = Entry { job: job.into(), description, detail: detail.map(Arc::new), notes };
        cache.jobs.insert(key.clone(), entry);
        cache.note_lives(key);
        self.ask_for_launches(&cache, key);
        if is_new {
            self.changes.send_replace(());
        }
        Ok(())
    }
}

/// In this order, since a finished evaluation means that its deployment and its allocations are there.
async fn read_detail(nomad: Caller<'_>, key: &JobKey, known: &Detail) -> Result<Detail, Error> {
    let evaluations: Vec<Evaluation> = nomad.get(&key.path("/evaluations")).await?;
    let deployment: Option<Deployment> = nomad.get(&key.path("/deployment")).await?;
    let mut all: Vec<Allocation> = nomad.get(&key.path("/allocations")).await?;
    let indexes = all
        .iter()
        .map(|allocation| allocation.modify_index)
        .chain(deployment.iter().map(|deployment| deployment.modify_index));
    let index = indexes.max().unwrap_or(0);

    all.sort_by_key(|allocation| Reverse(allocation.modify_index));
    let mut ended = 0;
    all.retain(|allocation| {
        ended += usize::from(allocation.has_ended());
        !allocation.has_ended() || allocation.has_place() || ended <= ENDED_KEPT
    });
    all.sort_by(|a, b| (a.create_index, &a.id).cmp(&(b.create_index, &b.id)));
    let known_by_id: BTreeMap<_, _> =
        known.allocations.iter().map(|allocation| (&*allocation.id, allocation)).collect();
    let all = all.into_iter().map(|listed| {
        let known =
            known_by_id.get(&*listed.id).map(|allocation| Arc::clone(&allocation.placement));
        with_placement(nomad, listed, known)
    });
    Ok(Detail {
        allocations: try_join_all(all).await?,
        deployment,
        scheduling: Scheduling::of(&evaluations),
        authorship: known.authorship.clone(),
        failed_rollout: known.failed_rollout.clone(),
        index,
    })
}

pub(crate) async fn with_placement(
    nomad: Caller<'_>,
    mut allocation: Allocation,
    known: Option<Arc<Placement>>,
) -> Result<Allocation, Error> {
    allocation.placement = match known {
        Some(known) => known,
        None => nomad
            .get(&format!("allocation/{}", allocation.id))
            .await
            .if_found()?
            .unwrap_or_default(),
    };
    Ok(allocation)
}

/// Nomad forgets a deployment after an hour, so one that was known to have failed is carried on.
async fn failed_rollout(
    nomad: Caller<'_>,
    key: &JobKey,
    detail: &Detail,
) -> Result<Option<FailedRollout>, Error> {
    let known = detail.failed_rollout.clone();
    let Some(latest) = &detail.deployment else { return Ok(known) };
    let version = latest.job_version;
    if known.as_ref().is_some_and(|known| {
        known.version > version || (known.version == version && latest.has_failed())
    }) {
        return Ok(known);
    }
    if !latest.cannot_recover() {
        return Ok(None);
    }
    let Versions { versions } = nomad.get(&key.path("/versions")).await?;
    let all: Vec<_> = versions.into_iter().filter_map(|version| Job::read(version).ok()).collect();
    let is_bad = |job: &&Job| {
        if detail.authorship.is_own(job) {
            // A wake was the first try of a version that was deployed asleep, and there is a better one.
            let mut stable = all.iter().filter(|job| job.stable).peekable();
            stable.peek().is_some() && stable.all(|other| other.spec != job.spec)
        } else {
            // A scale call copies `stable`, so its failure is not that of a new version.
            !job.stable
        }
    };
    let failed = all.iter().find(|job| job.version == version).filter(is_bad);
    Ok(failed.map(|job| FailedRollout { version, spec: job.spec, why: latest.failure().into() }))
}

/// By group, in words.
fn count_changes(earlier: &Job, job: &Job, status: &ScaleStatus) -> Vec<(String, String)> {
    let changed = job.task_groups.iter().filter_map(|group| {
        let from = earlier.group(Some(&group.name))?.count;
        let to = group.count;
        let words = || {
            format!(
                "{} changed the count from {from} to {to}",
                status.writer(earlier, job, &group.name)
            )
        };
        (from != to).then(|| (group.name.clone(), words()))
    });
    changed.collect()
}
