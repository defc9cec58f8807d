//! From documents to running workloads. Files, labels and API calls all come this way.

use std::sync::Arc;

use wakeline_core::{Definition, Label, Name, Objection, Origin, Workload};
use wakeline_io::{JobFile, SecretId, StoreError};
use wakeline_manifest::{
    Declared, Finding, Manifest, Options, Purpose, Runner, Secret, Source, Surroundings,
};

use crate::{Accepted, Change, Controller, Intent, Rejected};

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

struct Here<'a>(&'a Controller);

impl Runner for Here<'_> {
    fn objections(&self, workload: &Workload) -> Vec<Objection> {
        self.0.engine().accepts(workload)
    }

    fn has_secret(&self, namespace: &Name, name: &Label) -> bool {
        self.0.vault.has(&SecretId { namespace: namespace.clone(), name: name.clone() })
    }

    fn is_nomad(&self) -> bool {
        self.0.engine().registry().is_some()
    }
}

impl Admission {
    pub fn read(
        controller: &Arc<Controller>,
        sources: &[Source],
        surroundings: &Surroundings,
        allow: &[String],
    ) -> Self {
        let options = Options {
            trigger_types: &controller.parts.trigger_types,
            allow,
            surroundings,
            purpose: Purpose::Run(&Here(controller)),
        };
        let manifest = wakeline_manifest::read(sources, options);
        let job_files = manifest.job_files.iter().filter(|_| Here(controller).is_nomad());
        let job_texts = job_files.map(|file| sources[file.source].text.clone()).collect();
        Self { controller: Arc::clone(controller), manifest, job_texts }
    }

    /// `origin` gives the owner for the source at each index.
    pub async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        intent: Intent<'_>,
    ) -> Result<Outcome, StoreError> {
        let Self { controller, manifest, job_texts } = self;
        let has_errors = manifest.has_errors();
        let Manifest { workloads, mut findings, secrets, job_files, .. } = manifest;
        // Submitting it is what makes a job exist.
        let is_submitted = |it: &Finding| {
            intent.submit && job_files.iter().any(|file| file.place.file == it.place.file)
        };
        findings.retain(|it| it.code != "missing-job" || !is_submitted(it));
        if has_errors {
            return Ok(Outcome { findings, accepted: None });
        }
        let files: Vec<_> = job_files.iter().zip(&job_texts).filter(|_| intent.submit).collect();
        // A job's tags, or a watched file, go on defining a workload whose job is submitted.
        let (held, workloads): (Vec<_>, Vec<_>) = workloads.into_iter().partition(|it| {
            let view = controller.worker(&it.workload.id).map(|worker| worker.view());
            files.iter().any(|(file, _)| file.source == it.source)
                && view.is_some_and(|view| {
                    !view.deleted
                        && view.definition.origin != Origin::Api
                        && view.definition.workload.run.adopt == it.workload.run.adopt
                })
        });
        let sources: Vec<_> = workloads.iter().chain(&held).map(|it| it.source).collect();
        let split = |d: Declared| {
            (Definition { origin: origin(d.source), workload: d.workload, text: d.text }, d.place)
        };
        let (batch, places): (Vec<_>, Vec<_>) = workloads.into_iter().map(split).unzip();
        let secrets = secrets
            .into_iter()
            .map(|Secret { namespace, name, value }| (SecretId { namespace, name }, value));

        let admit =
            async |batch, secrets, intent| match controller.admit(batch, secrets, intent).await {
                Ok(accepted) => Ok(Ok(accepted)),
                Err(Rejected::Store(error)) => Err(error),
                Err(Rejected::Conflicts(conflicts)) => {
                    let finding = |(at, why): (usize, _)| Finding::new(places[at].clone(), why);
                    Ok(Err(conflicts.into_iter().map(finding).collect::<Vec<_>>()))
                }
            };
        let mut submitted = Ok(Vec::new());
        if !files.is_empty() {
            submitted =
                match admit(batch.clone(), Vec::new(), Intent { dry_run: true, ..intent }).await? {
                    Ok(_) => submit(&controller, &files, intent.dry_run).await,
                    Err(conflicts) => Err(conflicts),
                };
        }
        let admitted = match submitted {
            Ok(changed) => admit(batch, secrets.collect(), intent).await?.map(|it| (it, changed)),
            Err(refusals) => Err(refusals),
        };
        let accepted = admitted.map(|(mut accepted, changed)| {
            accepted.extend(held.iter().filter_map(|it| {
                let (id, change) = (it.workload.id.clone(), Change::Unchanged);
                Some(Accepted {
                    revision: controller.worker(&id)?.view().status.revision,
                    id,
                    change,
                })
            }));
            for (it, source) in accepted.iter_mut().zip(sources) {
                if changed.contains(&source) && it.change != Change::Created {
                    it.change = Change::Revised;
                }
            }
            accepted
        });
        let accepted = accepted.map_err(|errors| findings.extend(errors)).ok();
        Ok(Outcome { findings, accepted })
    }
}

/// The platform sees every file before it runs any. Returns the sources whose jobs have changed.
async fn submit(
    controller: &Controller,
    files: &[(&wakeline_manifest::JobFile, &String)],
    dry_run: bool,
) -> Result<Vec<usize>, Vec<Finding>> {
    let (mut changed, Some(registry)) = (Vec::new(), controller.engine().registry()) else {
        return Ok(Vec::new());
    };
    for is_trial in [true].into_iter().chain((!dry_run).then_some(false)) {
        changed.clear();
        for (file, text) in files {
            let job =
                JobFile { text, variables: &file.variables, scaled_groups: &file.scaled_groups };
            let has_changed = registry.submit(&job, is_trial).await.map_err(|error| {
                vec![Finding::new(
                    file.place.clone(),
                    Objection::error("refused-by-nomad", "", error),
                )]
            })?;
            changed.extend(has_changed.then_some(file.source));
        }
    }
    Ok(changed)
}
