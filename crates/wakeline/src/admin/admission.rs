//! From documents to running workloads. Watched files and `apply` both come this way.

use std::sync::Arc;

use wakeline_controller::{Accepted, Controller, Intent, Rejected};
use wakeline_core::{Definition, Label, Name, Objection, Origin, Workload};
use wakeline_io::{SecretId, StoreError};
use wakeline_manifest::{Declared, Finding, Manifest, Options, Purpose, Runner, Secret};

use crate::input::Input;

pub(crate) struct Admission {
    controller: Arc<Controller>,
    pub(crate) manifest: Manifest,
}

pub(crate) struct Outcome {
    pub(crate) findings: Vec<Finding>,
    /// `None` if an error among the findings has kept everything out.
    pub(crate) accepted: Option<Vec<Accepted>>,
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
    pub(crate) fn read(controller: &Arc<Controller>, input: &Input, allow: &[String]) -> Self {
        let (trigger_types, surroundings) = (&wakeline_triggers::types(), &input.surroundings);
        let options = Options {
            trigger_types,
            allow,
            surroundings,
            purpose: Purpose::Run(&Here(controller)),
        };
        Self {
            controller: Arc::clone(controller),
            manifest: wakeline_manifest::read(&input.sources, options),
        }
    }

    /// `origin` gives the owner for the source at each index.
    pub(crate) async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        intent: Intent<'_>,
    ) -> Result<Outcome, StoreError> {
        let has_errors = self.manifest.has_errors();
        let Manifest { workloads, mut findings, secrets, .. } = self.manifest;
        if has_errors {
            return Ok(Outcome { findings, accepted: None });
        }
        let split =
            |d: Declared| (Definition { origin: origin(d.source), workload: d.workload }, d.place);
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
