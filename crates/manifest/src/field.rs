//! Walks a tree, noting each mistake and carrying on, so that one pass finds them all.

use std::fmt::Display;

use wakeline_model::{Diagnostic, Severity};

use crate::report::Diagnostics;
use crate::tree::{Entry, Node, Span, Value};
use crate::{Location, Purpose, Source, values, yaml};

/// A node, and the key that it stands under. Each getter reports a node of the wrong shape, and
/// then answers as if there were none.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) key: &'a str,
    key_span: Span,
    node: &'a Node<'a>,
    report: &'a Diagnostics<'a>,
    stance: Strictness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strictness {
    /// Wakeline's own file.
    Own,
    /// Another system's file, of which that system refuses what is wrong.
    Foreign,
    /// A part that the other system does not check, so a mistake is an error only if we run it.
    Lenient,
}

/// The keys that a map may have.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keys<'k> {
    pub(crate) known: &'k [&'k str],
    /// Part of the format, but without a feature behind them in this version.
    pub(crate) unsupported: &'k [&'k str],
    /// Where else an unknown key might belong: a heading, and the keys under it.
    pub(crate) elsewhere: &'k [(&'k str, &'k [&'k str])],
}

impl<'k> Keys<'k> {
    pub(crate) fn only(known: &'k [&'k str]) -> Self {
        Self { known, ..Self::default() }
    }
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node<'a>, report: &'a Diagnostics<'a>) -> Self {
        Self { key: "the document", key_span: node.span, node, report, stance: Strictness::Own }
    }

    pub(crate) fn foreign(self) -> Self {
        Self { stance: Strictness::Foreign, ..self }
    }

    pub(crate) fn lenient(self) -> Self {
        Self { stance: Strictness::Lenient, ..self }
    }

    /// The same node, to be called `key` in messages and pointed at where `other`'s value is.
    pub(crate) fn known_as(self, key: &'a str, other: Self) -> Self {
        Self { key, key_span: other.node.span, ..self }
    }

    /// For messages. One with a space in it is a description, and not a key.
    fn name(self) -> String {
        match self.key {
            "" => "the name".to_owned(),
            words if words.contains(' ') => words.to_owned(),
            key => format!("`{key}`"),
        }
    }

    pub(crate) fn report(self) -> &'a Diagnostics<'a> {
        self.report
    }

    /// Whether it is part of an object on a live cluster.
    pub(crate) fn is_on_cluster(self) -> bool {
        self.report.options.context.cluster_namespace.is_some()
    }

    /// The value as it stands in the file, with its quotes.
    pub(crate) fn as_written(self) -> &'a str {
        self.source().text.get(std::ops::Range::from(self.node.span)).unwrap_or_default()
    }

    /// Like [`Field::text`], but it reports nothing.
    pub(crate) fn as_str(self) -> Option<&'a str> {
        self.node.as_str()
    }

    pub(crate) fn is_unknown(self) -> bool {
        matches!(self.node.value, Value::Unknown)
    }

    pub(crate) fn value(self) -> &'a Value<'a> {
        &self.node.value
    }

    pub(crate) fn source(self) -> &'a Source {
        self.report.source
    }

    /// Of the key, and of the value.
    pub(crate) fn spans(self) -> (Span, Span) {
        (self.key_span, self.node.span)
    }

    pub(crate) fn key_place(self) -> Location {
        self.source().place(self.key_span.into())
    }

    /// Points at a single value, and otherwise at its key.
    pub(crate) fn object(self, diagnostic: Diagnostic) {
        let is_scalar = matches!(self.node.value, Value::Scalar(_));
        self.add(if is_scalar { self.node.span } else { self.key_span }, diagnostic);
    }

    pub(crate) fn object_to_key(self, diagnostic: Diagnostic) {
        self.add(self.key_span, diagnostic);
    }

    fn add(self, span: Span, diagnostic: Diagnostic) {
        let is_soft = self.stance == Strictness::Lenient && !self.report.is_for_running();
        self.report.add(span, if is_soft { diagnostic.softened() } else { diagnostic });
    }

    /// For what is sound in the other system's file, and more than Wakeline can do.
    pub(crate) fn report_unsupported(self, code: &'static str, message: impl Display) {
        let field = if self.stance == Strictness::Own { self } else { self.lenient() };
        field.object(Diagnostic::error(code, "", message));
    }

    pub(crate) fn unsupported(self) {
        self.report_unsupported("unsupported", unsupported(self.key));
    }

    /// For what `check` cannot know and need not, and without which the workload cannot be run.
    pub(crate) fn lacks(self, code: &'static str, message: impl Display, help: &str) {
        let severity = match self.report.options.purpose {
            Purpose::Check => Severity::Note,
            Purpose::Convert => Severity::Warning,
            Purpose::Run(_) => Severity::Error,
        };
        self.object(Diagnostic { severity, ..Diagnostic::error(code, "", message).help(help) });
    }

    /// For a setting that is the business of Kubernetes or Nomad, and has no place in a workload.
    pub(crate) fn leave_to_platform(self) {
        self.leave_out(Severity::Warning);
    }

    /// The same, for a setting that the program can hardly do without.
    pub(crate) fn needs_platform(self) {
        self.lenient().leave_out(Severity::Error);
    }

    fn leave_out(self, severity: Severity) {
        if !matches!(self.report.options.purpose, Purpose::Check) && !self.is_on_cluster() {
            let message = format!("{} has no native equivalent, and is left out", self.name());
            self.object_to_key(Diagnostic {
                severity,
                ..Diagnostic::error("left-out", "", message)
            });
        }
    }

    pub(crate) fn invalid(self, problem: impl Display) {
        self.invalid_as("invalid-value", problem);
    }

    fn invalid_as(self, code: &'static str, problem: impl Display) {
        self.object(match self.as_str() {
            Some(text) if text.contains("{{") && text.contains("}}") && !text.contains('\n') => {
                yaml::template()
            }
            _ => Diagnostic::error(code, "", format!("{}: {problem}", self.name())),
        });
    }

    /// Reports the value as invalid, and answers as if there were none.
    pub(crate) fn refuse<T>(self, problem: impl Display) -> Option<T> {
        self.invalid(problem);
        None
    }

    fn expected<T>(self, shape: &str) -> Option<T> {
        if !self.is_unknown() {
            return self.refuse(format!("expected {shape}, found {}", self.node.value.describe()));
        }
        if self.stance == Strictness::Lenient
            && !matches!(self.report.options.purpose, Purpose::Check)
        {
            let message = format!("`{}` cannot be worked out offline", self.key);
            self.lacks("unknown-value", message, "give its variables with --var, or write it out");
        }
        None
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        match &self.node.value {
            Value::Scalar(text) => Some(text),
            _ => self.expected("a single value"),
        }
    }

    /// For values that are passed on as typed, where `null` is four letters.
    pub(crate) fn verbatim(self) -> Option<&'a str> {
        match self.node.value {
            Value::Null(text) => Some(text),
            _ => self.text().filter(|text| {
                text.contains('\0')
                    .then(|| self.invalid("a NUL character cannot be passed to a program"))
                    .is_none()
            }),
        }
    }

    /// An environment variable of another system, where `null` is no text.
    pub(crate) fn as_variable(self) -> Option<(String, String)> {
        if !values::is_variable_name(self.key) {
            self.lenient().object_to_key(Diagnostic::error(
                "invalid-value",
                "",
                "this is not the name of a variable",
            ));
            return None;
        }
        let value = if matches!(self.node.value, Value::Null(_)) { "" } else { self.verbatim()? };
        Some((self.key.to_owned(), value.to_owned()))
    }

    pub(crate) fn parse<T, E: Display>(
        self,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Option<T> {
        self.parse_as("invalid-value", parse)
    }

    pub(crate) fn parse_as<T, E: Display>(
        self,
        code: &'static str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Option<T> {
        parse(self.text()?.trim()).map_err(|problem| self.invalid_as(code, problem)).ok()
    }

    /// A single value counts as a list of one.
    pub(crate) fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => {
                items.iter().map(|node| Self { key_span: node.span, node, ..self }).collect()
            }
            Value::Scalar(_) => vec![self],
            Value::Null(_) => Vec::new(),
            Value::Map(_) | Value::Unknown => self.expected("a list").unwrap_or_default(),
        }
    }

    /// Nothing counts as an empty map.
    pub(crate) fn entries(self) -> impl Iterator<Item = Self> {
        if !matches!(self.node.value, Value::Map(_) | Value::Null(_)) {
            self.expected::<()>("a map");
        }
        self.children()
    }

    /// Like [`Field::entries`], but it reports nothing.
    pub(crate) fn children(self) -> impl Iterator<Item = Self> {
        self.node.entries().iter().map(move |Entry { key, key_span, node }| Self {
            key,
            key_span: *key_span,
            node,
            ..self
        })
    }

    /// Reports every key that does not belong here.
    pub(crate) fn with_keys(self, keys: Keys<'_>) -> Self {
        for field in self.entries().filter(|field| !keys.known.contains(&field.key)) {
            let is_unsupported = keys.unsupported.contains(&field.key);
            match (is_unsupported, self.stance) {
                (false, _) => field.object_to_key(unknown_key(field.key, keys)),
                (true, Strictness::Own) => field.object_to_key(Diagnostic::error(
                    "unsupported",
                    "",
                    unsupported(field.key),
                )),
                (true, _) if matches!(field.value(), Value::Null(_)) => {}
                (true, _) => field.unsupported(),
            }
        }
        self
    }

    /// Follows a dotted path of keys. As in Kubernetes and Nomad, `null` is the same as absent.
    pub(crate) fn find(self, path: &str) -> Option<Self> {
        let found = path.split('.').try_fold(self, Self::get);
        found.filter(|field| !matches!(field.value(), Value::Null(_)))
    }

    /// The value at `path`, if it is there and valid.
    pub(crate) fn pick<T, E: Display>(
        self,
        path: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Option<T> {
        self.find(path)?.parse(parse)
    }

    /// The text at `path`, with no finding if it is anything else.
    pub(crate) fn str_at(self, path: &str) -> Option<&'a str> {
        self.find(path)?.as_str()
    }

    /// The items of the list at `path`.
    pub(crate) fn list(self, path: &str) -> Vec<Self> {
        self.find(path).map(Self::items).unwrap_or_default()
    }

    pub(crate) fn get(self, key: &str) -> Option<Self> {
        self.children().find(|field| field.key == key)
    }

    pub(crate) fn require(self, key: &str) -> Option<Self> {
        let field = if self.stance == Strictness::Own { self.get(key) } else { self.find(key) };
        // In our own file, a map of the wrong shape or with a misspelt key has been reported already.
        let explained = || {
            !matches!(self.node.value, Value::Map(_) | Value::Null(_))
                || self.children().any(|other| closest(other.key, &[key]).is_some())
        };
        if field.is_none() && !(self.stance == Strictness::Own && explained()) && !self.is_unknown()
        {
            self.object_to_key(Diagnostic::error(
                "missing-key",
                "",
                format!(
                    "{} needs `{key}`",
                    if self.key == "triggers" { "this trigger".into() } else { self.name() }
                ),
            ));
        }
        field
    }

    /// The value of `key`, if it is there and valid.
    pub(crate) fn read<T, E: Display>(
        self,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Option<T> {
        self.get(key)?.parse(parse)
    }

    /// Overwrites `setting` with the value of `key`, if it is there and valid.
    pub(crate) fn set<T, E: Display>(
        self,
        setting: &mut T,
        key: &str,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) {
        if let Some(value) = self.read(key, parse) {
            *setting = value;
        }
    }

    /// Follows a dotted path of keys and list indexes. `Err` is as far as the path exists.
    pub(crate) fn follow(self, path: &str) -> Result<Self, Self> {
        path.split_terminator('.').try_fold(self, |field, step| {
            let item = || match (&field.node.value, step.parse::<usize>()) {
                (Value::List(items), Ok(index)) => {
                    items.get(index).map(|node| Self { key_span: node.span, node, ..field })
                }
                _ => None,
            };
            field.get(step).or_else(item).ok_or(field)
        })
    }
}

