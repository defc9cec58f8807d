//! What the engine reports about a workload: its instances, their addresses, usage and logs.

pub(crate) mod address;
pub(crate) mod instances;
pub(crate) mod logs;
pub(crate) mod usage;
