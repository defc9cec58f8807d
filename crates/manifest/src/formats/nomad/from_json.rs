//! Converts a job in JSON, in the API's form or in HCL's, to the tree that a job file gives.

use std::borrow::Cow;

use super::grammar::{self, BlockSchema, LABEL, LIVE};
use crate::syntax::tree::{Entry, Node, Value};

/// The API's names that differ from the job file's in more than letter case.
const RENAMED: &[(&str, &str)] = &[
    ("TaskGroups", "group"),
    ("Tasks", "task"),
    ("Services", "service"),
    ("Checks", "check"),
    ("Networks", "network"),
    ("DynamicPorts", "port"),
    ("ReservedPorts", "port"),
    ("Templates", "template"),
    ("Artifacts", "artifact"),
    ("VolumeMounts", "volume_mount"),
    ("RestartPolicy", "restart"),
    ("ReschedulePolicy", "reschedule"),
    ("ParameterizedJob", "parameterized"),
    ("PortLabel", "port"),
    ("MemoryMB", "memory"),
    ("Value", "static"),
    ("Spec", "cron"),
    ("Specs", "crons"),
];

/// Returns the job's tree, or `None` if the document is not a job.
pub(crate) fn from_json<'t>(document: &Node<'t>) -> Option<Node<'t>> {
    let api = document.get("Job").or(document.get("TaskGroups").and(Some(document)));
    let entries = match api.filter(|job| !job.entries().is_empty()) {
        Some(job) => {
            let live = document.entries().iter().filter(|entry| entry.key == LIVE).cloned();
            live.chain([api_block("job".into(), job, grammar::FILE.inner("job")?)]).collect()
        }
        None => {
            let jobs = document.entries().iter().filter(|entry| entry.key == "job");
            let jobs: Vec<_> = jobs
                .flat_map(|entry| hcl_blocks(entry, true, grammar::FILE.inner("job")))
                .collect();
            if !jobs.iter().any(|job| job.node.get("group").or(job.node.get("task")).is_some()) {
                return None;
            }
            jobs
        }
    };
    Some(Node { span: document.span, value: Value::Map(entries.into()) })
}

fn api_block<'t>(kind: Cow<'t, str>, node: &Node<'t>, schema: &BlockSchema) -> Entry<'t> {
    let label = ["ID", "Name", "Label"]
        .into_iter()
        .filter_map(|key| node.get(key))
        .find(|name| name.as_str().is_some());
    let label = if schema.has_label { label } else { None };
    let label =
        label.map(|node| Entry { key: LABEL.into(), key_span: node.span, node: node.clone() });
    let key_span = label.as_ref().map_or(node.span, |label| label.key_span);
    let mut entries = Vec::from_iter(label);
    for entry in node.entries().iter().filter(|entry| !matches!(entry.node.value, Value::Null(_))) {
        let renamed = RENAMED
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&entry.key))
            .map(|(_, key)| *key);
        let is_same = |known: &&str| known.replace('_', "").eq_ignore_ascii_case(&entry.key);
        let Some(key) =
            renamed.or_else(|| schema.attributes().chain(schema.blocks()).find(is_same))
        else {
            continue;
        };
        let entry = Entry { key: key.into(), ..entry.clone() };
        match schema.inner(key) {
            Some(inner) => entries
                .extend(entry.node.items().iter().map(|item| api_block(key.into(), item, inner))),
            None if key == "policy" => entries.extend(hcl_blocks(&entry, false, None)),
            None => entries.push(entry),
        }
    }
    Entry { key: kind, key_span, node: Node { span: node.span, value: Value::Map(entries.into()) } }
}

/// Converts blocks in HCL's JSON, where a label is a key, and a list may stand wherever one block
/// may. With no `schema`, the entry is a scaling policy or a part of one.
fn hcl_blocks<'t>(
    entry: &Entry<'t>,
    has_label: bool,
    schema: Option<&BlockSchema>,
) -> Vec<Entry<'t>> {
    let block = |label: Option<&Entry<'t>>, body: &Node<'t>| {
        let key_span = label.unwrap_or(entry).key_span;
        let label = label.map(|label| Entry {
            key: LABEL.into(),
            key_span,
            node: Node { span: key_span, value: Value::Scalar(label.key.clone()) },
        });
        let inner = body.entries().iter().flat_map(|inner| match (schema, &*inner.key) {
            (Some(schema), key) if let Some(schema) = schema.inner(key) => {
                hcl_blocks(inner, schema.has_label, Some(schema))
            }
            (Some(_), "dynamic") => {
                let kinds = inner.node.items().iter().flat_map(Node::entries);
                kinds
                    .map(|entry| Entry {
                        node: Node { span: entry.key_span, value: Value::Unknown },
                        ..entry.clone()
                    })
                    .collect()
            }
            (None, "check" | "strategy") => hcl_blocks(inner, true, None),
            (None, "target") if inner.node.as_str().is_none() => hcl_blocks(inner, true, None),
            (Some(_), "policy") | (None, "schedule") => hcl_blocks(inner, false, None),
            _ => vec![Entry { node: without_expressions(&inner.node), ..inner.clone() }],
        });
        Entry {
            key: entry.key.clone(),
            key_span,
            node: Node {
                span: body.span,
                value: Value::Map(label.into_iter().chain(inner).collect()),
            },
        }
    };
    let items = entry.node.items().iter();
    if has_label {
        items
            .flat_map(Node::entries)
            .flat_map(|entry| entry.node.items().iter().map(move |body| block(Some(entry), body)))
            .collect()
    } else {
        items.map(|body| block(None, body)).collect()
    }
}

/// Makes a string with an expression unknown. In HCL's JSON a string is a template, and Wakeline
/// evaluates only those of HCL's native syntax.
fn without_expressions<'t>(node: &Node<'t>) -> Node<'t> {
    let is_plain = |text: &str| text.split("${").skip(1).all(|name| name.starts_with("NOMAD_"));
    if node.as_str().is_none_or(is_plain) {
        node.clone()
    } else {
        Node { span: node.span, value: Value::Unknown }
    }
}
