//! What a lint consists of, and what its checks are given.

use crate::draft::Draft;
use crate::finding::MaxSeverity;
use crate::formats::keda::Cluster;
use crate::formats::nomad::{Group, Job};
use crate::manifest::Secret;

/// A finding's code, with its section of the manual and the checks that report it.
pub(super) struct Lint {
    pub(super) code: &'static str,
    pub(super) severity: MaxSeverity,
    /// The manual's explanation of what goes wrong.
    pub(super) explanation: &'static str,
    /// A whole file that has this finding and no other, as a test verifies.
    pub(super) bad: &'static str,
    /// A whole file that has no finding, as a test verifies.
    pub(super) good: &'static str,
    /// The checks. There are none if the readers report the code themselves.
    pub(super) checks: &'static [Check],
}

/// A checking function, by the input that it takes.
pub(super) enum Check {
    Workload(fn(&Draft<'_>)),
    Job(fn(&Job<'_>)),
    Group(for<'a> fn(&Job<'a>, &Group<'a>)),
    AllFiles(fn(&LintInput<'_, '_>)),
}

/// Everything that was read from the files.
pub(crate) struct LintInput<'w, 'a> {
    pub(crate) drafts: &'w [Draft<'a>],
    pub(crate) jobs: &'w [Job<'a>],
    pub(crate) cluster: &'w Cluster<'a>,
    pub(crate) secrets: &'w [Secret],
}

impl Check {
    pub(super) fn run(&self, input: &LintInput<'_, '_>) {
        match self {
            Self::Workload(check) => {
                for draft in input.drafts {
                    check(draft);
                }
            }
            Self::Job(check) => {
                for job in input.jobs {
                    check(job);
                }
            }
            Self::Group(check) => {
                for job in input.jobs {
                    for group in &job.groups {
                        check(job, group);
                    }
                }
            }
            Self::AllFiles(check) => check(input),
        }
    }
}
