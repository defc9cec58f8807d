//! The files that `up` was given, and their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use wakeline_controller::{Accepted, Change, Controller, Intent};
use wakeline_core::{Origin, WorkloadId};
use wakeline_manifest::{Finding, Source};

use crate::admin::admission::Admission;
use crate::verbs::{print_findings, read_sources};

/// Asking for a file's metadata costs next to nothing, and unlike change events it works through
/// swapped symlinks, replaced folders and network mounts.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Editors and `git checkout` pass through states in which a workload is missing.
const GRACE: Duration = Duration::from_secs(2);
/// A file that was refused is tried again this often, since the cause may lie outside it.
const RETRY_EVERY: Duration = Duration::from_secs(5);
const MOST_LOGGED: usize = 20;

pub(super) struct Files {
    controller: Arc<Controller>,
    allow: Vec<String>,
    files: Vec<File>,
    /// Workloads that have left their files: from where, and since when.
    departed: BTreeMap<WorkloadId, (Origin, Instant)>,
}

struct File {
    path: PathBuf,
    origin: Origin,
    /// The workloads of its last good version.
    holds: BTreeSet<WorkloadId>,
    stamp: Stamp,
    /// When to read it next, if it has changed or was refused.
    due: Option<Instant>,
    complaints: Vec<String>,
}

/// Changes whenever the file does.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path)
        .ok()
        .map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

impl Files {
    /// Any error in any file fails, with nothing started.
    pub(super) async fn load(
        controller: &Arc<Controller>,
        paths: Vec<PathBuf>,
        allow: Vec<String>,
    ) -> anyhow::Result<Self> {
        ensure!(
            paths.iter().all(|path| path != Path::new("-")),
            "`up` watches files; give standard input to `wakeline apply -`"
        );
        let stamps: Vec<_> = paths.iter().map(|path| stamp(path)).collect();
        let (sources, unreadable) = read_sources(&paths);
        if let Some(finding) = unreadable.first() {
            bail!("{}", finding.message);
        }
        let file = |((path, source), stamp): ((PathBuf, &Source), _)| File {
            origin: Origin::File(source.dir.join(path.file_name().unwrap_or_default()).into()),
            path,
            holds: BTreeSet::new(),
            stamp,
            due: None,
            complaints: Vec::new(),
        };
        let mut files: Vec<_> = paths.into_iter().zip(&sources).zip(stamps).map(file).collect();

        let admission = Admission::read(controller, &sources, &allow);
        for declared in &admission.manifest.workloads {
            files[declared.source].holds.insert(declared.workload.id.clone());
        }
        let outcome =
            admission.admit(|source| files[source].origin.clone(), Intent::default()).await?;
        print_findings(&outcome.findings, &sources, &mut std::io::stderr())?;
        ensure!(outcome.accepted.is_some(), "nothing was started, because of the errors above");

        // What is still dormant, though its file was given, left that file while Wakeline was down.
        for definition in controller.dormant().await {
            if files.iter().any(|file| file.origin == definition.origin) {
                controller.delete(&definition.workload.id, &definition.origin).await?;
            }
        }
        Ok(Self { controller: Arc::clone(controller), allow, files, departed: BTreeMap::new() })
    }

    pub(super) async fn watch(mut self) {
        while !self.files.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
            for index in 0..self.files.len() {
                let (file, now) = (&mut self.files[index], Instant::now());
                let stamp = stamp(&file.path);
                // A file is read at the first look that finds it unchanged, when its writer is done.
                if std::mem::replace(&mut file.stamp, stamp) != stamp {
                    file.due = Some(now);
                    file.complaints.clear();
                } else if file.due.take_if(|due| *due <= now).is_some() {
                    self.reload(index).await;
                }
            }
            self.delete_departed().await;
        }
    }

    async fn reload(&mut self, index: usize) {
        let outcome = self.admit(index).await;
        let file = &mut self.files[index];
        match outcome {
            Ok(accepted) => {
                for Accepted { id, change, .. } in
                    accepted.iter().filter(|a| a.change != Change::Unchanged).take(MOST_LOGGED)
                {
                    tracing::info!("{id} is {change} from {}", file.path.display());
                }
                let holds: BTreeSet<_> = accepted.into_iter().map(|accepted| accepted.id).collect();
                self.departed.retain(|id, _| !holds.contains(id));
                let left = file
                    .holds
                    .difference(&holds)
                    .map(|id| (id.clone(), (file.origin.clone(), Instant::now())));
                self.departed.extend(left);
                file.holds = holds;
                // Another file may have been waiting for a name or a route that this one had.
                self.files
                    .iter_mut()
                    .filter_map(|file| file.due.as_mut())
                    .for_each(|due| *due = Instant::now());
            }
            Err(complaints) => {
                file.due = Some(Instant::now() + RETRY_EVERY);
                if complaints != file.complaints {
                    complaints
                        .iter()
                        .take(MOST_LOGGED)
                        .for_each(|complaint| tracing::error!("{complaint}"));
                    tracing::warn!(
                        "{} is not applied; its last good version serves on",
                        file.path.display()
                    );
                    file.complaints = complaints;
                }
            }
        }
    }

    async fn admit(&self, index: usize) -> Result<Vec<Accepted>, Vec<String>> {
        let File { path, origin, .. } = &self.files[index];
        let admission = tokio::task::block_in_place(|| {
            Source::read(path)
                .map(|source| Admission::read(&self.controller, &[source], &self.allow))
        });
        let admission = admission.map_err(|finding| vec![finding.to_string()])?;
        // What is leaving this very file gives up its routes too, as when a workload is renamed.
        let staying: BTreeSet<_> =
            admission.manifest.workloads.iter().map(|d| d.workload.id.clone()).collect();
        let departed: Vec<_> = self
            .departed
            .keys()
            .chain(self.files[index].holds.difference(&staying))
            .cloned()
            .collect();
        let outcome = admission
            .admit(|_| origin.clone(), Intent { departed: &departed, ..Intent::default() })
            .await;
        let outcome = outcome.map_err(|error| vec![error.to_string()])?;
        let findings: Vec<_> = outcome.findings.iter().map(Finding::to_string).collect();
        let Some(accepted) = outcome.accepted else { return Err(findings) };
        findings.iter().take(MOST_LOGGED).for_each(|finding| tracing::warn!("{finding}"));
        Ok(accepted)
    }

    async fn delete_departed(&mut self) {
        // While a file is unreadable or half written, nothing is known to have left it.
        let is_settled = |origin: &Origin| {
            self.files.iter().all(|file| file.origin != *origin || file.due.is_none())
        };
        let gone = self
            .departed
            .extract_if(.., |_, (origin, since)| since.elapsed() >= GRACE && is_settled(origin));
        for (id, (origin, _)) in gone.collect::<Vec<_>>() {
            if let Err(error @ wakeline_controller::Error::Store(_)) =
                self.controller.delete(&id, &origin).await
            {
                tracing::error!("{id} cannot be deleted yet: {error}");
                self.departed.insert(id, (origin, Instant::now()));
            }
        }
    }
}
