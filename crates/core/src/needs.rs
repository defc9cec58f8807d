//! Workloads that need others, or that wake with others.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::{Diagnostic, Ident, Kind, Workload, WorkloadId};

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
    pub hindrance: Option<Unavailable>,
    pub has_waiters: bool,
    /// Not by its dependents or groups, or a group's members would keep each other awake.
    pub is_awake_itself: bool,
}

/// Who needs whom, and who is in which group.
#[derive(Default)]
pub struct DependencyGraph {
    dependents: HashMap<WorkloadId, BTreeSet<WorkloadId>>,
    groups: HashMap<Ident, BTreeSet<WorkloadId>>,
}

impl DependencyGraph {
    /// `before` and `after` are definitions of one workload.
    pub fn replace(&mut self, before: Option<&Workload>, after: Option<&Workload>) {
        fn leave<K: Eq + Hash>(
            sets: &mut HashMap<K, BTreeSet<WorkloadId>>,
            key: &K,
            id: &WorkloadId,
        ) {
            if sets.get_mut(key).is_some_and(|set| set.remove(id) && set.is_empty()) {
                sets.remove(key);
            }
        }
        if let Some(before) = before {
            before.needed().for_each(|need| leave(&mut self.dependents, &need, &before.id));
            before.groups.iter().for_each(|group| leave(&mut self.groups, group, &before.id));
        }
        if let Some(after) = after {
            for need in after.needed() {
                self.dependents.entry(need).or_default().insert(after.id.clone());
            }
            for group in &after.groups {
                self.groups.entry(group.clone()).or_default().insert(after.id.clone());
            }
        }
    }

    pub fn is_needed(&self, id: &WorkloadId) -> bool {
        self.dependents.contains_key(id)
    }

    fn dependents(&self, id: &WorkloadId) -> impl Iterator<Item = &WorkloadId> {
        self.dependents.get(id).into_iter().flatten()
    }

    fn peers<'a>(
        &'a self,
        workload: &'a Workload,
    ) -> impl Iterator<Item = (&'a Ident, &'a WorkloadId)> {
        let members =
            |group| self.groups.get(group).into_iter().flatten().map(move |id| (group, id));
        workload.groups.iter().flat_map(members).filter(|(_, id)| **id != workload.id)
    }

    /// `look` gives what another workload is, and what it is doing.
    pub fn dependencies(
        &self,
        workload: &Workload,
        look: impl Fn(&WorkloadId) -> Option<(Kind, Availability)>,
    ) -> DependencyState {
        let is = |id: &WorkloadId, wanted: fn(Availability) -> bool| {
            look(id).is_some_and(|(_, availability)| wanted(availability))
        };
        let shortfall = |id: WorkloadId| match look(&id) {
            None | Some((Kind::Job, _)) => Some((id, Unavailable::Undefined)),
            Some((_, Availability { is_ready: true, .. })) => None,
            Some((_, Availability { hindrance, .. })) => {
                Some((id, hindrance.unwrap_or(Unavailable::Waking)))
            }
        };
        let awake_peer = self.peers(workload).find(|(_, id)| is(id, |peer| peer.is_awake_itself));
        DependencyState {
            needed_by: self
                .dependents(&workload.id)
                .find(|id| is(id, |dependent| dependent.is_up))
                .cloned(),
            has_waiters: self
                .dependents(&workload.id)
                .any(|id| is(id, |dependent| dependent.has_waiters)),
            awake_group: awake_peer.map(|(group, _)| group.clone()),
            unmet: workload.needed().filter_map(shortfall).max_by_key(|(_, shortfall)| *shortfall),
        }
    }

    /// Those whose dependency state can change with the availability of `workload`.
    pub fn around<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = WorkloadId> {
        let peers = self.peers(workload).map(|(_, id)| id);
        self.dependents(&workload.id).chain(peers).cloned().chain(workload.needed())
    }
}

impl Workload {
    pub fn needed(&self) -> impl Iterator<Item = WorkloadId> {
        self.needs
            .iter()
            .map(|name| WorkloadId { namespace: self.id.namespace.clone(), name: name.clone() })
    }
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

impl Diagnostic {
    pub fn needs_cycle(workloads: &[&Workload], cycle: &[usize]) -> Self {
        let names: Vec<_> = cycle
            .iter()
            .chain(cycle.first())
            .take(20)
            .map(|index| workloads[*index].id.to_string())
            .collect();
        Self::error(
            "needs-cycle",
            "needs",
            format!("none of these could start first: {}", names.join(" needs ")),
        )
    }
}
