//! Tells workloads about those that they need, that need them, or that share a group with them.

use wakeline_core::{Ties, Workload};

use crate::Controller;

impl Controller {
    pub(crate) fn retie(&self, before: Option<&Workload>, after: Option<&Workload>) {
        self.neighbours.write().replace(before, after);
        for workload in before.into_iter().chain(after) {
            for id in workload.needed().chain([workload.id.clone()]) {
                let is_needed = self.neighbours.read().is_needed(&id);
                self.worker(&id).inspect(|worker| worker.lane.set_needed(is_needed));
            }
            self.ring_neighbours(workload);
        }
    }

    pub(crate) fn ties(&self, workload: &Workload) -> Ties {
        self.neighbours.read().ties(workload, |id| {
            let view = self.worker(id)?.view();
            Some((view.definition.workload.kind, view.presence))
        })
    }

    pub(crate) fn ring_neighbours(&self, workload: &Workload) {
        let neighbours = self.neighbours.read();
        neighbours
            .around(workload)
            .filter_map(|id| self.worker(&id))
            .for_each(|worker| worker.ring());
    }
}
