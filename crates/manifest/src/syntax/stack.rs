//! Parses an OpenFaaS stack, which is YAML with variables in it.

use super::keys::closest;
use super::substitute::{self, Environment};
use super::tree::{DiagnosticSink, Node};

/// Parses `text` as a stack, with its variables filled in.
///
/// The result is `None` if the text is not a stack, in which case the caller must discard what
/// `sink` was given. It is `Some(None)` for a stack that does not parse.
pub(crate) fn parse(
    text: &str,
    environment: Environment<'_>,
    sink: DiagnosticSink<'_>,
) -> Option<Option<Vec<Node<'static>>>> {
    let has_key = |key: &str| {
        text.match_indices(key).any(|(at, _)| text[at + key.len()..].starts_with([':', '"']))
    };
    if !has_key("functions") || !has_key("provider") {
        return None;
    }
    match substitute::parse_yaml(text, environment, sink) {
        Some(documents) if !documents.iter().any(has_openfaas_provider) => None,
        documents => Some(documents),
    }
}

pub(crate) fn has_openfaas_provider(stack: &Node<'_>) -> bool {
    let name = stack.get("provider").and_then(|provider| provider.get("name")?.as_str());
    name.is_some_and(|name| closest(name, &["openfaas", "faas"]).is_some())
}

pub(crate) fn environment_files<'n>(stack: &'n Node<'_>) -> impl Iterator<Item = &'n str> {
    let functions = stack.get("functions").into_iter().flat_map(Node::entries);
    functions
        .filter_map(|function| function.node.get("environment_file"))
        .flat_map(Node::items)
        .filter_map(Node::as_str)
}
