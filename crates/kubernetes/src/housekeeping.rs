//! What the cluster's state calls for without any order from `core`.

use std::sync::Arc;

use serde_json::json;
use wakeline_model::{InstanceId, WorkloadId};

use crate::KubernetesEngine;
use crate::api::{Error, Priority, unless_gone};
use crate::key::{Key, Kind};
use crate::pod::GATE;

/// Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HousekeepingTask {
    Delete(Key),
    /// Ends a Job as failed, and keeps its pods.
    Fail(Key),
    OpenGate(Key),
    /// A pod's log goes with it.
    KeepLog(InstanceId),
}

impl KubernetesEngine {
    pub(crate) async fn carry_out(self: Arc<Self>, id: WorkloadId, chore: HousekeepingTask) {
        let outcome = self.attempt(&id, &chore).await;
        self.note_write(&id, &outcome);
        self.with_watch(&id, |watch| {
            if outcome.is_err() {
                watch.chores.remove(&chore);
                watch.is_unsettled = true;
            } else if matches!(&chore, HousekeepingTask::Delete(key) if key.kind == Kind::Autoscaler) {
                watch.autoscalers_deleted = watch.autoscalers_deleted.saturating_add(1);
            }
        });
    }

    async fn attempt(&self, id: &WorkloadId, chore: &HousekeepingTask) -> Result<(), Error> {
        if let HousekeepingTask::KeepLog(instance) = chore {
            self.keep_log(id, *instance).await;
            return Ok(());
        }
        let turn = self.api.turn(Priority::Routine).await;
        if let Some(outage) = self.cache.lock().outage() {
            return Err(outage.clone());
        }
        let still_due = self.with_watch(id, |entry| {
            entry.chores.contains(chore).then(|| Vec::from_iter(entry.drained.clone()))
        });
        match (chore, still_due.flatten()) {
            (HousekeepingTask::KeepLog(_), _) | (_, None) => Ok(()),
            (HousekeepingTask::Delete(key), _) => turn.delete(&key.path()).await,
            (HousekeepingTask::Fail(key), _) => unless_gone(
                turn.patch(&key.path(), &json!({"spec": {"activeDeadlineSeconds": 1}})).await,
            ),
            (HousekeepingTask::OpenGate(key), Some(drained)) => {
                if !drained.is_empty() {
                    self.mark(&turn, id, &drained).await?;
                }
                let open = json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}});
                unless_gone(turn.strategic_patch(&(key.path() + "/status"), &open).await)
            }
        }
    }
}
