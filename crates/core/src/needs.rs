//! Workloads that need others, or that wake with others.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use wakeline_model::{
    Availability, DependencyState, Ident, Kind, Unavailable, Workload, WorkloadId,
};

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
            Some((_, Availability { unavailable, .. })) => {
                Some((id, unavailable.unwrap_or(Unavailable::Waking)))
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
