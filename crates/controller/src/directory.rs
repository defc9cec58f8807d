//! Tells workloads about those that they need, that need them, or that share a group with them.

use wakeline_model::{DependencyState, Workload};

use crate::Controller;

impl Controller {
    pub(crate) fn update_graph(&self, before: Option<&Workload>, after: Option<&Workload>) {
        self.graph.write().replace(before, after);
        for workload in before.into_iter().chain(after) {
            for id in workload.needed().chain([workload.id.clone()]) {
                let is_needed = self.graph.read().is_needed(&id);
                self.reconciler(&id).inspect(|reconciler| reconciler.service.set_needed(is_needed));
            }
            self.notify_dependencies(workload);
        }
    }

    pub(crate) fn dependencies(&self, workload: &Workload) -> DependencyState {
        self.graph.read().dependencies(workload, |id| {
            let view = self.reconciler(id)?.view();
            Some((view.definition.workload.kind, view.availability))
        })
    }

    pub(crate) fn notify_dependencies(&self, workload: &Workload) {
        let graph = self.graph.read();
        graph
            .around(workload)
            .filter_map(|id| self.reconciler(&id))
            .for_each(|reconciler| reconciler.notify());
    }
}
