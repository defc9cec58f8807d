//! What a vote may depend on.

use wakeline_model::{Inputs, Workload};

use crate::instances::InstanceSet;

pub(crate) struct VoteContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) instances: &'a InstanceSet,
    /// The desired count.
    pub(crate) count: u32,
}
