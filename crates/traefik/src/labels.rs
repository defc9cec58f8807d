//! One container's `traefik.http.` labels, in the shape that a document gives them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wakeline_model::{parse_boolean, parse_duration};

use crate::grammar::{self, Shape};

const MAX_DEPTH: usize = 16;
const MAX_LIST_LENGTH: usize = 100;

/// The routers, middlewares and services that the labels define. Names are in lower case,
/// since Traefik merges those that differ only in that.
#[derive(Default)]
pub(crate) struct Labels {
    pub(crate) routers: BTreeMap<String, Value>,
    pub(crate) middlewares: BTreeMap<String, Value>,
    /// The port of each service, if a label gives it.
    pub(crate) services: BTreeMap<String, Option<u16>>,
    /// Whether Traefik speaks HTTP/2 to it, as gRPC needs.
    pub(crate) is_h2c: bool,
    /// The first label that could not be read.
    pub(crate) unreadable: Option<String>,
}

impl Labels {
    pub(crate) fn read(labels: &BTreeMap<String, String>) -> Self {
        let mut parsed = Self::default();
        for (key, text) in labels {
            let path: Vec<_> = key.splitn(MAX_DEPTH, '.').collect();
            let lower = key.to_lowercase();
            let ["traefik", "http", heading, name, ..] = lower.split('.').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let named = match heading {
                "routers" => &mut parsed.routers,
                "middlewares" => &mut parsed.middlewares,
                "services" => {
                    let is_port = lower.ends_with(".loadbalancer.server.port");
                    let port = if is_port { text.parse().ok() } else { None };
                    parsed.is_h2c |=
                        lower.ends_with(".loadbalancer.server.scheme") && text == "h2c";
                    let known = parsed.services.entry(name.to_owned()).or_default();
                    *known = known.or(port);
                    continue;
                }
                _ => continue,
            };
            let node = named.entry(name.to_owned()).or_insert(json!({}));
            if set(node, heading, &path[4..], text).is_none() {
                parsed.unreadable.get_or_insert_with(|| key.clone());
            }
        }
        parsed
    }
}

/// Writes one label's value at `path` below `node`. Returns `None` if Traefik could not read the label.
fn set(node: &mut Value, section: &str, path: &[&str], text: &str) -> Option<()> {
    let (step, rest) = path.split_first()?;
    let step = step.to_lowercase();
    let (key, index) = split_index(&step)?;
    if index.is_some() != (key == "domains") {
        return None;
    }
    let shape = grammar::shape(section, key)?;
    let subsection = grammar::subsection(section, key);
    let value = match (shape, rest) {
        (Shape::Section, [_, ..]) => return set(descend(node, &step)?, subsection, rest, text),
        (Shape::Section, []) if grammar::may_be_empty(subsection) => {
            if parse_boolean(text)? {
                node.as_object_mut()?.entry(key).or_insert(json!({}));
            }
            return Some(());
        }
        (Shape::Map, [_, _, ..]) if key == "plugin" => {
            let leaf =
                rest.iter().try_fold(descend(node, key)?, |node, step| descend(node, step))?;
            if !leaf.is_null() {
                return None;
            }
            *leaf = text.into();
            return Some(());
        }
        (Shape::Map, [name]) if key != "plugin" => {
            let value = if key == "statusrewrites" {
                text.parse::<u16>().ok()?.into()
            } else {
                text.into()
            };
            descend(node, key)?[name] = value;
            return Some(());
        }
        (Shape::Section | Shape::Map, _) | (_, [_, ..]) => return None,
        (Shape::List, []) if text.trim().is_empty() => return Some(()),
        (Shape::List, []) => {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        (Shape::Text, []) => text.into(),
        (Shape::Boolean, []) => parse_boolean(text)?.into(),
        // It stays text, which Traefik reads exactly at any size.
        (Shape::Integer, []) => text.parse::<i64>().ok()?.to_string().into(),
        (Shape::Duration, []) => format!("{}us", parse_duration(text).ok()?.as_micros()).into(),
    };
    *descend(node, key)? = value;
    Some(())
}

/// Splits a step of the form `key` or `key[index]`.
fn split_index(step: &str) -> Option<(&str, Option<usize>)> {
    match step.strip_suffix(']').and_then(|step| step.split_once('[')) {
        Some((key, index)) => {
            Some((key, Some(index.parse().ok().filter(|index| *index < MAX_LIST_LENGTH)?)))
        }
        None => Some((step, None)),
    }
}

/// Returns the child of `node` that `step` names, and creates it if it is missing.
fn descend<'v>(node: &'v mut Value, step: &str) -> Option<&'v mut Value> {
    let (key, index) = split_index(step)?;
    if node.is_null() {
        *node = json!({});
    }
    let entry = node.as_object_mut()?.entry(key);
    let Some(index) = index else { return Some(entry.or_insert(Value::Null)) };
    let items = entry.or_insert(json!([])).as_array_mut()?;
    items.resize(items.len().max(index + 1), Value::Null);
    items.get_mut(index)
}

/// Takes out the gaps that indexes such as `[1]` and `[5]` leave in a list.
pub(crate) fn close_gaps(node: &mut Value) {
    match node {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(close_gaps);
        }
        Value::Object(entries) => entries.values_mut().for_each(close_gaps),
        _ => {}
    }
}
