//! From documents to running workloads. Files, labels and API calls all come this way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::SecretSlice;
use wakeline_manifest::{
    EngineContext, Finding, Manifest, Options, ParsedWorkload, Purpose, ReadContext, Secret, Source,
};
use wakeline_model::{Definition, Diagnostic, Ident, Name, Origin, Workload};
use wakeline_platform::{SecretId, StoreError};

use crate::job_files::JobFiles;
use crate::{Accepted, AdmitOptions, Change, Controller, Rejected, WorkloadSnapshot};

/// For a job that has just been submitted to be adopted by its own tags.
const ADOPTION_WITHIN: Duration = Duration::from_secs(3);

pub struct Admission {
    controller: Arc<Controller>,
    pub manifest: Manifest,
    /// Of each of the manifest's job files, where the engine can run it.
    job_texts: Vec<String>,
}

pub struct Outcome {
    pub findings: Vec<Finding>,
    /// `None` if an error among the findings has kept everything out.
    pub accepted: Option<Vec<Accepted>>,
}

struct Host<'a>(&'a Controller);

impl EngineContext for Host<'_> {
    fn diagnostics(&self, workload: &Workload) -> Vec<Diagnostic> {
        self.0.engine().validate(workload)
    }

    fn has_secret(&self, namespace: &Name, name: &Ident) -> bool {
        self.0.secret_store.has(&SecretId { namespace: namespace.clone(), name: name.clone() })
    }

    fn is_nomad(&self) -> bool {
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
            trigger_types: &controller.deps.trigger_types,
            allow,
            context,
            purpose: Purpose::Run(&Host(controller)),
        };
        let manifest = wakeline_manifest::read(sources, options);
        let job_files = manifest.job_files.iter().filter(|_| Host(controller).is_nomad());
        let job_texts = job_files.map(|file| sources[file.source].text.clone()).collect();
        Self { controller: Arc::clone(controller), manifest, job_texts }
    }

    /// `origin` gives the owner for the source at each index.
    pub async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        options: AdmitOptions<'_>,
    ) -> Result<Outcome, StoreError> {
        let Self { controller, manifest, job_texts } = self;
        let has_errors = manifest.has_errors();
        let Manifest { workloads, mut findings, secrets, job_files, .. } = manifest;
        let files = JobFiles::new(job_files.into_iter().zip(job_texts).filter(|_| options.submit));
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
            Err(Refusal::Findings(errors)) => {
                findings.extend(errors);
                Ok(Outcome { findings, accepted: None })
            }
            Err(Refusal::Store(error)) => Err(error),
        }
    }
}

struct Batch<'a, O> {
    controller: &'a Arc<Controller>,
    files: &'a JobFiles,
    origin: &'a O,
}

enum Refusal {
    Findings(Vec<Finding>),
    Store(StoreError),
}

type Secrets = Vec<(SecretId, SecretSlice<u8>)>;

impl<O: Fn(usize) -> Origin> Batch<'_, O> {
    async fn submit_and_admit(
        &self,
        workloads: Vec<ParsedWorkload>,
        secrets: Secrets,
        options: AdmitOptions<'_>,
    ) -> Result<Vec<Accepted>, Refusal> {
        let Some(registry) = self.controller.engine().deployer().filter(|_| !self.files.is_empty())
        else {
            return self.admit(workloads, secrets, options).await;
        };
        let forecast = self
            .admit(workloads.clone(), Vec::new(), AdmitOptions { dry_run: true, ..options })
            .await?;
        let changed = self
            .files
            .submit(registry, options.dry_run)
            .await
            .map_err(|finding| Refusal::Findings(vec![*finding]))?;
        // Their jobs define them, so that a later change of a tag is followed whoever deploys it.
        let began = Instant::now();
        let is_missing = |id| self.controller.reconciler(id).is_none();
        while !options.dry_run
            && self.files.tagged().any(is_missing)
            && began.elapsed() < ADOPTION_WITHIN
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let mut accepted = self.admit(workloads.clone(), secrets, options).await?;
        for entry in &mut accepted {
            if forecast
                .iter()
                .any(|before| before.id == entry.id && before.change == Change::Created)
            {
                entry.change = Change::Created;
            } else if workloads
                .iter()
                .any(|own| own.workload.id == entry.id && changed.contains(&own.source))
            {
                entry.change = Change::Revised;
            }
        }
        Ok(accepted)
    }

    async fn admit(
        &self,
        workloads: Vec<ParsedWorkload>,
        secrets: Secrets,
        options: AdmitOptions<'_>,
    ) -> Result<Vec<Accepted>, Refusal> {
        let mut batch = Vec::new();
        let mut places = Vec::new();
        let mut held = Vec::new();
        for declared in workloads {
            match (self.held(&declared), declared) {
                (Some(accepted), _) => held.push(accepted),
                (None, ParsedWorkload { workload, text, source, place, .. }) => {
                    batch.push(Definition { origin: (self.origin)(source), workload, text });
                    places.push(place);
                }
            }
        }
        match self.controller.admit(batch, secrets, options).await {
            Ok(accepted) => Ok(accepted.into_iter().chain(held).collect()),
            Err(Rejected::Store(error)) => Err(Refusal::Store(error)),
            Err(Rejected::Conflicts(conflicts)) => {
                let finding = |(at, why): (usize, _)| Finding::new(places[at].clone(), why);
                Err(Refusal::Findings(conflicts.into_iter().map(finding).collect()))
            }
        }
    }

    /// A job's tags, or a watched file, go on defining a workload whose job is submitted.
    fn held(&self, ParsedWorkload { workload, source, .. }: &ParsedWorkload) -> Option<Accepted> {
        self.files.has(*source).then_some(())?;
        let WorkloadSnapshot { definition, status, deleted, .. } =
            self.controller.reconciler(&workload.id)?.view();
        let is_held = !deleted
            && definition.origin != Origin::Api
            && definition.workload.run.adopt == workload.run.adopt;
        is_held.then(|| Accepted {
            id: workload.id.clone(),
            change: Change::Unchanged,
            revision: status.revision,
        })
    }
}
