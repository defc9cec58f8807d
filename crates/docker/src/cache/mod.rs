//! The cached state of the daemon's containers, and the instances that follow from it. Nothing here
//! does I/O.

mod entry;
mod instance;
mod project;
mod projects;
mod service;
mod state;

pub(crate) use self::entry::{Subscriber, WorkloadEntry};
pub(crate) use self::instance::{InstanceRecord, Stage};
pub(crate) use self::project::Project;
pub(crate) use self::projects::{Projects, service_key};
pub(crate) use self::service::{Presence, Service, Template};
pub(crate) use self::state::{Cache, Connectivity};
