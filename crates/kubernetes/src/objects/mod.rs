//! The cluster's objects, each reduced to the fields that Wakeline uses.

pub(crate) mod job;
pub(crate) mod keda;
pub(crate) mod meta;
pub(crate) mod names;
pub(crate) mod pod;
mod pod_spec;
pub(crate) mod target;
