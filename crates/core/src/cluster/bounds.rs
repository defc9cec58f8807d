//! The platform's own limits on `scale.min` and `scale.max`.

use std::borrow::Cow;

use wakeline_model::{Inputs, Workload};

pub(crate) struct Bounds {
    min: u32,
    max: u32,
    /// Whether the workload is meant to sleep, and has data that would not outlast that.
    pub(crate) is_kept_awake: bool,
}

impl Bounds {
    pub(crate) fn of(workload: &Workload, inputs: &Inputs) -> Self {
        let scale = &workload.scale;
        let target =
            inputs.observed.as_ref().and_then(|observed| observed.managed_by.scale_target());
        let Some(target) = target else {
            return Self { min: scale.min, max: scale.max, is_kept_awake: false };
        };
        let is_kept_awake = scale.min == 0 && target.lost_in_sleep.is_some() && target.current > 0;
        Self {
            min: target.nearest_allowed(if is_kept_awake { 1 } else { scale.min }),
            max: target.nearest_allowed(scale.max),
            is_kept_awake,
        }
    }

    /// Returns `workload` with these bounds in place of its own.
    pub(crate) fn apply<'w>(&self, workload: &'w Workload) -> Cow<'w, Workload> {
        if workload.scale.min == self.min && workload.scale.max == self.max {
            return Cow::Borrowed(workload);
        }
        let mut bounded = workload.clone();
        bounded.scale.min = self.min;
        bounded.scale.max = self.max;
        Cow::Owned(bounded)
    }
}
