//! The cached state of the daemon's containers, and the instances that follow from it. Nothing here
//! does I/O.

mod entry;
mod instance;
mod state;

pub(crate) use self::entry::{Subscriber, WorkloadEntry};
pub(crate) use self::instance::{InstanceRecord, Stage};
pub(crate) use self::state::{Cache, Connectivity};
