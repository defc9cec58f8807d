//! Pure functions from the cached objects to what `core` observes of a workload.

mod jobs;
mod pod_instances;
mod readiness_gate;
mod service;
mod slots;
mod validate;

pub(crate) use self::jobs::project_jobs;
pub(crate) use self::service::project_service;
pub(crate) use self::validate::{diagnostics, node_requirement, target_problem};
