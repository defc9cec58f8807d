//! From documents to running workloads. Files, labels and API calls all come this way.

use std::sync::Arc;

use wakeline_core::{Definition, Label, Name, Objection, Origin, Workload};
use wakeline_io::{SecretId, StoreError};
use wakeline_manifest::{
    Declared, Finding, Manifest, Options, Purpose, Runner, Secret, Source, Surroundings,
};

use crate::{Accepted, Controller, Intent, Rejected};

pub struct Admission {
    controller: Arc<Controller>,
    pub manifest: Manifest,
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
        Self {
            controller: Arc::clone(controller),
            manifest: wakeline_manifest::read(sources, options),
        }
    }

    /// `origin` gives the owner for the source at each index.
    pub async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        intent: Intent<'_>,
    ) -> Result<Outcome, StoreError> {
        let has_errors = self.manifest.has_errors();
        let Manifest { workloads, mut findings, secrets, .. } = self.manifest;
        if has_errors {
            return Ok(Outcome { findings, accepted: None });
        }
        let split = |d: Declared| {
            (Definition { origin: origin(d.source), workload: d.workload, text: d.text }, d.place)
        };
        let (batch, places): (Vec<_>, Vec<_>) = workloads.into_iter().map(split).unzip();
        let secrets = secrets
            .into_iter()
            .map(|Secret { namespace, name, value }| (SecretId { namespace, name }, value));
        let accepted = match self.controller.admit(batch, secrets.collect(), intent).await {
            Ok(accepted) => Some(accepted),
            Err(Rejected::Store(error)) => return Err(error),
            Err(Rejected::Conflicts(conflicts)) => {
                findings.extend(
                    conflicts.into_iter().map(|(at, why)| Finding::new(places[at].clone(), why)),
                );
                None
            }
        };
        Ok(Outcome { findings, accepted })
    }
}
