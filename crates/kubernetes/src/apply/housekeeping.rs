//! Runs the tasks that the cluster's state calls for without an action from `core`.

use std::sync::Arc;

use serde_json::json;
use wakeline_model::WorkloadId;

use super::victims::mark_victims;
use crate::cache::HousekeepingTask;
use crate::client::{Api, Error, Key, Kind, Permit, Priority, ignore_not_found};
use crate::objects::pod::READINESS_GATE;
use crate::read::LogReader;
use crate::state::{SharedState, TaskReceiver};

#[derive(Clone)]
pub(crate) struct Housekeeper {
    api: Arc<Api>,
    state: Arc<SharedState>,
    logs: LogReader,
}

impl Housekeeper {
    pub(crate) fn new(api: &Arc<Api>, state: &Arc<SharedState>, logs: LogReader) -> Self {
        Self { api: Arc::clone(api), state: Arc::clone(state), logs }
    }

    /// Starts each task as it becomes due. A peer that may not write drops it, and a change of its
    /// role makes every task due again.
    pub(crate) async fn run(self, mut tasks: TaskReceiver) {
        while let Some((id, task)) = tasks.recv().await {
            if !self.api.is_read_only && self.api.leader_lease.holds() {
                tokio::spawn(self.clone().run_task(id, task));
            }
        }
    }

    async fn run_task(self, id: WorkloadId, task: HousekeepingTask) {
        let result = self.attempt(&id, &task).await;
        self.state.record_write(&id, &result);
        self.state.with_entry(&id, |entry| {
            if result.is_err() {
                // The next recheck finds the task due again.
                entry.tasks.remove(&task);
                entry.needs_recheck = true;
            } else if matches!(&task, HousekeepingTask::Delete(key) if key.kind == Kind::Autoscaler)
            {
                entry.autoscalers_deleted = entry.autoscalers_deleted.saturating_add(1);
            }
        });
    }

    async fn attempt(&self, id: &WorkloadId, task: &HousekeepingTask) -> Result<(), Error> {
        match task {
            HousekeepingTask::SaveLog(instance) => self.logs.save(id, *instance).await,
            HousekeepingTask::Delete(key) => {
                if let Some(permit) = self.permit_if_due(id, task).await? {
                    permit.delete(&key.path()).await?;
                }
            }
            HousekeepingTask::FailJob(job) => {
                if let Some(permit) = self.permit_if_due(id, task).await? {
                    let patch = json!({"spec": {"activeDeadlineSeconds": 1}});
                    ignore_not_found(permit.patch(&job.path(), &patch).await)?;
                }
            }
            HousekeepingTask::OpenGate(pod) => {
                if let Some(permit) = self.permit_if_due(id, task).await? {
                    self.open_gate(&permit, id, pod).await?;
                }
            }
        }
        Ok(())
    }

    /// Waits for a permit, and returns it if the task is still due by then.
    async fn permit_if_due(
        &self,
        id: &WorkloadId,
        task: &HousekeepingTask,
    ) -> Result<Option<Permit<'_>>, Error> {
        let permit = self.api.permit(Priority::Routine).await;
        let state = self.state.read();
        if let Some(outage) = state.watches.outage() {
            return Err(outage.clone());
        }
        let is_due = state.workloads.get(id).is_some_and(|entry| entry.tasks.contains(task));
        Ok(is_due.then_some(permit))
    }

    /// Marks the drained pods first, since the Deployment deletes an old pod as soon as the gate
    /// opens.
    async fn open_gate(
        &self,
        permit: &Permit<'_>,
        id: &WorkloadId,
        pod: &Key,
    ) -> Result<(), Error> {
        let drained = self
            .state
            .with_entry(id, |entry| Vec::from_iter(entry.drained.clone()))
            .unwrap_or_default();
        if !drained.is_empty() {
            mark_victims(permit, &self.state, id, &drained).await?;
        }
        let patch = json!({"status": {"conditions": [{"type": READINESS_GATE, "status": "True"}]}});
        ignore_not_found(permit.strategic_patch(&(pod.path() + "/status"), &patch).await)
    }
}
