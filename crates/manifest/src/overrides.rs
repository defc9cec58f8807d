//! Overrides some settings of a workload. The workload is written as a native file and read again,
//! so the values mean what they would in a file.

use wakeline_model::{Severity, TriggerType, Workload};

use crate::formats::native::write_with;
use crate::manifest::ParsedWorkload;
use crate::options::{Options, Purpose};
use crate::read_context::ReadContext;
use crate::source::Source;

#[derive(Debug, PartialEq, Eq)]
pub enum OverrideError {
    /// A key belongs to a trigger, a route or a kind that this workload does not have.
    Inapplicable,
    Invalid(String),
}

/// Returns the workload with `settings` applied, each of which is a dotted key and its value.
pub fn vary(
    parsed: &ParsedWorkload,
    settings: &[(&str, &str)],
    trigger_types: &[TriggerType],
) -> Result<Workload, OverrideError> {
    // The workload is alone in its file, where it could not name others.
    let mut alone = Workload::clone(&parsed.workload);
    let needs = std::mem::take(&mut alone.needs);
    let text =
        write_with(&alone, settings, parsed.has_default_max).ok_or(OverrideError::Inapplicable)?;
    let context = &ReadContext::default();
    let options = Options { trigger_types, context, allow: &[], purpose: Purpose::Convert };
    let manifest = crate::read::read(&[Source::new("varied", "/".into(), text)], options);
    let error = manifest.findings.iter().find(|finding| finding.severity == Severity::Error);
    match (error, manifest.workloads.first()) {
        (Some(error), _) if error.code != "not-applicable" => {
            Err(OverrideError::Invalid(error.unplaced()))
        }
        (None, Some(varied)) => Ok(Workload { needs, ..Workload::clone(&varied.workload) }),
        _ => Err(OverrideError::Inapplicable),
    }
}
