//! Picks a stopped container for an instance that is launching.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use wakeline_model::{InstanceId, Kind, TargetRef, WorkloadId};
use wakeline_platform::EngineError;

use crate::cache::{Cache, Stage, WorkloadEntry};
use crate::client::{Container, ContainerId, Status};
use crate::observe::blocker::start_blocker;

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
    id: InstanceId,
    target: &TargetRef,
) -> Result<ContainerId, EngineError> {
    let deadline = Instant::now() + CLAIM_TIMEOUT;
    while Instant::now() < deadline {
        let mut changes = {
            let mut cache = cache.lock();
            // The start was decided before this came, so the instance ends, and has not failed.
            if let Some(blocker) = start_blocker(&cache, workload) {
                cache.update_instance(workload, id, |record| record.stop.cancel());
                return Err(EngineError::permanent(blocker.message));
            }
            let changes = match cache.workloads.get(workload) {
                Some(entry) if cache.containers_of(workload).next().is_some() => entry.changes(),
                _ => return Err(EngineError::permanent(format!("there is no {target} to adopt"))),
            };
            let in_replacement = in_replacement(&cache, workload);
            let is_eligible =
                |_: &_, container: &Container| !in_replacement.contains(&container.id);
            if let Some(container) = claim_newest(&mut cache, workload, id, is_eligible) {
                return Ok(container);
            }
            changes
        };
        let _ = tokio::time::timeout_at(deadline, changes.changed()).await;
    }
    Err(EngineError::transient(format!("{target} has no further container to start")))
}

/// Returns the containers that must not start while Compose recreates them: the old one, and the
/// new one for as long as the old one runs, since both have the same volumes.
fn in_replacement(cache: &Cache, workload: &WorkloadId) -> Vec<ContainerId> {
    let containers: Vec<_> = cache.containers_of(workload).collect();
    let is_held_back = |container: &&&Container| {
        let mut twins = containers
            .iter()
            .filter(|other| other.id != container.id && other.replica() == container.replica());
        twins.any(|twin| twin.is_up() || twin.created > container.created)
    };
    containers.iter().filter(is_held_back).map(|container| container.id.clone()).collect()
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
    use serde_json::json;
    use wakeline_model::RevisionNumber;
    use wakeline_platform::clock;

    use super::*;
    use crate::cache::InstanceRecord;
    use crate::fixtures::{Composed, adopting, cache_for, container, shop, store};

    fn web(status: &str) -> Container {
        container("web", json!({"State": {"Status": status, "StartedAt": "2026-01-01T00:00:00Z"}}))
    }

    /// Waits for a container of `target` on behalf of a new instance.
    async fn claim(cache: &Mutex<Cache>, target: &str) -> Result<ContainerId, EngineError> {
        let id = InstanceId::default();
        let record = InstanceRecord::new(RevisionNumber(1), None);
        cache.lock().workloads.get_mut(&shop()).unwrap().instances.insert(id, record);
        adopted(cache, &shop(), id, &target.parse().unwrap()).await
    }

    #[tokio::test]
    async fn a_launch_takes_an_adopted_container_as_soon_as_it_has_stopped() {
        let cache = Mutex::new(cache_for(adopting("container/web")));
        let missing = EngineError::permanent("there is no container/web to adopt");
        assert_eq!(claim(&cache, "container/web").await, Err(missing));

        store(&mut cache.lock(), web("running"));
        let mut claim = pin!(claim(&cache, "container/web"));
        assert_eq!(claim.as_mut().now_or_never(), None);
        store(&mut cache.lock(), web("exited"));
        assert_eq!(claim.now_or_never(), Some(Ok("web".into())));
    }

    #[tokio::test]
    async fn a_launch_that_was_decided_before_a_stop_by_hand_ends_without_a_failure() {
        let cache = Mutex::new(cache_for(adopting("container/web")));
        store(&mut cache.lock(), web("running"));
        cache.lock().record_signal(&"web".into(), 15, clock::wall());
        store(&mut cache.lock(), web("exited"));

        let error = claim(&cache, "container/web").await.unwrap_err();
        assert!(error.message.contains("stopped by hand"), "{error}");
        assert!(cache.lock().instance(&shop(), InstanceId::default()).unwrap().stop.is_cancelled());
    }

    #[tokio::test]
    async fn the_new_container_of_a_service_is_not_started_beside_the_old_one() {
        let cache = Mutex::new(cache_for(adopting("service/shop/db")));
        let db = |id, created| Composed::new("db").id(id).created(created);
        store(&mut cache.lock(), db("old", 1).running(2).build());
        store(&mut cache.lock(), db("new", 3).build());
        let mut claim = pin!(claim(&cache, "service/shop/db"));
        assert_eq!(claim.as_mut().now_or_never(), None);
        store(&mut cache.lock(), db("old", 1).exited(2, 4, 0).build());
        assert_eq!(claim.now_or_never(), Some(Ok("new".into())));
    }
}
