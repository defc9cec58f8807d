//! What an admission is asked to do, and what comes of it.

use std::fmt;

use wakeline_model::{Diagnostic, RevisionNumber, WorkloadId};
use wakeline_platform::{StoreError, Tenancy};

#[derive(Clone, Copy, Default)]
pub struct AdmitOptions<'a> {
    pub dry_run: bool,
    /// Whether to roll out an untried revision even of a new or sleeping workload.
    pub try_now: bool,
    /// Whether the platform is to run the job files, as `nomad job run` would.
    pub submit: bool,
    /// The workloads that have left their sources, whose names and routes the batch may take.
    pub removed: &'a [WorkloadId],
    /// It is set where the batch's author is not the operator, and so may take no host of anyone else's.
    pub tenancy: Option<Tenancy>,
}

#[derive(Debug)]
pub struct Accepted {
    pub id: WorkloadId,
    pub change: Change,
    pub revision: RevisionNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    /// Its `run` made a revision.
    Revised,
    Reconfigured,
    Unchanged,
}

impl Change {
    /// Returns the change as it is reported, once it is known whether the `run` made a revision.
    pub(super) fn with_revision(self, is_revised: bool) -> Self {
        if is_revised && self != Self::Created { Self::Revised } else { self }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Revised => "revised",
            Self::Reconfigured => "reconfigured",
            Self::Unchanged => "unchanged",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    /// Each conflict comes with the index of the definition at fault.
    #[error("it conflicts with what is running")]
    Conflicts(Vec<(usize, Diagnostic)>),
    #[error(transparent)]
    Store(#[from] StoreError),
}
