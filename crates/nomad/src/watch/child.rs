//! Reads a dispatched child again, and purges it once its end and its log are in the cache.

use std::sync::Arc;

use serde_json::Value;

use super::detail::with_placement;
use crate::cache::{Child, SharedCache};
use crate::client::{Api, Caller, Error, IfFound, Priority};
use crate::names::{ChildName, JobKey};
use crate::objects::allocation::{Allocation, Placement};
use crate::objects::job::Job;
use crate::objects::progress::{Evaluation, Scheduling};
use crate::observe::children;
use crate::observe::logs::TaskLog;

pub(super) async fn refresh(
    api: &Api,
    cache: &SharedCache,
    nomad: Caller<'_>,
    key: &JobKey,
    name: ChildName,
) -> Result<(), Error> {
    if cache.lock().children.get(key).is_some_and(Child::is_purged) {
        return Ok(());
    }
    let Some(child) = read(cache, nomad, key, name).await? else {
        cache.lock().children.remove(key);
        return Ok(());
    };
    let has_ended = child.has_ended();
    let log = TaskLog::of_child(key, &child);
    let is_watched = {
        let mut cache = cache.lock();
        let parent = child.name.parent.clone();
        cache.children.insert(key.clone(), child);
        cache.workloads.notify(&parent);
        cache.workloads.is_watched(&parent)
    };
    if has_ended && is_watched && !api.is_read_only() && api.is_leader() {
        purge(api, cache, key, log).await;
    }
    Ok(())
}

async fn read(
    cache: &SharedCache,
    nomad: Caller<'_>,
    key: &JobKey,
    name: ChildName,
) -> Result<Option<Child>, Error> {
    let path = key.path("");
    let Some(json) = nomad.get::<Value>(&path).await.if_found()? else { return Ok(None) };
    let job = Job::from_json(json).map_err(|error| Error::malformed(&path, &error))?;
    let allocations: Vec<Allocation> = nomad.get(&key.path("/allocations")).await?;
    // A failure and the evaluation that reschedules it are written together, so these are read second.
    let evaluations: Vec<Evaluation> = nomad.get(&key.path("/evaluations")).await?;
    let allocation = match allocations.into_iter().max_by_key(|allocation| allocation.create_index)
    {
        Some(newest) => {
            let known = cached_placement(cache, key, &newest.id);
            Some(with_placement(nomad, newest, known).await?)
        }
        None => None,
    };
    let scheduling = Scheduling::from_evaluations(&evaluations);
    let mut child =
        Child { name, job, allocation, scheduling, termination: None, last_lines: None };
    child.termination = children::termination(&child);
    Ok(Some(child))
}

fn cached_placement(
    cache: &SharedCache,
    key: &JobKey,
    allocation_id: &str,
) -> Option<Arc<Placement>> {
    let cache = cache.lock();
    let allocation = cache.children.get(key)?.allocation.as_ref()?;
    (allocation.id == allocation_id).then(|| Arc::clone(&allocation.placement))
}

/// Saves the end of the child's log, and purges it. After a failure, the next listing tries again.
async fn purge(api: &Api, cache: &SharedCache, key: &JobKey, log: Option<TaskLog>) {
    let lines = match log {
        Some(log) => log.last_lines(api).await,
        None => Vec::new(),
    };
    match api.caller(Priority::Background, &key.namespace).delete(&key.path("?purge=true")).await {
        Ok(()) => cache.lock().children.mark_purged(key, lines),
        Err(error) => tracing::warn!("{key} cannot be purged: {error}"),
    }
}
