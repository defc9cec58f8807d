//! What the engine reports about a workload: its instances, their addresses, usage and logs, what
//! uses them directly, and what keeps them from starting.

pub(crate) mod address;
pub(crate) mod blocker;
pub(crate) mod connections;
pub(crate) mod instances;
pub(crate) mod logs;
pub(crate) mod usage;
mod users;
