//! The findings of one file.

use std::cell::RefCell;

use wakeline_core::{Objection, Severity};

use crate::tree::Span;
use crate::{Finding, Options, Purpose, Source, lints, silence};

/// For one file. Aliases and `dynamic` blocks can repeat one mistake without end.
const MOST_FINDINGS: usize = 100_000;

/// Hiding shorter values would garble the words of a message.
const SHORTEST_HIDDEN: usize = 8;

pub(crate) struct Report<'a> {
    pub(crate) source: &'a Source,
    /// Among the sources that are read together.
    pub(crate) index: usize,
    pub(crate) options: Options<'a>,
    /// Of a job file's variables, those that are not at their defaults, as `name = value` lines.
    pub(crate) given_variables: RefCell<String>,
    file_wide: Vec<&'a str>,
    findings: RefCell<Vec<Finding>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(source: &'a Source, index: usize, options: Options<'a>) -> Self {
        let file_wide = silence::file_wide(source);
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

    pub(crate) fn add(&self, span: Span, objection: Objection) {
        let Objection { code, severity, .. } = objection;
        debug_assert!(lints::is_known(code), "{code} is not in the manual");
        let (place, mut findings) = (self.source.place(span.into()), self.findings.borrow_mut());
        let is_silenced = self.options.allow.iter().any(|allowed| allowed == code)
            || self.file_wide.contains(&code)
            || silence::covers(self.source, place.line, code);
        if is_silenced && (severity != Severity::Error || lints::is_allowable(code)) {
            return;
        }
        let mut finding = Finding::new(place, objection);
        // A message may quote a key or a name, and that may have come from a variable.
        for (name, value) in self
            .options
            .surroundings
            .environment
            .iter()
            .filter(|(_, it)| it.len() >= SHORTEST_HIDDEN)
        {
            finding.message = finding.message.replace(value, &format!("${{{name}}}"));
        }
        match findings.get_mut(MOST_FINDINGS - 1) {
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
        read: impl FnOnce(&Report<'_>) -> T,
    ) -> T {
        let source = Source::new(name, self.source.dir.clone(), text.to_owned());
        let report = Report::new(&source, self.index, self.options);
        let result = read(&report);
        self.adopt(&report);
        result
    }

    pub(crate) fn adopt(&self, other: &Report<'_>) {
        self.findings.borrow_mut().extend(other.take_findings());
    }

    pub(crate) fn take_findings(&self) -> Vec<Finding> {
        self.findings.take()
    }
}
