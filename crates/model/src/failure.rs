//! Why an instance or a rollout has failed.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Exit;

/// Why an instance does not count any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Exit(Exit),
    StartTimeout(Duration),
    Timeout(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutFailure {
    Deadline(Duration),
    Instances(Failure),
    Platform(Arc<str>),
}
