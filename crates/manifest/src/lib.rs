//! Reads documents into workloads, and reports every mistake with its place.
//!
//! Each source is parsed into a tree and recognised. A module for each format then makes drafts of
//! workloads, and the lints look at those.
//!
//! This API is internal to Wakeline and may change in any release.

mod compose;
mod detect;
mod draft;
mod field;
mod finding;
mod hcl;
mod keda;
mod labels;
mod lints;
mod native;
mod needs;
mod nomad;
mod openfaas;
mod overrides;
mod read_context;
mod render;
mod report;
mod source;
mod suppress;
mod traefik;
mod tree;
mod triggers;
mod values;
mod yaml;

use std::sync::Arc;

use secrecy::{SecretSlice, SecretString};
use wakeline_model::{Diagnostic, Ident, Name, Severity, TriggerType, Workload, WorkloadId};

use self::detect::DocumentKind;
use self::field::Field;
pub use self::finding::{Finding, Location};
pub use self::lints::{is_known as is_known_code, page as findings_page};
pub use self::native::{schema, write};
pub use self::openfaas::Deployment;
pub use self::overrides::{OverrideError, vary};
pub use self::read_context::ReadContext;
pub use self::render::{render, render_for_github};
use self::report::Diagnostics;
pub use self::source::{SIZE_LIMIT, Source, list_folder};
pub use self::values::host as parse_host;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub trigger_types: &'a [TriggerType],
    /// Codes to pass over. That works for warnings, and for errors in files that are risky but readable.
    pub allow: &'a [String],
    pub context: &'a ReadContext,
    pub purpose: Purpose<'a>,
}

/// A file may be meant for another system, so what Wakeline cannot honour is an error only when it
/// is to run the file.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Check,
    Convert,
    Run(&'a dyn EngineContext),
}

pub trait EngineContext {
    fn diagnostics(&self, workload: &Workload) -> Vec<Diagnostic>;
    fn has_secret(&self, namespace: &Name, name: &Ident) -> bool;

    /// Whether a job runs on Nomad as it is written, so that nothing of it is left out.
    fn is_nomad(&self) -> bool {
        false
    }
}

#[derive(Debug, Default)]
pub struct Manifest {
    /// Fit to run only if there are no errors.
    pub workloads: Vec<ParsedWorkload>,
    /// The values, from the files, of secrets that the workloads name.
    pub secrets: Vec<Secret>,
    /// The indexes of the sources that other sources may refer to, or that may refer to others.
    pub linked: Vec<usize>,
    pub job_files: Vec<JobFile>,
    /// By file, and then by position.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct ParsedWorkload {
    pub workload: Arc<Workload>,
    /// For a function of a stack, its [`Deployment`] in JSON.
    pub text: Option<Arc<str>>,
    /// The index of its source.
    pub source: usize,
    pub place: Location,
    pub is_kedas: bool,
    /// Whether its `max` follows from its other counts.
    pub(crate) has_default_max: bool,
    /// The findings say why.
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
    /// Those that the job opts in by itself, with tags or meta.
    pub tagged: Vec<WorkloadId>,
}

#[derive(Debug)]
pub struct Secret {
    pub namespace: Name,
    pub name: Ident,
    pub value: SecretSlice<u8>,
}

impl Manifest {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

/// Reads `sources` as one whole, in which one may refer to another. It touches nothing else.
pub fn read(sources: &[Source], options: Options<'_>) -> Manifest {
    let report = |(index, source)| Diagnostics::new(source, index, options);
    let reports: Vec<_> = sources.iter().enumerate().map(report).collect();
    let documents: Vec<_> = reports.iter().map(detect::documents).collect();

    let mut drafts = Vec::new();
    let mut linked = Vec::new();
    let mut cluster = keda::Cluster::default();
    let mut jobs = Vec::new();
    let mut agents = Vec::new();
    for (report, documents) in reports.iter().zip(&documents) {
        for (content, node) in documents {
            let root = Field::root(node, report);
            match content {
                DocumentKind::Native => native::read(root, &mut drafts),
                DocumentKind::Stack => openfaas::read(root, &mut drafts),
                DocumentKind::Kubernetes => cluster.add(root),
                DocumentKind::Job => jobs.extend(nomad::Job::all(root)),
                DocumentKind::Autoscaler => agents.push(root),
            }
            linked.extend(
                (!matches!(content, DocumentKind::Native | DocumentKind::Stack))
                    .then_some(report.index),
            );
        }
    }
    linked.dedup();
    keda::read(&cluster, &mut drafts);
    let tagged: Vec<_> = jobs.iter().map(nomad::Tagged::of_groups).collect();
    let job_files = nomad::read(&jobs, &tagged, &agents, &mut drafts);
    // Nomad has accepted those that it runs.
    jobs.retain(|job| job.adopted_groups.is_none());
    needs::lengthen_holds(&mut drafts);
    let secrets = cluster.take_secrets();
    lints::check(&lints::LintInput {
        drafts: &drafts,
        jobs: &jobs,
        cluster: &cluster,
        secrets: &secrets,
    });

    let workloads = drafts.into_iter().map(draft::Draft::declare).collect();
    let mut findings: Vec<_> = reports.iter().flat_map(Diagnostics::take_findings).collect();
    findings.sort_by(|a, b| (&a.place, &a.code, &a.message).cmp(&(&b.place, &b.code, &b.message)));
    findings.dedup();
    Manifest { workloads, secrets, linked, job_files, findings }
}
