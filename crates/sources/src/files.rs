//! The files and folders that `up` was given, and their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use wakeline_controller::{Accepted, Admission, AdmitOptions, Change, Controller};
use wakeline_manifest::Finding;
use wakeline_model::{Origin, Severity, WorkloadId};

use crate::cli::Reading;
use crate::input::{self, Entry, Input};

/// Asking for a file's metadata costs next to nothing, and unlike change events it works through
/// swapped symlinks, replaced folders and network mounts.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Folders are listed at every so many looks.
const LOOKS_PER_LISTING: usize = 5;
/// Editors and `git checkout` pass through states in which a workload is missing.
const GRACE: Duration = Duration::from_secs(2);
/// A file that was refused is tried again this often, since the cause may lie outside it.
const RETRY_EVERY: Duration = Duration::from_secs(5);
const MAX_LOGGED: usize = 20;

pub(super) struct Files {
    controller: Arc<Controller>,
    given: Vec<PathBuf>,
    reading: Reading,
    files: Vec<File>,
    /// Workloads that have left their files: from where, and since when.
    departed: BTreeMap<WorkloadId, (Origin, Instant)>,
}

struct File {
    entry: Entry,
    origin: Origin,
    /// The workloads of its last good version.
    holds: BTreeSet<WorkloadId>,
    /// Whether that version may refer to other files, or they to it. Such files are read together.
    is_linked: bool,
    /// Whether it has left its folder, which has other files still.
    is_gone: bool,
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

/// One file has one origin, by whichever path its folder is reached.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.to_owned());
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name))
}

impl File {
    fn new(entry: Entry) -> Self {
        Self {
            origin: Origin::File(resolved(&entry.path).into()),
            stamp: stamp(&entry.path),
            entry,
            holds: BTreeSet::new(),
            is_linked: false,
            is_gone: false,
            due: None,
            complaints: Vec::new(),
        }
    }

    fn refusal(&self) -> Option<String> {
        let first = self.complaints.first()?;
        let path = self.entry.path.display();
        Some(format!("{path} is not applied, and its last good version serves on: {first}"))
    }

    /// One that was ours is not passed over when it is emptied, since that would remove its workloads.
    fn to_read(&self) -> Entry {
        let is_from_folder = self.entry.is_from_folder && self.holds.is_empty() && !self.is_linked;
        Entry { is_from_folder, ..self.entry.clone() }
    }
}

impl Files {
    /// Any error in any file fails, with nothing started.
    pub(super) async fn load(
        controller: &Arc<Controller>,
        given: Vec<PathBuf>,
        reading: Reading,
    ) -> anyhow::Result<Self> {
        ensure!(
            given.iter().chain(&reading.var_files).all(|path| path != Path::new("-")),
            "`up` watches files; give standard input to `wakeline apply -`"
        );
        let entries = input::list(&given)?;
        let mut files: Vec<_> = entries.iter().cloned().map(File::new).collect();
        let input = Input::read(&entries, &reading).whole()?;
        let admission = Admission::read(controller, &input.sources, &input.context, &reading.allow);
        for declared in &admission.manifest.workloads {
            files[declared.source].holds.insert(declared.workload.id.clone());
        }
        admission.manifest.linked.iter().for_each(|source| files[*source].is_linked = true);
        let outcome =
            admission.admit(|source| files[source].origin.clone(), AdmitOptions::default()).await?;
        input.print(&outcome.findings, std::io::stderr())?;
        ensure!(outcome.accepted.is_some(), "nothing was started, because of the errors above");

        // What is still dormant, though its file was given, left that file while Wakeline was down.
        let folders: Vec<_> = given
            .iter()
            .filter(|path| has_files(path, &entries))
            .flat_map(|path| path.canonicalize())
            .collect();
        for definition in controller.dormant().await {
            let Origin::File(path) = &definition.origin else { continue };
            let has_left = match files.iter().find(|file| file.origin == definition.origin) {
                Some(file) => {
                    !file.entry.is_from_folder || file.is_linked || !file.holds.is_empty()
                }
                None => !path.exists() && folders.iter().any(|folder| path.starts_with(folder)),
            };
            if has_left {
                controller.delete(&definition.workload.id, &definition.origin).await?;
            }
        }
        Ok(Self {
            controller: Arc::clone(controller),
            given,
            reading,
            files,
            departed: BTreeMap::new(),
        })
    }

