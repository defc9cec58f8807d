//! Tells from a file's content what it is, and parses it.

use wakeline_model::Diagnostic;

use crate::field::closest;
use crate::report::Diagnostics;
use crate::tree::{Entry, Node, Span, Value};
use crate::{compose, hcl, nomad, openfaas, yaml};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DocumentKind {
    /// Compose files too, once their labels have been put in this shape.
    Native,
    Stack,
    /// An object, a `List` or a sequence of them.
    Kubernetes,
    /// In the shape of an evaluated job file, whatever its syntax was.
    Job,
    /// The configuration of nomad-autoscaler's agent.
    Autoscaler,
}

/// A file in a folder that has none of these words is someone else's, however broken it is.
const MARKS: [&str; 8] = [
    "workloads",
    "functions",
    "apiVersion",
    "job \"",
    "\"Job\"",
    "TaskGroups",
    "wakeline.enable",
    "sablier.enable",
];

pub(crate) fn has_marks(text: &str) -> bool {
    MARKS.iter().any(|mark| text.contains(mark))
}

pub(crate) fn documents<'a>(report: &Diagnostics<'a>) -> Vec<(DocumentKind, Node<'a>)> {
    let source = report.source;
    let parsed = match openfaas::as_stack(source) {
        Some(stack) => Some(vec![(Some(DocumentKind::Stack), stack)]),
        None if hcl::is_hcl(&source.text) => nomad::from_hcl(report).map(|document| vec![document]),
        None => from_yaml(report),
    };
    let is_ours = match &parsed {
        Some(documents) => documents.iter().any(|(content, _)| content.is_some()),
        None => has_marks(&source.text),
    };
    if source.is_from_folder && !is_ours {
        report.take_findings();
        return Vec::new();
    }
    if parsed.as_ref().is_some_and(Vec::is_empty) {
        let diagnostic = Diagnostic::error("empty-file", "", "this file is empty");
        report.add(Span::default(), diagnostic.help("to have no workloads, write `workloads: {}`"));
    }
    let known = |(content, node): (Option<DocumentKind>, Node<'a>)| {
        if content.is_none() {
            let message = "this is not a file that Wakeline reads";
            let help = "it reads files with `workloads`, Compose files, OpenFaaS stacks, Kubernetes objects and Nomad jobs";
            report.add(node.span, Diagnostic::error("unknown-format", "", message).help(help));
        }
        Some((content?, node))
    };
    parsed.into_iter().flatten().filter_map(known).collect()
}

fn from_yaml<'a>(report: &Diagnostics<'a>) -> Option<Vec<(Option<DocumentKind>, Node<'a>)>> {
    let source = report.source;
    let environment = |name: &str| report.options.context.environment.get(name).cloned();
    let documents = match openfaas::substituted(report, &environment) {
        Some(documents) => documents?,
        None => yaml::parse(&source.text, report)?,
    };
    let recognised = |node: Node<'a>| match nomad::from_json(&node) {
        Some(job) => (Some(DocumentKind::Job), job),
        None => match content(&node, source.is_from_folder) {
            None if let Some(native) = compose::as_native(&node, report) => {
                (Some(DocumentKind::Native), native)
            }
            content => (content, node),
        },
    };
    Some(documents.into_iter().map(recognised).collect())
}

fn content(node: &Node<'_>, is_from_folder: bool) -> Option<DocumentKind> {
    let has = |key| node.get(key).is_some();
    let is_object = |node: &Node<'_>| {
        let has = |key| node.get(key).is_some();
        ["kind", "apiVersion", "metadata", "items"].into_iter().filter(|key| has(key)).count() >= 2
    };
    match &node.value {
        Value::List(items) => items.iter().any(is_object).then_some(DocumentKind::Kubernetes),
        _ if is_object(node) => Some(DocumentKind::Kubernetes),
        _ if has("workloads") || node.entries().iter().any(is_misspelt_heading) => {
            Some(DocumentKind::Native)
        }
        // The Serverless Framework has the same two keys.
        _ if has("functions") && (!is_from_folder || openfaas::is_provider(node)) => {
            Some(DocumentKind::Stack)
        }
        _ if openfaas::is_provider(node) => Some(DocumentKind::Stack),
        // Its reader has the best advice for a misspelt or missing heading.
        Value::Map(entries) if !is_from_folder && !has("services") && !entries.is_empty() => {
            Some(DocumentKind::Native)
        }
        _ => None,
    }
}

fn is_misspelt_heading(Entry { key, node, .. }: &Entry<'_>) -> bool {
    closest(key, &["workloads"]).is_some()
        && node.entries().iter().any(|entry| entry.node.get("run").is_some())
}
