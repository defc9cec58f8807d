//! From the paths and flags that a command was given to what `manifest` reads.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use wakeline_manifest::{Finding, ReadContext, Source, list_folder};

/// How files are read.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// The codes of the findings to pass over.
    pub allow: Vec<String>,
    /// Values for the variables of Nomad jobs.
    pub vars: Vec<(String, String)>,
    pub var_files: Vec<PathBuf>,
    /// Where the queries of Nomad's scaling policies go.
    pub prometheus: Option<String>,
}

impl ReadOptions {
    /// Returns whether the operator lets a platform's tenants route each other's hosts.
    pub fn allows_shared_hosts(&self) -> bool {
        self.allow.iter().any(|code| code == "host-taken")
    }
}

/// A file that was named, or found in a folder that was named.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub path: PathBuf,
    pub is_from_folder: bool,
}

impl Entry {
    pub fn read(&self) -> Result<Source, Box<Finding>> {
        if self.is_from_folder { Source::read_found(&self.path) } else { Source::read(&self.path) }
    }
}

/// Lists each file once, however often and by whichever path it is given.
pub fn list(paths: &[PathBuf]) -> anyhow::Result<Vec<Entry>> {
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

/// Lists the files, and fails if there are none, for a command that would otherwise succeed with nothing to do.
pub fn list_some(paths: &[PathBuf]) -> anyhow::Result<Vec<Entry>> {
    let entries = list(paths)?;
    ensure!(!entries.is_empty(), "there are no YAML, JSON or HCL files in {}", paths[0].display());
    Ok(entries)
}

pub struct Input {
    pub sources: Vec<Source>,
    /// A finding for each file that could not be read.
    pub unreadable: Vec<Finding>,
    pub context: ReadContext,
}

impl Input {
    pub fn read(entries: &[Entry], options: &ReadOptions) -> Self {
        let mut sources = Vec::new();
        let mut unreadable = Vec::new();
        let mut context = ReadContext {
            vars: options.vars.iter().cloned().collect(),
            prometheus: options.prometheus.clone(),
            ..ReadContext::default()
        };
        for entry in entries {
            match entry.read() {
                Ok(source) => sources.push(source),
                Err(finding) => unreadable.push(*finding),
            }
        }
        for path in &options.var_files {
            match Source::read(path) {
                Ok(source) => context.var_files.push((source.name.to_string(), source.text)),
                Err(finding) => unreadable.push(*finding),
            }
        }
        context.gather(&sources);
        Self { sources, unreadable, context }
    }

    /// Fails unless every file could be read.
    pub fn require_all(self) -> anyhow::Result<Self> {
        match self.unreadable.first() {
            Some(finding) if finding.message.contains(&*finding.place.file) => {
                bail!("{}", finding.message)
            }
            Some(finding) => bail!("{}: {}", finding.place.file, finding.message),
            None => Ok(self),
        }
    }

    pub fn print(&self, findings: &[Finding], to: impl Write + IsTerminal) -> io::Result<()> {
        let color =
            to.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let by_name: std::collections::HashMap<_, _> =
            self.sources.iter().map(|source| (&source.name, source)).collect();
        let mut to = io::BufWriter::new(to);
        let printed = findings.iter().try_for_each(|finding| {
            let source = by_name.get(&finding.place.file).copied();
            writeln!(to, "{}\n", wakeline_manifest::render(finding, source, color))
        });
        match printed.and_then(|()| to.flush()) {
            // A reader that has gone must not change the outcome.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}
