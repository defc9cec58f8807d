//! Which workloads exist, who owns each name and route, and how that changes.
//!
//! `registry` holds the workloads and the lock. `admit`, `delete` and `failover` are the three ways
//! to change them.

pub(crate) mod admit;
mod conflicts;
pub(crate) mod delete;
pub(crate) mod failover;
mod index;
mod outcome;
mod registry;

pub use self::outcome::{Accepted, AdmitOptions, Change, Rejected};
pub use self::registry::Observer;
pub(crate) use self::registry::{Catalog, signal_instances};
