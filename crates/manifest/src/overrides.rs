//! A workload with other values for some keys. It is written as a native file and read again, so the
//! values mean what they would in a file.

use wakeline_model::{Severity, TriggerType, Workload};

use crate::native::write_with;
use crate::{Options, ParsedWorkload, Purpose, ReadContext, Source};

#[derive(Debug, PartialEq, Eq)]
pub enum OverrideError {
    /// A key is of a trigger, a route or a kind that this workload does not have.
    Inapplicable,
    Invalid(String),
}

pub fn vary(
    declared: &ParsedWorkload,
    settings: &[(&str, &str)],
    trigger_types: &[TriggerType],
) -> Result<Workload, OverrideError> {
    // Alone in its file, it could not name others.
    let mut alone = Workload::clone(&declared.workload);
    let needs = std::mem::take(&mut alone.needs);
    let text = write_with(&alone, settings, declared.has_default_max)
        .ok_or(OverrideError::Inapplicable)?;
    let context = &ReadContext::default();
    let options = Options { trigger_types, context, allow: &[], purpose: Purpose::Convert };
    let manifest = crate::read(&[Source::new("varied", "/".into(), text)], options);
    let error = manifest.findings.iter().find(|finding| finding.severity == Severity::Error);
    match (error, manifest.workloads.first()) {
        (Some(error), _) if error.code != "not-applicable" => {
            Err(OverrideError::Invalid(error.unplaced()))
        }
        (None, Some(varied)) => Ok(Workload { needs, ..Workload::clone(&varied.workload) }),
        _ => Err(OverrideError::Inapplicable),
    }
}
