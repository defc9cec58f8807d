//! A job file to a tree: its expressions worked out, its `dynamic` blocks expanded, its keys checked.

use std::collections::{BTreeMap, HashSet};

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body, Structure};
use wakeline_model::Diagnostic;

use super::grammar::{self, Shape};
use super::{LABEL, variables};
use crate::detect::DocumentKind;
use crate::field::{Keys, unknown_key};
use crate::hcl::{self, EvalError, Scope, span};
use crate::report::Diagnostics;
use crate::tree::{Entry, Node, Span, Value};

/// `None` after a mistake in the syntax.
pub(crate) fn from_hcl(report: &Diagnostics<'_>) -> Option<(Option<DocumentKind>, Node<'static>)> {
    let file = hcl::parse(report)?;
    let has = |kinds: &[&str]| kinds.iter().any(|kind| file.has_blocks(kind));
    // Other programs have `group` blocks too.
    let has_tasks = has(&["job", "task"])
        || file
            .get_blocks("group")
            .any(|group| group.body.has_blocks("task") || !report.source.is_from_folder);
    let (content, shape) = match (has_tasks, has(&["apm"])) {
        (true, _) => (Some(DocumentKind::Job), Some(&grammar::FILE)),
        (_, true) => (Some(DocumentKind::Autoscaler), None),
        _ => (None, None),
    };
    let is_piece = !has(&["job"]);
    let lowering = Lowering { report, scope: variables::scope(&file, report), is_piece };
    let start = file.blocks().next().map(|block| span(&block.ident)).unwrap_or_default();
    let entries = if content.is_some() { lowering.body(&file, shape) } else { Vec::new() };
    if lowering.scope.is_exhausted() {
        let message = "the expressions expand to more than 64 MiB, so the rest are not checked";
        report.add(start, Diagnostic::warning("limit-exceeded", "", message));
    }
    for name in report
        .options
        .context
        .vars
        .keys()
        .filter(|name| !is_piece && !variables::declares(&file, name))
    {
        report.add(
            start,
            Diagnostic::note(
                "unknown-variable",
                "",
                format!("--var gives {name}, which this file does not declare"),
            ),
        );
    }
    Some((content, Node { span: start, value: Value::Map(entries.into()) }))
}

struct Lowering<'b> {
    report: &'b Diagnostics<'b>,
    scope: Scope<'b>,
    /// Cut out of a job, whose variables it may use.
    is_piece: bool,
}

