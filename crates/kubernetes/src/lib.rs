//! Runs workloads on Kubernetes, in place of KEDA and its HTTP add-on.
//!
//! Watchers keep a small copy of the cluster, the `Cache`. From it come the documents of KEDA's objects,
//! and for each workload what `core` sees and which housekeeping tasks are due. All of those are worked out afresh
//! from the copy, so a lost event or a restart leaves nothing half done.
//!
//! A service is anything with a `/scale`, and its instance is one run of a pod's main container. A
//! job's instance is a Job.
//!
//! This API is internal to Wakeline and may change in any release.

mod api;
mod cache;
mod coordinator;
mod deploy;
mod documents;
mod engine;
mod fetch;
mod housekeeping;
mod job;
mod jobs;
mod keda;
mod key;
mod logs;
mod names;
mod object;
mod ownership;
mod pod;
mod pod_count;
mod readiness_gate;
mod scale;
mod scaled_job;
mod service;
mod spec;
mod status;
mod status_writer;
mod store;
mod target;
mod usage;
mod validate;
mod watcher;
mod workload_entry;

pub use self::coordinator::KubernetesCoordinator;
pub use self::engine::{KubernetesEngine, Settings};
pub use self::store::KubernetesStore;
