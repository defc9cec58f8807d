//! Carries out the controller's actions on containers.

mod claim;
pub(crate) mod freeze;
pub(crate) mod launch;
mod network;
pub(crate) mod remove;
pub(crate) mod resume;
mod spec;
pub(crate) mod stop;
mod volumes;
mod watchdog_probe;

pub(crate) use self::network::Network;
