//! Picks a stopped container for an instance that is launching.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_model::{InstanceId, Kind, Start, TargetRef, WorkloadId};
use wakeline_platform::{EngineError, clock};

use crate::cache::{Cache, Stage, WorkloadEntry};
use crate::client::{Container, ContainerId, Status};

/// When someone else stops a container, it and its siblings are not started for this long. Compose
/// stops them just before it removes them, and fails if one is running again.
const COOLDOWN: Duration = Duration::from_secs(2);
/// The longest that a launch waits for an adopted container to become free.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);

/// Claims a container of Wakeline's own that was put to sleep, and that has this digest and slot.
/// After a failure, and for a job, there is none.
pub(super) fn sleeping(
    cache: &mut Cache,
    workload: &WorkloadId,
    id: InstanceId,
    digest: u64,
    slot: u32,
) -> Option<ContainerId> {
    claim_newest(cache, workload, id, |entry, container| {
        let is_match = container.tag.as_ref().is_some_and(|tag| {
            tag.digest == digest && tag.kind == Kind::Service && tag.slot == slot
        });
        let last_run = entry.instances.values().rfind(|record| record.is_in(&container.id));
        is_match
            && last_run.is_some_and(|record| {
                record.started_at.is_some()
                    && matches!(&record.stage, Stage::Ended(termination) if termination.stopped)
            })
    })
}

/// Claims one of the containers of `target`, and waits for one to become free if need be.
pub(super) async fn adopted(
    cache: &Mutex<Cache>,
    workload: &WorkloadId,
    start: &Start,
    target: &TargetRef,
) -> Result<ContainerId, EngineError> {
    let deadline = Instant::now() + CLAIM_TIMEOUT;
    while Instant::now() < deadline {
        let (mut changes, retry_at) = {
            let mut cache = cache.lock();
            let changes = match cache.workloads.get(workload) {
                Some(entry) if cache.containers_of(workload).next().is_some() => entry.changes(),
                _ => return Err(EngineError::permanent(format!("there is no {target} to adopt"))),
            };
            let cooldown = remaining_cooldown(&cache, workload, start.run.stop_timeout);
            if !cooldown.is_zero() {
                (changes, deadline.min(Instant::now() + cooldown))
            } else if let Some(container) =
                claim_newest(&mut cache, workload, start.id, |_, _| true)
            {
                cache.killed_at.remove(&container);
                return Ok(container);
            } else {
                (changes, deadline)
            }
        };
        let _ = tokio::time::timeout_at(retry_at, changes.changed()).await;
    }
    Err(EngineError::transient(format!("{target} has no further container to start")))
}

/// Returns how much longer the workload's containers are left alone. See [`COOLDOWN`].
fn remaining_cooldown(cache: &Cache, workload: &WorkloadId, stop_timeout: Duration) -> Duration {
    let remaining = |container: &Container| {
        let killed_at = cache.killed_at.get(&container.id)?;
        // This bound holds even if the daemon's clock is ahead of Wakeline's.
        let bound = (CLAIM_TIMEOUT + stop_timeout).saturating_sub(killed_at.elapsed());
        let Some(finished_at) = container.state.finished_at else { return Some(bound) };
        Some(COOLDOWN.saturating_sub(clock::wall().since(finished_at)).min(bound))
    };
    cache.containers_of(workload).filter_map(remaining).max().unwrap_or_default()
}

/// Gives the instance the newest stopped container that is eligible, and that no other launch has.
fn claim_newest(
    cache: &mut Cache,
    workload: &WorkloadId,
    id: InstanceId,
    is_eligible: impl Fn(&WorkloadEntry, &Container) -> bool,
) -> Option<ContainerId> {
    let entry = cache.workloads.get(workload)?;
    let free = cache.containers_of(workload).filter(|container| {
        container.state.status == Status::Down
            && !entry.is_using(&container.id)
            && is_eligible(entry, container)
    });
    let container = free.max_by_key(|container| container.created)?.id.clone();
    cache.instance_mut(workload, id)?.container = Some(container.clone());
    Some(container)
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use serde_json::{Value, json};
    use wakeline_model::RevisionNumber;

    use super::*;
    use crate::cache::InstanceRecord;
    use crate::fixtures::{adopting, cache_for, container, shop, store};

    fn web(status: &str, finished_at: Value) -> Container {
        let state = json!({"Status": status, "StartedAt": "2026-01-01T00:00:00Z", "FinishedAt": finished_at});
        container("web", json!({"State": state}))
    }

    /// Waits for the container `web` on behalf of a new instance.
    async fn claim_web(cache: &Mutex<Cache>) -> Result<ContainerId, EngineError> {
        let revision = RevisionNumber(1);
        let start =
            Start { id: InstanceId::default(), revision, run: Default::default(), trigger: None };
        let record = InstanceRecord::new(revision, None);
        cache.lock().workloads.get_mut(&shop()).unwrap().instances.insert(start.id, record);
        adopted(cache, &shop(), &start, &"container/web".parse().unwrap()).await
    }

    #[tokio::test]
    async fn a_launch_takes_an_adopted_container_as_soon_as_it_has_stopped() {
        let cache = Mutex::new(cache_for(adopting("container/web")));
        let missing = EngineError::permanent("there is no container/web to adopt");
        assert_eq!(claim_web(&cache).await, Err(missing));

        store(&mut cache.lock(), web("running", Value::Null));
        let mut claim = pin!(claim_web(&cache));
        assert_eq!(claim.as_mut().now_or_never(), None);
        store(&mut cache.lock(), web("exited", Value::Null));
        assert_eq!(claim.now_or_never(), Some(Ok("web".into())));
    }

    #[tokio::test]
    async fn a_container_that_someone_else_stopped_is_taken_only_after_the_cooldown() {
        let cache = Mutex::new(cache_for(adopting("container/web")));
        store(&mut cache.lock(), web("running", Value::Null));
        cache.lock().record_kill(&"web".into());
        let finished_at = clock::wall() - (COOLDOWN - Duration::from_millis(100));
        store(&mut cache.lock(), web("exited", finished_at.timestamp().to_string().into()));

        assert_eq!(claim_web(&cache).await, Ok("web".into()));
        assert!(clock::wall().since(finished_at) >= COOLDOWN);
    }
}
