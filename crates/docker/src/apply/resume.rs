//! Ends the pause of a workload that someone has stopped or frozen by hand.

use wakeline_model::{Sleep, WorkloadId};
use wakeline_platform::EngineError;

use crate::client::Status;
use crate::daemon::Daemon;

pub(crate) async fn resume(daemon: &Daemon, workload: &WorkloadId) -> Result<(), EngineError> {
    let mut frozen = Vec::new();
    {
        let mut cache = daemon.cache.lock();
        let Some(entry) = cache.workloads.get(workload).filter(|entry| entry.target().is_some())
        else {
            return Ok(());
        };
        let sleeps_frozen = entry
            .definition()
            .is_some_and(|definition| definition.workload.scale.sleep == Sleep::Freeze);
        let containers = cache.containers_of(workload);
        let statuses: Vec<_> =
            containers.map(|container| (container.id.clone(), container.state.status)).collect();
        for (container, status) in statuses {
            if status == Status::Paused && !sleeps_frozen {
                frozen.push(container.clone());
            }
            match (cache.projects.stopped_by_hand(&container), status) {
                (None, _) => {}
                (Some(_), Status::Running | Status::Paused) => {
                    cache.projects.forget_stops(&container)
                }
                (Some(_), _) => cache.projects.release(&container),
            }
        }
        cache.reconcile(workload);
    }
    for container in &frozen {
        daemon.command(container, "unpause").await?;
    }
    daemon.save().await.map_err(EngineError::transient)
}
