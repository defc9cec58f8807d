//! The connections to instances.

pub(crate) mod dial;
pub(crate) mod pool;
