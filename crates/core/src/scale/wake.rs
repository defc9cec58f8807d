//! The progress of a wake from zero.

use wakeline_model::AwakeCause;

/// A wake keeps its workload awake until it has ended, so that a start which is slower than the idle
/// time is not given up half way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Over,
    /// A command has asked for one, and no decision has been made since.
    Requested,
    /// No instance is ready yet, and the workload is not failing.
    InProgress,
    /// The same for a requested wake, which also lasts while the platform verifies a new template.
    Verifying,
}

impl Wake {
    /// Begins a wake that was requested, or one that demand has caused. Returns whether it began one.
    pub(crate) fn begin(&mut self, is_caused_by_demand: bool) -> bool {
        if *self == Self::Requested {
            *self = Self::Verifying;
        } else if is_caused_by_demand {
            *self = Self::InProgress;
        } else {
            return false;
        }
        true
    }

    /// Ends a wake because the workload cannot start.
    pub(crate) fn fail(&mut self) {
        if *self != Self::Requested {
            *self = Self::Over;
        }
    }

    /// Ends a wake because an instance is ready.
    pub(crate) fn succeed(&mut self, is_platform_verifying: bool) {
        match self {
            Self::Verifying if is_platform_verifying => {}
            Self::InProgress | Self::Verifying => *self = Self::Over,
            Self::Over | Self::Requested => {}
        }
    }

    pub(crate) fn awake_cause(self) -> Option<AwakeCause> {
        match self {
            Self::Over => None,
            Self::Requested => Some(AwakeCause::Command),
            Self::InProgress | Self::Verifying => Some(AwakeCause::Waking),
        }
    }
}