fn unsupported(key: &str) -> String {
    format!("`{key}` is not supported by this version of Wakeline")
}

pub(crate) fn unknown_key(key: &str, keys: Keys<'_>) -> Diagnostic {
    let home = keys.elsewhere.iter().find(|(_, keys)| keys.contains(&key));
    let help = match (home, closest(key, keys.known)) {
        (Some((heading, _)), _) => format!("`{key}` belongs under {heading}"),
        (None, Some(known)) => format!("did you mean `{known}`?"),
        (None, None) => {
            format!("the keys here are {}", keys.known.join(", ").trim_start_matches(", "))
        }
    };
    // Where a space or a colon was left out, the key runs on into the value, which may be secret.
    let name = key.split([':', '=', ' ']).next().unwrap_or_default();
    let help = if name.len() < key.len() {
        "write `key: value`, with a colon and a space".to_owned()
    } else {
        help
    };
    Diagnostic::error("unknown-key", "", format!("unknown key `{name}`")).help(help)
}

/// The candidate that `word` is most likely a typo of.
pub(crate) fn closest<'c>(word: &str, candidates: &[&'c str]) -> Option<&'c str> {
    let plain = |text: &str| {
        text.chars().take(64).filter(|c| !"_-".contains(*c)).collect::<String>().to_lowercase()
    };
    let word = plain(word);
    let distances = candidates
        .iter()
        .map(|candidate| (strsim::osa_distance(&word, &plain(candidate)), *candidate));
    distances
        .filter(|(distance, _)| *distance <= (word.len() / 3).max(1))
        .min()
        .map(|(_, candidate)| candidate)
}
