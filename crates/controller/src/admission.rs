//! From documents to running workloads. Files, labels and API calls all come this way.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretSlice;
use wakeline_manifest::{
    EngineContext, Finding, Manifest, Options, ParsedWorkload, Purpose, ReadContext, Secret, Source,
};
use wakeline_model::{Definition, Diagnostic, Ident, Name, Origin, Workload};
use wakeline_platform::{SecretId, StoreError};

use crate::catalog::{Accepted, AdmitOptions, Change, Rejected};
use crate::controller::Controller;
use crate::job_files::JobFiles;
use crate::snapshot::WorkloadSnapshot;

/// How long a job that has just been submitted gets to be adopted by its own tags.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Documents that have been read, and are ready to be admitted.
pub struct Admission {
    controller: Arc<Controller>,
    pub manifest: Manifest,
    /// The text of each of the manifest's job files, if the engine can run such files.
    job_texts: Vec<String>,
}

pub struct Outcome {
    pub findings: Vec<Finding>,
    /// It is `None` if an error among the findings has kept everything out.
    pub accepted: Option<Vec<Accepted>>,
}

/// What the reader of files may ask about this Wakeline.
struct RunningEngine<'a>(&'a Controller);

impl EngineContext for RunningEngine<'_> {
    fn diagnostics(&self, workload: &Workload) -> Vec<Diagnostic> {
        self.0.engine().validate(workload)
    }

    fn has_secret(&self, namespace: &Name, name: &Ident) -> bool {
        self.0.secret_store.has(&SecretId { namespace: namespace.clone(), name: name.clone() })
    }

    fn runs_nomad_jobs(&self) -> bool {
        self.0.engine().deployer().is_some()
    }
}

impl Admission {
    pub fn read(
        controller: &Arc<Controller>,
        sources: &[Source],
        context: &ReadContext,
        allow: &[String],
    ) -> Self {
        let options = Options {
            trigger_types: controller.trigger_types(),
            allow,
            context,
            purpose: Purpose::Run(&RunningEngine(controller)),
        };
        let manifest = wakeline_manifest::read(sources, options);
        let mut job_texts = Vec::new();
        if controller.engine().deployer().is_some() {
            job_texts
                .extend(manifest.job_files.iter().map(|file| sources[file.source].text.clone()));
        }
        Self { controller: Arc::clone(controller), manifest, job_texts }
    }

    /// Admits all of the workloads or none. `origin` gives the owner for the source at each index.
    pub async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        options: AdmitOptions<'_>,
    ) -> Result<Outcome, StoreError> {
        let Self { controller, manifest, mut job_texts } = self;
        let has_errors = manifest.has_errors();
        let Manifest { workloads, mut findings, secrets, job_files, .. } = manifest;
        if !options.submit {
            job_texts.clear();
        }
        let files = JobFiles::new(job_files.into_iter().zip(job_texts));
        // Submitting it is what makes a job exist.
        findings.retain(|finding| {
            finding.code != "missing-job" || !files.has_named(&finding.place.file)
        });
        if has_errors {
            return Ok(Outcome { findings, accepted: None });
        }
        let secret = |Secret { namespace, name, value }| (SecretId { namespace, name }, value);
        let secrets: Vec<_> = secrets.into_iter().map(secret).collect();
        let batch = Batch { controller: &controller, files: &files, origin: &origin };
        match batch.submit_and_admit(workloads, secrets, options).await {
            Ok(accepted) => Ok(Outcome { findings, accepted: Some(accepted) }),
            Err(BatchError::Findings(errors)) => {
                findings.extend(errors);
                Ok(Outcome { findings, accepted: None })
            }
            Err(BatchError::Store(error)) => Err(error),
        }
    }
}

struct Batch<'a, O> {
    controller: &'a Controller,
    files: &'a JobFiles,
    origin: &'a O,
}

enum BatchError {
    Findings(Vec<Finding>),
    Store(StoreError),
}

