//! What workloads know of those that they need, that need them, or that share a group with them.

use std::collections::HashMap;

use crate::{Ident, Workload, WorkloadId};

/// What a workload's neighbours are doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DependencyState {
    /// One that needs it, and has instances or wants some.
    pub needed_by: Option<WorkloadId>,
    /// Whether requests are held at one that needs it, however indirectly.
    pub has_waiters: bool,
    /// One of its groups, in which another member is awake on its own account.
    pub awake_group: Option<Ident>,
    /// One that it needs, and that has no ready instance.
    pub unmet: Option<(WorkloadId, Unavailable)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unavailable {
    Waking,
    /// It cannot start. The number changes with each try that fails.
    Failing(u32),
    Paused,
    /// There is no such service.
    Undefined,
}

/// A workload as its neighbours see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Availability {
    /// It has instances, or wants some.
    pub is_up: bool,
    pub is_ready: bool,
    /// Why waiting for it may be in vain.
    pub unavailable: Option<Unavailable>,
    pub has_waiters: bool,
    /// Not by its dependents or groups, or a group's members would keep each other awake.
    pub is_awake_itself: bool,
}

/// Indexes into `workloads`, each after all that it needs. `Err` has those of one cycle, in its order.
pub fn topological_order(workloads: &[&Workload]) -> Result<Vec<usize>, Vec<usize>> {
    let indexes: HashMap<_, _> =
        workloads.iter().enumerate().map(|(index, workload)| (&workload.id, index)).collect();
    let needs = |index: usize| workloads[index].needed().filter_map(|id| indexes.get(&id).copied());
    let mut unmet: Vec<_> = (0..workloads.len()).map(|index| needs(index).count()).collect();
    let mut dependents = vec![Vec::new(); workloads.len()];
    (0..workloads.len())
        .for_each(|index| needs(index).for_each(|need| dependents[need].push(index)));

    let mut order: Vec<_> = (0..workloads.len()).filter(|index| unmet[*index] == 0).collect();
    let mut done = 0;
    while let Some(&next) = order.get(done) {
        for &dependent in &dependents[next] {
            unmet[dependent] -= 1;
            order.extend((unmet[dependent] == 0).then_some(dependent));
        }
        done += 1;
    }
    // Whatever is left needs something that is left, so following that must come round.
    let onward = |index: &usize| needs(*index).find(|need| unmet[*need] > 0);
    let mut path = std::iter::successors(unmet.iter().position(|count| *count > 0), onward)
        .skip(workloads.len());
    match path.next() {
        None => Ok(order),
        Some(first) => {
            Err([first].into_iter().chain(path.take_while(|index| *index != first)).collect())
        }
    }
}
