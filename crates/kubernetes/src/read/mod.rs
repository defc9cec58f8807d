//! What is read from the cluster on demand: logs, CPU and memory, and counts of pods.

mod logs;
mod pod_count;
mod samples;
mod usage;

pub(crate) use self::logs::LogReader;
pub(crate) use self::pod_count::pod_nodes;
pub(crate) use self::usage::UsageReader;