type Secrets = Vec<(SecretId, SecretSlice<u8>)>;

impl<O: Fn(usize) -> Origin> Batch<'_, O> {
    /// Has the platform run the job files, if there are any, and admits the workloads.
    async fn submit_and_admit(
        &self,
        workloads: Vec<ParsedWorkload>,
        secrets: Secrets,
        options: AdmitOptions<'_>,
    ) -> Result<Vec<Accepted>, BatchError> {
        let deployer = match self.controller.engine().deployer() {
            Some(deployer) if !self.files.is_empty() => deployer,
            _ => return self.admit(workloads, secrets, options).await,
        };
        // No job is submitted whose workload would then be refused.
        let expected = self
            .admit(workloads.clone(), Vec::new(), AdmitOptions { dry_run: true, ..options })
            .await?;
        let submitted = self.files.submit(deployer, options.dry_run).await;
        let changed_sources = submitted.map_err(|finding| BatchError::Findings(vec![*finding]))?;
        if !options.dry_run {
            let _ = tokio::time::timeout(ADOPTION_TIMEOUT, self.wait_for_adoption()).await;
        }

        let mut accepted = self.admit(workloads.clone(), secrets, options).await?;
        for Accepted { id, change, .. } in &mut accepted {
            let is_new =
                expected.iter().any(|before| before.id == *id && before.change == Change::Created);
            let has_new_job = workloads.iter().any(|parsed| {
                parsed.workload.id == *id && changed_sources.contains(&parsed.source)
            });
            if is_new {
                *change = Change::Created;
            } else if has_new_job {
                *change = Change::Revised;
            }
        }
        Ok(accepted)
    }

    /// Waits until the workloads that the jobs' tags define exist. The jobs then own them, so that a
    /// later change of a tag is followed whoever deploys it.
    async fn wait_for_adoption(&self) {
        let mut changes = self.controller.changes();
        let all_exist = || self.files.tagged().all(|id| self.controller.reconciler(id).is_some());
        while !all_exist() && changes.changed().await.is_ok() {}
    }

    async fn admit(
        &self,
        workloads: Vec<ParsedWorkload>,
        secrets: Secrets,
        options: AdmitOptions<'_>,
    ) -> Result<Vec<Accepted>, BatchError> {
        let mut batch = Vec::new();
        let mut places = Vec::new();
        let mut defined_elsewhere = Vec::new();
        for parsed in workloads {
            if let Some(accepted) = self.defined_elsewhere(&parsed) {
                defined_elsewhere.push(accepted);
            } else {
                let ParsedWorkload { workload, text, source, place, .. } = parsed;
                batch.push(Definition { origin: (self.origin)(source), workload, text });
                places.push(place);
            }
        }
        match self.controller.admit(batch, secrets, options).await {
            Ok(accepted) => Ok(accepted.into_iter().chain(defined_elsewhere).collect()),
            Err(Rejected::Store(error)) => Err(BatchError::Store(error)),
            Err(Rejected::Conflicts(conflicts)) => {
                let finding = |(index, diagnostic): (usize, _)| {
                    Finding::new(places[index].clone(), diagnostic)
                };
                Err(BatchError::Findings(conflicts.into_iter().map(finding).collect()))
            }
        }
    }

    /// A job's tags, or a watched file, go on defining a workload whose job is submitted.
    fn defined_elsewhere(&self, parsed: &ParsedWorkload) -> Option<Accepted> {
        if !self.files.has(parsed.source) {
            return None;
        }
        let id = &parsed.workload.id;
        let WorkloadSnapshot { definition, status, deleted, .. } =
            self.controller.reconciler(id)?.snapshot();
        let has_other_owner = !deleted
            && definition.origin != Origin::Api
            && definition.workload.run.adopt == parsed.workload.run.adopt;
        has_other_owner.then(|| Accepted {
            id: id.clone(),
            change: Change::Unchanged,
            revision: status.revision,
        })
    }
}
