//! The default hold timeout of a workload with `needs`, whose requests wait for those to start
//! first.

use std::collections::HashMap;

use wakeline_model::{Run, topological_order};

use crate::draft::Draft;

/// Sets each `hold.timeout` that is not written to the longest sum of start timeouts along `needs`.
pub(crate) fn lengthen_holds(drafts: &mut [Draft<'_>]) {
    if drafts.iter().all(|draft| draft.workload.needs.is_empty()) {
        return;
    }
    let workloads: Vec<_> = drafts.iter().map(|draft| &draft.workload).collect();
    let mut sums = HashMap::new();
    let from_another_file = Run::default().start_timeout;
    for index in topological_order(&workloads).unwrap_or_default() {
        let is_written = drafts[index].field("route.hold.timeout").is_some();
        let workload = &mut drafts[index].workload;
        let before =
            workload.needed().map(|id| sums.get(&id).copied().unwrap_or(from_another_file)).max();
        let sum = workload.run.start_timeout + before.unwrap_or_default();
        sums.insert(workload.id.clone(), sum);
        if before.is_some()
            && !is_written
            && let Some(route) = &mut workload.route
        {
            route.hold.timeout = sum.min(wakeline_model::MAX_DURATION);
        }
    }
}
