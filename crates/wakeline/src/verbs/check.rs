//! `check`, and the reading and printing that `up` and `apply` share with it.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::ensure;
use wakeline_core::Severity;
use wakeline_manifest::{Finding, Options, Source};

use super::say;
use crate::cli::Check;

pub(crate) fn check(check: &Check) -> anyhow::Result<()> {
    let (sources, mut findings) = read_sources(&check.files);
    let options = Options {
        trigger_types: &wakeline_triggers::types(),
        allow: &check.allow.codes,
        runner: &|_| Vec::new(),
    };
    let manifest = wakeline_manifest::read(&sources, options);
    findings.extend(manifest.findings);

    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let summary = format!("{}, {}", counted(errors, "error"), counted(warnings, "warning"));

    let passed = errors == 0 && !(check.strict && warnings > 0);
    match check.output.json {
        true => say!("{:#}", serde_json::json!({ "findings": findings })),
        false => print_findings(&findings, &sources, &mut io::stdout()),
    }?;
    ensure!(passed, summary);
    if !check.output.json {
        say!("{}: {summary}", counted(manifest.workloads.len(), "workload"))?;
    }
    Ok(())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The files that could be read, and a finding for each that could not.
pub(crate) fn read_sources(paths: &[PathBuf]) -> (Vec<Source>, Vec<Finding>) {
    let (mut sources, mut findings) = (Vec::new(), Vec::new());
    for path in paths {
        match Source::read(path) {
            Ok(source) => sources.push(source),
            Err(finding) => findings.push(*finding),
        }
    }
    (sources, findings)
}

pub(crate) fn print_findings(
    findings: &[Finding],
    sources: &[Source],
    to: &mut (impl Write + IsTerminal),
) -> io::Result<()> {
    let color =
        to.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let printed = findings.iter().try_for_each(|finding| {
        writeln!(to, "{}\n", wakeline_manifest::render(finding, sources, color))
    });
    super::was_read(printed).map(drop)
}
