//! From documents to running workloads. Watched files and `apply` both come this way.

use std::sync::Arc;

use wakeline_controller::{Accepted, Controller, Intent, Rejected};
use wakeline_core::{Definition, Origin};
use wakeline_io::StoreError;
use wakeline_manifest::{Declared, Finding, Manifest, Options, Source};

pub(crate) struct Admission<'a> {
    controller: &'a Arc<Controller>,
    pub(crate) manifest: Manifest,
}

pub(crate) struct Outcome {
    pub(crate) findings: Vec<Finding>,
    /// `None` if an error among the findings has kept everything out.
    pub(crate) accepted: Option<Vec<Accepted>>,
}

impl<'a> Admission<'a> {
    pub(crate) fn read(
        controller: &'a Arc<Controller>,
        sources: &[Source],
        allow: &[String],
    ) -> Self {
        let runner = &|workload: &_| controller.objections(workload);
        let options = Options { trigger_types: &wakeline_triggers::types(), allow, runner };
        Self { controller, manifest: wakeline_manifest::read(sources, options) }
    }

    /// `origin` gives the owner for the source at each index.
    pub(crate) async fn admit(
        self,
        origin: impl Fn(usize) -> Origin,
        intent: Intent<'_>,
    ) -> Result<Outcome, StoreError> {
        let has_errors = self.manifest.has_errors();
        let Manifest { workloads, mut findings } = self.manifest;
        if has_errors {
            return Ok(Outcome { findings, accepted: None });
        }
        let split =
            |d: Declared| (Definition { origin: origin(d.source), workload: d.workload }, d.place);
        let (batch, places): (Vec<_>, Vec<_>) = workloads.into_iter().map(split).unzip();
        let accepted = match self.controller.admit(batch, intent).await {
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
