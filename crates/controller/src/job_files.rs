//! The job files of one `apply`, which the platform itself is to run.

use wakeline_manifest::{Finding, JobFile};
use wakeline_model::{Diagnostic, WorkloadId};
use wakeline_platform::NativeDeployer;

/// The job files, each with its text.
pub(crate) struct JobFiles(Vec<(JobFile, String)>);

impl JobFiles {
    pub(crate) fn new(files: impl Iterator<Item = (JobFile, String)>) -> Self {
        Self(files.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, source: usize) -> bool {
        self.0.iter().any(|(file, _)| file.source == source)
    }

    pub(crate) fn tagged(&self) -> impl Iterator<Item = &WorkloadId> {
        self.0.iter().flat_map(|(file, _)| &file.tagged)
    }

    pub(crate) fn has_named(&self, name: &str) -> bool {
        self.0.iter().any(|(file, _)| *file.place.file == *name)
    }

    /// The platform sees every file before it runs any. Returns the sources whose jobs have changed.
    pub(crate) async fn submit(
        &self,
        deployer: &dyn NativeDeployer,
        dry_run: bool,
    ) -> Result<Vec<usize>, Box<Finding>> {
        let would_change = self.submit_each(deployer, true).await?;
        if dry_run { Ok(would_change) } else { self.submit_each(deployer, false).await }
    }

    async fn submit_each(
        &self,
        deployer: &dyn NativeDeployer,
        dry_run: bool,
    ) -> Result<Vec<usize>, Box<Finding>> {
        let mut changed = Vec::new();
        for (JobFile { source, place, variables, scaled_groups, .. }, text) in &self.0 {
            let file = wakeline_platform::JobFile { text, variables, scaled_groups };
            let to_finding = |error| {
                Finding::new(place.clone(), Diagnostic::error("refused-by-nomad", "", error))
            };
            if deployer.submit(&file, dry_run).await.map_err(to_finding)? {
                changed.push(*source);
            }
        }
        Ok(changed)
    }
}
