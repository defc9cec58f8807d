//! A single run of a job, which a schedule or a command has asked for.

use serde::{Deserialize, Serialize};

use crate::{Failure, InstanceId, RevisionNumber};

/// It is stored with the id of its instance before that starts, so no restart loses or repeats it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    pub id: InstanceId,
    pub is_scheduled: bool,
    /// The revision that it was started with.
    pub revision: Option<RevisionNumber>,
    pub state: RunState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// The engine has not reported its instance yet.
    Pending,
    Running,
    Succeeded,
    Failed(Failure),
}

impl JobRun {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, RunState::Succeeded | RunState::Failed(_))
    }
}