    /// `refused` gets a line for each file that is not applied.
    pub(super) async fn watch(mut self, refused: Arc<parking_lot::Mutex<Vec<String>>>) {
        let has_folders = self.given.iter().any(|path| path.is_dir());
        if self.given.is_empty() {
            return;
        }
        for look in (0..LOOKS_PER_LISTING).cycle() {
            tokio::time::sleep(LOOK_EVERY).await;
            if has_folders && look == 0 {
                self.list_again();
            }
            for index in 0..self.files.len() {
                let file = &mut self.files[index];
                let now = Instant::now();
                let stamp = stamp(&file.entry.path);
                // A file is read at the first look that finds it unchanged, when its writer is done.
                if std::mem::replace(&mut file.stamp, stamp) != stamp {
                    file.due = Some(now);
                    file.complaints.clear();
                } else if file.due.take_if(|due| *due <= now).is_some() {
                    self.reload(index).await;
                }
            }
            self.files.retain(|file| !file.is_gone || file.due.is_some() || !file.holds.is_empty());
            self.delete_departed().await;
            *refused.lock() =
                self.files.iter().filter_map(File::refusal).take(MAX_LOGGED).collect();
        }
    }

    /// A folder that is empty, missing or unreadable says nothing about its files.
    fn list_again(&mut self) {
        let Ok(entries) = tokio::task::block_in_place(|| input::list(&self.given)) else { return };
        let mut unknown: BTreeMap<_, _> = entries
            .iter()
            .filter(|entry| entry.is_from_folder)
            .map(|entry| (&entry.path, entry))
            .collect();
        let folders: Vec<_> = self.given.iter().filter(|path| has_files(path, &entries)).collect();
        for file in &mut self.files {
            let is_gone = unknown.remove(&file.entry.path).is_none()
                && file.entry.is_from_folder
                && folders.iter().any(|folder| file.entry.path.starts_with(folder));
            if std::mem::replace(&mut file.is_gone, is_gone) != is_gone {
                file.due = Some(Instant::now());
            }
        }
        // With no stamp, the next look finds it changed.
        self.files.extend(
            unknown.into_values().map(|entry| File { stamp: None, ..File::new(entry.clone()) }),
        );
    }

