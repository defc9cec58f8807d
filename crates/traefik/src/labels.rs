//! One container's `traefik.http.` labels, in the shape that a document gives them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wakeline_model::{parse_boolean, parse_duration};

use super::grammar::{self, Shape};

const DEEPEST: usize = 16;
const MAX_LIST: usize = 100;

/// Names are in lower case, since Traefik merges those that differ only in that.
#[derive(Default)]
pub(super) struct Labels {
    pub(super) routers: BTreeMap<String, Value>,
    pub(super) middlewares: BTreeMap<String, Value>,
    /// The port of each, if it is given.
    pub(super) services: BTreeMap<String, Option<u16>>,
    /// Whether Traefik speaks HTTP/2 to it, as gRPC needs.
    pub(super) is_h2c: bool,
    /// The first label that could not be read.
    pub(super) unreadable: Option<String>,
}

impl Labels {
    pub(super) fn read(labels: &BTreeMap<String, String>) -> Self {
        let mut all = Self::default();
        for (key, text) in labels {
            let path: Vec<_> = key.splitn(DEEPEST, '.').collect();
            let lower = key.to_lowercase();
            let ["traefik", "http", heading, name, ..] = lower.split('.').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let named = match heading {
                "routers" => &mut all.routers,
                "middlewares" => &mut all.middlewares,
                "services" => {
                    let port =
                        text.parse().ok().filter(|_| lower.ends_with(".loadbalancer.server.port"));
                    all.is_h2c |= lower.ends_with(".loadbalancer.server.scheme") && text == "h2c";
                    let known = all.services.entry(name.to_owned()).or_default();
                    *known = known.or(port);
                    continue;
                }
                _ => continue,
            };
            if set(named.entry(name.to_owned()).or_insert(json!({})), heading, &path[4..], text)
                .is_none()
            {
                all.unreadable.get_or_insert_with(|| key.clone());
            }
        }
        all
    }
}

fn set(node: &mut Value, section: &str, path: &[&str], text: &str) -> Option<()> {
    let (step, rest) = path.split_first()?;
    let step = step.to_lowercase();
    let (key, index) = indexed(&step)?;
    let shape = grammar::shape(section, key).filter(|_| index.is_some() == (key == "domains"))?;
    let below = grammar::below(section, key);
    let value = match (shape, rest) {
        (Shape::Section, [_, ..]) => return set(descend(node, &step)?, below, rest, text),
        (Shape::Section, []) if grammar::may_be_empty(below) => {
            if parse_boolean(text)? {
                node.as_object_mut()?.entry(key).or_insert(json!({}));
            }
            return Some(());
        }
        (Shape::Free, [_, _, ..]) if key == "plugin" => {
            let place =
                rest.iter().try_fold(descend(node, key)?, |node, step| descend(node, step))?;
            return place.is_null().then(|| *place = text.into());
        }
        (Shape::Free, [name]) if key != "plugin" => {
            let value = if key == "statusrewrites" {
                text.parse::<u16>().ok()?.into()
            } else {
                text.into()
            };
            descend(node, key)?[name] = value;
            return Some(());
        }
        (Shape::Section | Shape::Free, _) | (_, [_, ..]) => return None,
        (Shape::List, []) if text.trim().is_empty() => return Some(()),
        (Shape::List, []) => {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        (Shape::Text, []) => text.into(),
        (Shape::Switch, []) => parse_boolean(text)?.into(),
        // As text, which Traefik reads exactly at any size.
        (Shape::Whole, []) => text.parse::<i64>().ok()?.to_string().into(),
        (Shape::Duration, []) => format!("{}us", parse_duration(text).ok()?.as_micros()).into(),
    };
    *descend(node, key)? = value;
    Some(())
}

/// `key`, or `key[index]`.
fn indexed(step: &str) -> Option<(&str, Option<usize>)> {
    match step.strip_suffix(']').and_then(|step| step.split_once('[')) {
        Some((key, index)) => {
            Some((key, Some(index.parse().ok().filter(|index| *index < MAX_LIST)?)))
        }
        None => Some((step, None)),
    }
}

fn descend<'v>(node: &'v mut Value, step: &str) -> Option<&'v mut Value> {
    let (key, index) = indexed(step)?;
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
pub(super) fn close_gaps(node: &mut Value) {
    match node {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(close_gaps);
        }
        Value::Object(entries) => entries.values_mut().for_each(close_gaps),
        _ => {}
    }
}