impl Lowering<'_> {
    /// With no `shape`, anything may be in it.
    fn body(&self, body: &Body, shape: Option<&Shape>) -> Vec<Entry<'static>> {
        let mut entries = Vec::new();
        for structure in body {
            match structure {
                Structure::Attribute(attribute) => {
                    let key = attribute.key.as_str();
                    let key_span = span(&attribute.key);
                    if self.admits(shape, key, key_span, false) {
                        entries.push(Entry {
                            key: key.to_owned().into(),
                            key_span,
                            node: self.node(&attribute.value),
                        });
                    }
                }
                Structure::Block(block)
                    if shape.is_none_or(|shape| shape.name == grammar::FILE.name)
                        && block.ident.starts_with("variable") => {}
                // Within `config` and `policy`, Nomad takes it for a block like any other.
                Structure::Block(block) if block.has_ident("dynamic") && shape.is_some() => {
                    self.dynamic(block, shape, &mut entries)
                }
                Structure::Block(block)
                    if self.admits(shape, &block.ident, span(&block.ident), true) =>
                {
                    let labels = block
                        .labels
                        .iter()
                        .map(|label| hcl::Value::Text(label.as_str().into()).to_node(span(label)));
                    entries.push(self.block(
                        &block.ident,
                        span(&block.ident),
                        labels.collect(),
                        &block.body,
                        shape,
                    ));
                }
                Structure::Block(_) => {}
            }
        }
        let mut seen = HashSet::new();
        for Entry { key, key_span, node } in &entries {
            let is_single = shape.is_some_and(|shape| !shape.allows_several(key));
            if is_single && !matches!(node.value, Value::Unknown) && !seen.insert(key) {
                let diagnostic =
                    Diagnostic::error("duplicate-key", "", format!("`{key}` is written twice"));
                self.report.add(*key_span, diagnostic.help("keep one of them"));
            }
        }
        entries
    }

    fn block(
        &self,
        kind: &str,
        at: Span,
        labels: Vec<Node<'static>>,
        body: &Body,
        outer: Option<&Shape>,
    ) -> Entry<'static> {
        let shape = outer.and_then(|outer| outer.inner(kind));
        if let Some(shape) = shape.filter(|shape| labels.len() != usize::from(shape.has_label)) {
            let needs = if shape.has_label { "one label, its name" } else { "no label" };
            self.report
                .add(at, Diagnostic::error("syntax", "", format!("a `{kind}` block has {needs}")));
        }
        let label = labels.into_iter().next().map(|node| Entry {
            key: LABEL.into(),
            key_span: node.span,
            node,
        });
        let value = match self.scope.spend(kind.len()) {
            Ok(()) => Value::Map(label.into_iter().chain(self.body(body, shape)).collect()),
            Err(_) => Value::Unknown,
        };
        Entry { key: kind.to_owned().into(), key_span: at, node: Node { span: at, value } }
    }

    /// Where it is not known how many blocks there are, one unknown value stands for them.
    fn dynamic(&self, block: &Block, shape: Option<&Shape>, entries: &mut Vec<Entry<'static>>) {
        let attribute = |key| block.body.get_attribute(key).map(|attribute| &attribute.value);
        let parts =
            (block.labels.first(), attribute("for_each"), block.body.get_blocks("content").next());
        let (Some(kind), Some(collection), Some(content)) = parts else {
            let message = "a `dynamic` block needs a label, `for_each` and `content`";
            return self
                .report
                .add(span(&block.ident), Diagnostic::error("missing-key", "", message));
        };
        let (kind, at) = (kind.as_str(), span(kind));
        if !self.admits(shape, kind, at, true) {
            return;
        }
        let unknown = || Entry {
            key: kind.to_owned().into(),
            key_span: at,
            node: Node { span: at, value: Value::Unknown },
        };
        let Some(pairs) = self.known(collection).and_then(|value| value.pairs().ok()) else {
            return entries.push(unknown());
        };
        let iterator = attribute("iterator")
            .and_then(Expression::as_variable)
            .map_or(kind, |name| name.as_str());
        for (key, value) in pairs {
            if self.scope.is_exhausted() {
                return entries.push(unknown());
            }
            let pair = hcl::Value::Map(
                BTreeMap::from([("key".into(), key), ("value".into(), value)]).into(),
            );
            entries.push(self.scope.with([(iterator.to_owned(), pair)], || {
                let labels = attribute("labels").map(|labels| self.node(labels).items().to_vec());
                self.block(kind, at, labels.unwrap_or_default(), &content.body, shape)
            }));
        }
    }

    /// Reports a key that does not belong here, or not in this form.
    fn admits(&self, shape: Option<&Shape>, key: &str, at: Span, is_block: bool) -> bool {
        let Some(shape) = shape else { return true };
        let as_attribute = shape.attributes().any(|name| name == key);
        let as_block = shape.blocks().any(|name| name == key);
        let diagnostic = match (is_block, as_attribute, as_block) {
            (true, _, true) | (false, true, _) => return true,
            (false, _, true) => {
                let message =
                    format!("only HCL1 allowed `=` after the name of a block, such as `{key}`");
                Diagnostic::error("hcl1-syntax", "", message).help("remove the `=`")
            }
            (true, true, _) => Diagnostic::error("syntax", "", format!("`{key}` is an attribute"))
                .help(format!("write `{key} = ...`")),
            (_, false, false) => {
                let known: Vec<_> = shape.attributes().chain(shape.blocks()).collect();
                let homes = grammar::homes(key)
                    .iter()
                    .map(|home| format!("`{home}`"))
                    .collect::<Vec<_>>()
                    .join(" or ");
                let elsewhere = [(homes.as_str(), &[key][..])];
                unknown_key(
                    key,
                    Keys {
                        elsewhere: &elsewhere[..usize::from(!homes.is_empty())],
                        ..Keys::only(&known)
                    },
                )
            }
        };
        self.report.add(at, diagnostic);
        false
    }

    /// The items of a list and the entries of a map keep their own places, and may be unknown singly.
    fn node(&self, expression: &Expression) -> Node<'static> {
        let at = span(expression);
        let value = match expression {
            _ if self.scope.spend(0).is_err() => Value::Unknown,
            Expression::Array(items) => {
                Value::List(items.iter().map(|item| self.node(item)).collect())
            }
            Expression::Object(entries) => {
                let entries = entries.iter().map(|(key, value)| {
                    Some(Entry {
                        key: self.scope.key(key).ok()?.to_string().into(),
                        key_span: span(key),
                        node: self.node(value.expr()),
                    })
                });
                entries.collect::<Option<_>>().map_or(Value::Unknown, Value::Map)
            }
            _ => self.known(expression).map_or(Value::Unknown, |value| value.to_node(at).value),
        };
        Node { span: at, value }
    }

    fn known(&self, expression: &Expression) -> Option<hcl::Value> {
        let value = self.scope.evaluate(expression);
        if let (Err(EvalError::Undeclared(name, at)), false) = (&value, self.is_piece) {
            self.report.add(
                *at,
                Diagnostic::error("unknown-variable", "", format!("{name} is not declared")),
            );
        }
        value.ok()
    }
}
