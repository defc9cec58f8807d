//! A workload in the native shape, built one dotted path at a time.

use std::fmt::Display;

use crate::syntax::tree::{Entry, Node, Span, Value};
use crate::syntax::values;

/// No setting lies deeper, and a label must not be able to exhaust the stack.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub(crate) struct Settings(Vec<(String, Span, Setting)>);

enum Setting {
    Value(Node<'static>),
    Map(Settings),
}

pub(crate) fn scalar(span: Span, value: impl Display) -> Node<'static> {
    Node { span, value: Value::Scalar(value.to_string().into()) }
}

pub(crate) fn list(span: Span, items: impl IntoIterator<Item: Display>) -> Node<'static> {
    Node { span, value: Value::List(items.into_iter().map(|item| scalar(span, item)).collect()) }
}

impl Settings {
    /// Sets the value at `path` if nothing is there yet, and returns whether it did.
    pub(crate) fn set(&mut self, path: &[&str], key_span: Span, node: Node<'static>) -> bool {
        let Some((key, rest)) = path[..path.len().min(MAX_DEPTH)].split_first() else {
            return false;
        };
        let index = self.0.iter().position(|(known, ..)| known == key);
        if index.is_none() && rest.is_empty() {
            self.0.push(((*key).to_owned(), key_span, Setting::Value(node)));
            return true;
        }
        let (_, _, setting) = match index {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(((*key).to_owned(), key_span, Setting::Map(Self::default()))),
        };
        match setting {
            Setting::Map(map) => map.set(rest, key_span, node),
            Setting::Value(_) => false,
        }
    }

    /// Sets the value at a dotted path, unless it is set already.
    pub(crate) fn set_default(&mut self, path: &str, span: Span, value: impl Display) {
        self.set_default_node(path, scalar(span, value));
    }

    pub(crate) fn set_default_node(&mut self, path: &str, node: Node<'static>) {
        self.set(&path.split('.').collect::<Vec<_>>(), node.span, node);
    }

    fn get(&self, path: &str) -> Option<&Setting> {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        match self.0.iter().find(|(known, ..)| known == key)? {
            (.., setting) if rest.is_empty() => Some(setting),
            (.., Setting::Map(map)) => map.get(rest),
            _ => None,
        }
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.get(path).is_some()
    }

    pub(crate) fn text(&self, path: &str) -> Option<&str> {
        match self.get(path)? {
            Setting::Value(node) => node.as_str(),
            Setting::Map(_) => None,
        }
    }

    pub(crate) fn is_on(&self, path: &str) -> bool {
        self.text(path).map(values::boolean) == Some(Ok(true))
    }

    pub(crate) fn is_off(&self, path: &str) -> bool {
        self.text(path).map(values::boolean) == Some(Ok(false))
    }

    /// Converts the settings to a tree. Labels have no lists, so triggers come as a map, by name or
    /// by number, and become a list here.
    pub(crate) fn into_node(self, span: Span) -> Node<'static> {
        let entry = |(key, key_span, setting): (String, Span, Setting)| {
            let node = match setting {
                Setting::Map(Self(triggers)) if key == "triggers" => Node {
                    span: key_span,
                    value: Value::List(triggers.into_iter().map(trigger).collect()),
                },
                Setting::Map(map) => map.into_node(key_span),
                Setting::Value(node) => node,
            };
            Entry { key: key.into(), key_span, node }
        };
        Node { span, value: Value::Map(self.0.into_iter().map(entry).collect()) }
    }
}

fn trigger((name, span, setting): (String, Span, Setting)) -> Node<'static> {
    match setting {
        Setting::Value(node) => node,
        Setting::Map(mut settings) => {
            if name.parse::<u32>().is_err() {
                settings.set_default("name", span, name);
            }
            settings.into_node(span)
        }
    }
}