    async fn reload(&mut self, index: usize) {
        if self.files[index].entry.is_from_folder && self.files[index].stamp.is_none() {
            self.list_again();
        }
        let mut outcome = self.admit(vec![index]).await;
        // Two files may each be refused for want of the other's new version.
        let refused = (0..self.files.len())
            .filter(|other| *other == index || !self.files[*other].complaints.is_empty());
        let refused: Vec<_> = refused.collect();
        if outcome.is_err() && refused.len() > 1 {
            outcome = self.admit(refused).await.or(outcome);
        }
        let file = &mut self.files[index];
        let path = file.entry.path.display();
        match outcome {
            Ok(accepted) => {
                for Accepted { id, change, .. } in
                    accepted.iter().filter(|a| a.change != Change::Unchanged).take(MAX_LOGGED)
                {
                    tracing::info!("{id} is {change} after a change to {path}");
                }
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
                        .take(MAX_LOGGED)
                        .for_each(|complaint| tracing::error!("{complaint}"));
                    tracing::warn!("{path} is not applied; its last good version serves on");
                    file.complaints = complaints;
                }
            }
        }
    }

    /// Reads the files at these indexes, but for those that are gone, which are left out of the list.
    fn read(&self, indexes: &[usize]) -> Result<(Admission, Vec<usize>), Vec<String>> {
        let present: Vec<_> =
            indexes.iter().copied().filter(|index| !self.files[*index].is_gone).collect();
        let entries: Vec<_> = present.iter().map(|index| self.files[*index].to_read()).collect();
        tokio::task::block_in_place(|| {
            let input = Input::read(&entries, &self.reading);
            if input.unreadable.is_empty() {
                Ok((
                    Admission::read(
                        &self.controller,
                        &input.sources,
                        &input.context,
                        &self.reading.allow,
                    ),
                    present,
                ))
            } else {
                Err(input.unreadable.iter().map(Finding::to_string).collect())
            }
        })
    }

    async fn admit(&mut self, mut together: Vec<usize>) -> Result<Vec<Accepted>, Vec<String>> {
        let (mut admission, mut present) = self.read(&together)?;
        if together.iter().any(|index| self.files[*index].is_linked)
            || !admission.manifest.linked.is_empty()
        {
            together = (0..self.files.len())
                .filter(|other| together.contains(other) || self.files[*other].is_linked)
                .collect();
            (admission, present) = self.read(&together)?;
        }
        let linked: BTreeSet<_> =
            admission.manifest.linked.iter().map(|source| present[*source]).collect();
        let homes: BTreeMap<_, _> = admission
            .manifest
            .workloads
            .iter()
            .map(|parsed| (parsed.workload.id.clone(), present[parsed.source]))
            .collect();
        // What is leaving these very files gives up its routes too, as when a workload is renamed.
        let held = together
            .iter()
            .flat_map(|index| self.files[*index].holds.iter().map(move |id| (id, index)));
        let leaving: Vec<_> = held
            .filter(|(id, index)| homes.get(*id) != Some(index))
            .map(|(id, index)| (id.clone(), *index))
            .collect();
        let departed: Vec<_> =
            self.departed.keys().chain(leaving.iter().map(|(id, _)| id)).cloned().collect();

        let origin = |source: usize| self.files[present[source]].origin.clone();
        let outcome = admission
            .admit(origin, AdmitOptions { departed: &departed, ..AdmitOptions::default() })
            .await;
        let outcome = outcome.map_err(|error| vec![error.to_string()])?;
        let of =
            |severity| outcome.findings.iter().filter(move |finding| finding.severity == severity);
        let Some(accepted) = outcome.accepted else {
            return Err(of(Severity::Error).map(Finding::to_string).collect());
        };
        of(Severity::Warning).take(MAX_LOGGED).for_each(|finding| tracing::warn!("{finding}"));

        self.departed.extend(
            leaving
                .into_iter()
                .map(|(id, index)| (id, (self.files[index].origin.clone(), Instant::now()))),
        );
        self.departed.retain(|id, _| !homes.contains_key(id));
        for index in together {
            let file = &mut self.files[index];
            file.holds = BTreeSet::new();
            file.is_linked = linked.contains(&index);
            file.due = None;
            file.complaints.clear();
        }
        for (id, index) in homes {
            self.files[index].holds.insert(id);
        }
        Ok(accepted)
    }

    async fn delete_departed(&mut self) {
        // While a file is unreadable or half written, nothing is known to have left it, nor known not to
        // have moved into it if it is new.
        let is_settled = |origin: &Origin| {
            let may_have_it =
                |file: &&File| file.origin == *origin || file.to_read().is_from_folder;
            self.files.iter().filter(may_have_it).all(|file| file.due.is_none())
        };
        let gone = self
            .departed
            .extract_if(.., |_, (origin, since)| since.elapsed() >= GRACE && is_settled(origin));
        let mut origins: BTreeMap<_, _> = gone.map(|(id, (origin, _))| (id, origin)).collect();
        let mut ids: Vec<_> = origins.keys().cloned().collect();
        self.controller.dependents_first(&mut ids);
        for (id, origin) in ids.iter().filter_map(|id| origins.remove_entry(id)) {
            if let Err(error @ wakeline_controller::Error::Store(_)) =
                self.controller.delete(&id, &origin).await
            {
                tracing::error!("{id} cannot be deleted yet: {error}");
                self.departed.insert(id, (origin, Instant::now()));
            }
        }
    }
}

fn has_files(folder: &Path, entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.is_from_folder && entry.path.starts_with(folder))
}
