//! The one answer to "may an instance start?".

use wakeline_model::Inputs;

/// Every planner asks this before it starts an instance or raises a platform's count. A closed gate
/// changes no desired count, and stops nothing that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartGate {
    Open,
    Closed,
}

impl StartGate {
    /// It is closed in shadow mode, while the engine reports a blocker, and while something that
    /// the workload needs is not ready. A planner also closes it while a release command has to run
    /// first.
    pub(crate) fn of(inputs: &Inputs) -> Self {
        if inputs.is_shadow
            || inputs.start_blocker().is_some()
            || inputs.dependencies.unmet.is_some()
        {
            Self::Closed
        } else {
            Self::Open
        }
    }

    pub(crate) fn is_open(self) -> bool {
        self == Self::Open
    }
}
