//! Walks a tree, noting each mistake and carrying on, so that one pass finds them all.

use std::cell::RefCell;
use std::fmt::Display;

use wakeline_core::Objection;

use crate::tree::{Entry, Node, Span, Value};
use crate::{Finding, Place, Source};

/// The findings of one file.
pub(crate) struct Report<'a> {
    pub(crate) source: &'a Source,
    findings: RefCell<Vec<Finding>>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        Self { source, findings: RefCell::default() }
    }

    pub(crate) fn add(&self, span: Span, objection: Objection) {
        self.findings.borrow_mut().push(Finding::new(self.source.place(span.into()), objection));
    }

    pub(crate) fn into_findings(self) -> Vec<Finding> {
        self.findings.into_inner()
    }
}

/// A node, and the key that it stands under. Each getter reports a node of the wrong shape, and
/// then answers as if there were none.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) key: &'a str,
    key_span: Span,
    node: &'a Node<'a>,
    report: &'a Report<'a>,
}

/// The keys that a map may have.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'k> {
    pub(crate) known: &'k [&'k str],
    /// Part of the format, but without a feature behind them in this version.
    pub(crate) unsupported: &'k [&'k str],
    /// Where else a stray key might belong: a heading, and the keys under it.
    pub(crate) elsewhere: &'k [(&'k str, &'k [&'k str])],
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node<'a>, report: &'a Report<'a>) -> Self {
        Self { key: "the document", key_span: node.span, node, report }
    }

    pub(crate) fn value(self) -> &'a Value<'a> {
        &self.node.value
    }

    pub(crate) fn source(self) -> &'a Source {
        self.report.source
    }

    pub(crate) fn key_place(self) -> Place {
        self.source().place(self.key_span.into())
    }

    /// Points at a single value, and otherwise at its key.
    pub(crate) fn object(self, objection: Objection) {
        let is_scalar = matches!(self.node.value, Value::Scalar(_));
        self.report.add(if is_scalar { self.node.span } else { self.key_span }, objection);
    }

    pub(crate) fn object_to_key(self, objection: Objection) {
        self.report.add(self.key_span, objection);
    }

    pub(crate) fn invalid(self, problem: impl Display) {
        self.object(Objection::error("invalid-value", "", format!("`{}`: {problem}", self.key)));
    }

    fn expected<T>(self, shape: &str) -> Option<T> {
        self.invalid(format!("expected {shape}, found {}", self.node.value.describe()));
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

    pub(crate) fn parse<T, E: Display>(
        self,
        parse: impl FnOnce(&'a str) -> Result<T, E>,
    ) -> Option<T> {
        parse(self.text()?.trim()).map_err(|problem| self.invalid(problem)).ok()
    }

    /// A single value counts as a list of one.
    pub(crate) fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => {
                items.iter().map(|node| Self { key_span: node.span, node, ..self }).collect()
            }
            Value::Scalar(_) => vec![self],
            Value::Null(_) => Vec::new(),
            Value::Map(_) => self.expected("a list").unwrap_or_default(),
        }
    }

    /// Nothing counts as an empty map.
    pub(crate) fn entries(self) -> impl Iterator<Item = Self> {
        if !matches!(self.node.value, Value::Map(_) | Value::Null(_)) {
            self.expected::<()>("a map");
        }
        self.children()
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let entries: &[Entry<'_>] =
            if let Value::Map(entries) = &self.node.value { entries } else { &[] };
        entries.iter().map(move |Entry { key, key_span, node }| Self {
            key,
            key_span: *key_span,
            node,
            ..self
        })
    }

    /// Reports every key that does not belong here.
    pub(crate) fn with_keys(self, keys: Keys<'_>) -> Self {
        for field in self.entries().filter(|field| !keys.known.contains(&field.key)) {
            field.object_to_key(stray_key(field.key, keys));
        }
        self
    }

    pub(crate) fn get(self, key: &str) -> Option<Self> {
        self.children().find(|field| field.key == key)
    }

    pub(crate) fn require(self, key: &str) -> Option<Self> {
        let field = self.get(key);
        // A map of the wrong shape or with a misspelt key has been reported already.
        let explained = !matches!(self.node.value, Value::Map(_) | Value::Null(_))
            || self.children().any(|other| closest(other.key, &[key]).is_some());
        if field.is_none() && !explained {
            self.object_to_key(Objection::error(
                "missing-key",
                "",
                format!("`{}` needs `{key}`", self.key),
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

fn stray_key(key: &str, keys: Keys<'_>) -> Objection {
    if keys.unsupported.contains(&key) {
        return Objection::error(
            "unsupported",
            "",
            format!("`{key}` is not supported by this version of Wakeline"),
        );
    }
    let home = keys.elsewhere.iter().find(|(_, keys)| keys.contains(&key));
    let help = match (home, closest(key, keys.known)) {
        (Some((heading, _)), _) => format!("`{key}` belongs under {heading}"),
        (None, Some(known)) => format!("did you mean `{known}`?"),
        (None, None) => format!("the keys here are {}", keys.known.join(", ")),
    };
    // Where a space or a colon was left out, the key runs on into the value, which may be secret.
    let name = key.split([':', '=', ' ']).next().unwrap_or_default();
    let help = if name.len() < key.len() {
        "write `key: value`, with a colon and a space".to_owned()
    } else {
        help
    };
    Objection::error("unknown-key", "", format!("unknown key `{name}`")).help(help)
}

/// The candidate that `word` is most likely a slip for.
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
