//! The job that a workload of Wakeline's own becomes.

mod builder;
mod constraints;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use self::builder::{META_TRIGGER, SpecBuilder, VOLUME_ACCESS_MODE, secrets_path};
pub(crate) use self::constraints::Constraints;
pub(crate) use self::settings::{is_current, is_probed};
