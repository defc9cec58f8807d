//! The parts of a server that go on serving after it has stopped deciding.

use std::sync::Arc;
use std::time::Duration;

use wakeline_controller::Controller;
use wakeline_openfaas::{FunctionIndex, OpenFaas};

use super::access_log::AccessLog;
use super::handover::predecessor::PredecessorLink;

const MIN_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Parts {
    pub(super) controller: Arc<Controller>,
    pub(super) functions: Arc<FunctionIndex>,
    pub(super) openfaas: Option<Arc<OpenFaas>>,
    pub(super) predecessor: PredecessorLink,
    /// It writes its last lines when it is dropped.
    pub(super) _access_log: Option<AccessLog>,
}

impl Parts {
    /// Returns the longest that a request which has arrived may still take.
    pub(super) fn drain_timeout(&self) -> Duration {
        let mut longest = MIN_DRAIN_TIMEOUT;
        for reconciler in self.controller.reconcilers() {
            if let Some(route) = &reconciler.workload().route {
                let hold =
                    if reconciler.traffic().held > 0 { route.hold.timeout } else { Duration::ZERO };
                longest = longest.max(route.drain_timeout + hold);
            }
        }
        longest
    }
}
