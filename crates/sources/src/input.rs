//! From the paths and flags that a verb was given to what `manifest` reads.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use wakeline_manifest::{Finding, ReadContext, Source, list_folder};

use crate::cli::Reading;

/// A file, named or found in a folder that was.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) is_from_folder: bool,
}

impl Entry {
    pub(crate) fn read(&self) -> Result<Source, Box<Finding>> {
        if self.is_from_folder { Source::read_found(&self.path) } else { Source::read(&self.path) }
    }
}

/// Each file once, however often and by whichever path it is given.
pub(crate) fn list(paths: &[PathBuf]) -> anyhow::Result<Vec<Entry>> {
    let (folders, named): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| *path != Path::new("-") && path.is_dir());
    let mut entries: Vec<_> =
        named.into_iter().map(|path| Entry { path: path.clone(), is_from_folder: false }).collect();
    for folder in folders {
        match list_folder(folder) {
            Ok(found) => {
                entries.extend(found.into_iter().map(|path| Entry { path, is_from_folder: true }))
            }
            Err(error) => bail!("cannot read the folder {}: {error}", folder.display()),
        }
    }
    let mut seen = std::collections::HashSet::new();
    entries.retain(|entry| seen.insert(entry.path.canonicalize().unwrap_or(entry.path.clone())));
    Ok(entries)
}

/// For a verb that would otherwise succeed with nothing to do.
pub(crate) fn list_some(paths: &[PathBuf]) -> anyhow::Result<Vec<Entry>> {
    let entries = list(paths)?;
    ensure!(!entries.is_empty(), "there are no YAML, JSON or HCL files in {}", paths[0].display());
    Ok(entries)
}

pub(crate) struct Input {
    pub(crate) sources: Vec<Source>,
    /// A finding for each file that could not be read.
    pub(crate) unreadable: Vec<Finding>,
    pub(crate) context: ReadContext,
}

impl Input {
    pub(crate) fn read(entries: &[Entry], reading: &Reading) -> Self {
        let mut sources = Vec::new();
        let mut unreadable = Vec::new();
        let mut context = ReadContext {
            vars: reading.vars.iter().cloned().collect(),
            prometheus: reading.prometheus.clone(),
            ..ReadContext::default()
        };
        for entry in entries {
            match entry.read() {
                Ok(source) => sources.push(source),
                Err(finding) => unreadable.push(*finding),
            }
        }
        for path in &reading.var_files {
            match Source::read(path) {
                Ok(source) => context.var_files.push((source.name.to_string(), source.text)),
                Err(finding) => unreadable.push(*finding),
            }
        }
        context.gather(&sources);
        Self { sources, unreadable, context }
    }

    /// Fails unless every file could be read.
    pub(crate) fn whole(self) -> anyhow::Result<Self> {
        match self.unreadable.first() {
            Some(finding) if finding.message.contains(&*finding.place.file) => {
                bail!("{}", finding.message)
            }
            Some(finding) => bail!("{}: {}", finding.place.file, finding.message),
            None => Ok(self),
        }
    }

    pub(crate) fn print(
        &self,
        findings: &[Finding],
        to: impl Write + IsTerminal,
    ) -> io::Result<()> {
        let color =
            to.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let by_name: std::collections::HashMap<_, _> =
            self.sources.iter().map(|source| (&source.name, source)).collect();
        let mut to = io::BufWriter::new(to);
        let printed = findings.iter().try_for_each(|finding| {
            let source = by_name.get(&finding.place.file).copied();
            writeln!(to, "{}\n", wakeline_manifest::render(finding, source, color))
        });
        crate::commands::was_read(printed.and_then(|()| to.flush())).map(drop)
    }
}
