//! The result of reading a set of sources.

use std::collections::BTreeSet;
use std::sync::Arc;

use secrecy::{SecretSlice, SecretString};
use wakeline_model::{Ident, Name, Severity, Workload, WorkloadId};

use crate::finding::{Finding, Location};

#[derive(Debug, Default)]
pub struct Manifest {
    /// The workloads, which may be run only if there are no errors.
    pub workloads: Vec<ParsedWorkload>,
    /// The values, from the files, of secrets that the workloads name.
    pub secrets: Vec<Secret>,
    /// The indexes of the sources that other sources may refer to, or that may refer to others.
    pub linked: Vec<usize>,
    pub job_files: Vec<JobFile>,
    /// The findings, sorted by file and then by position.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct ParsedWorkload {
    pub workload: Arc<Workload>,
    /// For a function of a stack, this is its [`Deployment`](crate::Deployment) in JSON.
    pub text: Option<Arc<str>>,
    /// The index of its source.
    pub source: usize,
    pub place: Location,
    pub is_kedas: bool,
    /// Whether its `max` follows from its other counts.
    pub(crate) has_default_max: bool,
    /// Whether a trigger could not be read. The findings say why.
    pub has_unread_triggers: bool,
}

/// A source that is a whole Nomad job.
#[derive(Debug)]
pub struct JobFile {
    pub source: usize,
    pub place: Location,
    /// The values that were given for its variables, as a variables file.
    pub variables: SecretString,
    /// The groups whose counts are not fixed by the file.
    pub scaled_groups: Vec<String>,
    /// The workloads that the job opts in by itself, with tags or meta.
    pub tagged: Vec<WorkloadId>,
}

#[derive(Debug)]
pub struct Secret {
    pub namespace: Name,
    pub name: Ident,
    pub value: SecretSlice<u8>,
}

impl Manifest {
    /// Takes out the workloads that begin on one of `lines`, and the findings on those lines. The
    /// others no longer need such a workload, unless `exists` says that it is running already.
    pub fn leave_out(&mut self, lines: &BTreeSet<usize>, exists: impl Fn(&WorkloadId) -> bool) {
        self.findings.retain(|finding| !lines.contains(&finding.place.line));
        let left_out = self.workloads.extract_if(.., |parsed| lines.contains(&parsed.place.line));
        let ids = left_out.map(|parsed| parsed.workload.id.clone());
        let missing: BTreeSet<_> = ids.filter(|id| !exists(id)).map(|id| id.name).collect();
        for ParsedWorkload { workload, .. } in &mut self.workloads {
            if workload.needs.iter().any(|name| missing.contains(name)) {
                Arc::make_mut(workload).needs.retain(|name| !missing.contains(name));
            }
        }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}
