//! Reads documents into workloads, and reports every mistake with its place.
//!
//! This API is internal to Wakeline and may change in any release.

mod clashes;
mod field;
mod finding;
mod lints;
mod native;
mod render;
mod source;
mod tree;
mod values;
mod yaml;

use std::sync::Arc;

use wakeline_core::{Objection, Severity, TriggerType, Workload};

pub use self::finding::{Finding, Place};
pub use self::render::render;
pub use self::source::{SIZE_LIMIT, Source};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub trigger_types: &'a [TriggerType],
    /// Codes to pass over. That works for warnings, and for errors in files that are risky but readable.
    pub allow: &'a [String],
    /// The objections of whatever is to run the workloads.
    pub runner: &'a dyn Fn(&Workload) -> Vec<Objection>,
}

#[derive(Debug, Default)]
pub struct Manifest {
    /// Fit to run only if there are no errors.
    pub workloads: Vec<Declared>,
    /// By file, and then by position.
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Declared {
    pub workload: Arc<Workload>,
    /// The index of its source.
    pub source: usize,
    pub place: Place,
}

impl Manifest {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

/// Reads `sources` as one whole, in which no two workloads may share a name or a route.
pub fn read(sources: &[Source], options: Options<'_>) -> Manifest {
    let mut manifest = Manifest::default();
    for (index, source) in sources.iter().enumerate() {
        let report = field::Report::new(source);
        let documents = yaml::parse(&source.text, &report);
        for (workload, place) in native::read(documents.as_deref(), &report, options) {
            manifest.workloads.push(Declared {
                workload: Arc::new(workload),
                source: index,
                place,
            });
        }
        manifest.findings.extend(report.into_findings());
    }
    manifest.findings.extend(clashes::find(&manifest.workloads));
    manifest.findings.retain(|finding| {
        let may_pass = finding.severity != Severity::Error || lints::is_only_risky(&finding.code);
        !(may_pass && options.allow.contains(&finding.code))
    });
    manifest.findings.sort_by(|a, b| a.place.cmp(&b.place));
    manifest.findings.dedup();
    manifest
}
