//! The findings of one file.

use std::cell::RefCell;

use wakeline_model::{Diagnostic, Severity};

use crate::tree::Span;
use crate::{Finding, Options, Purpose, Source, lints, suppress};

/// For one file. Aliases and `dynamic` blocks can repeat one mistake without end.
const MAX_FINDINGS: usize = 100_000;

/// Hiding shorter values would garble the words of a message.
const MIN_HIDDEN: usize = 8;

pub(crate) struct Diagnostics<'a> {
    pub(crate) source: &'a Source,
    /// Among the sources that are read together.
    pub(crate) index: usize,
    pub(crate) options: Options<'a>,
    /// Of a job file's variables, those that are not at their defaults, as `name = value` lines.
    pub(crate) given_variables: RefCell<String>,
    file_wide: Vec<&'a str>,
    findings: RefCell<Vec<Finding>>,
}

impl<'a> Diagnostics<'a> {
    pub(crate) fn new(source: &'a Source, index: usize, options: Options<'a>) -> Self {
        let file_wide = suppress::file_wide(source);
        Self {
            source,
            index,
            options,
            given_variables: RefCell::default(),
            file_wide,
            findings: RefCell::default(),
        }
    }

    pub(crate) fn is_for_running(&self) -> bool {
        matches!(self.options.purpose, Purpose::Run(_))
    }

    pub(crate) fn is_for_nomad(&self) -> bool {
        matches!(self.options.purpose, Purpose::Run(runner) if runner.is_nomad())
    }

    pub(crate) fn add(&self, span: Span, diagnostic: Diagnostic) {
        let Diagnostic { code, severity, .. } = diagnostic;
        debug_assert!(lints::is_known(code), "{code} is not in the manual");
        let place = self.source.place(span.into());
        let mut findings = self.findings.borrow_mut();
        let is_silenced = self.options.allow.iter().any(|allowed| allowed == code)
            || self.file_wide.contains(&code)
            || suppress::covers(self.source, place.line, code);
        if is_silenced && (severity != Severity::Error || lints::is_allowable(code)) {
            return;
        }
        let mut finding = Finding::new(place, diagnostic);
        // A message may quote a key or a name, and that may have come from a variable.
        for (name, value) in
            self.options.context.environment.iter().filter(|(_, value)| value.len() >= MIN_HIDDEN)
        {
            finding.message = finding.message.replace(value, &format!("${{{name}}}"));
        }
        match findings.get_mut(MAX_FINDINGS - 1) {
            None => findings.push(finding),
            // The bound must not turn a file with an error into one without.
            Some(last) if last.severity < severity => *last = finding,
            Some(_) => {}
        }
    }

    /// Reads a file that this one names, and takes over what is found there.
    pub(crate) fn beside<T>(
        &self,
        name: &str,
        text: &str,
        read: impl FnOnce(&Diagnostics<'_>) -> T,
    ) -> T {
        let source = Source::new(name, self.source.dir.clone(), text.to_owned());
        let report = Diagnostics::new(&source, self.index, self.options);
        let result = read(&report);
        self.adopt(&report);
        result
    }

    pub(crate) fn adopt(&self, other: &Diagnostics<'_>) {
        self.findings.borrow_mut().extend(other.take_findings());
    }

    pub(crate) fn take_findings(&self) -> Vec<Finding> {
        self.findings.take()
    }
}
