//! One function as faas-cli sends it to a gateway, and as the gateway gives it back.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::source::Source;
use crate::syntax::field::Field;
use crate::syntax::tree::{Entry, Node, Span, Value};
use crate::syntax::values;

type StringMap = BTreeMap<String, String>;

/// The body of a deploy request. Its variables may hold passwords, so it has no `Debug`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deployment {
    pub service: String,
    pub image: String,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "String::is_empty")]
    pub env_process: String,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "StringMap::is_empty")]
    pub env_vars: StringMap,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<String>,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub labels: StringMap,
    #[serde(default, deserialize_with = "or_empty")]
    pub annotations: StringMap,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "StringMap::is_empty")]
    pub limits: StringMap,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "StringMap::is_empty")]
    pub requests: StringMap,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "std::ops::Not::not")]
    pub read_only_root_filesystem: bool,
    /// A password that old clients send, which is not kept.
    #[serde(default, skip_serializing)]
    pub registry_auth: Option<IgnoredAny>,
}

/// Deserializes `null` as the default, since Go writes that for an empty map.
fn or_empty<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Deployment {
    const BEGINNING: &str = r#"{"service":"#;

    /// Returns a source that is read like a stack, with nothing substituted.
    pub fn to_source(&self) -> Source {
        Source::new(&self.service, "/".into(), self.to_text())
    }

    pub(super) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("every key is text")
    }

    pub(super) fn is_in(source: &Source) -> bool {
        source.text.starts_with(Self::BEGINNING)
    }

    /// Returns what faas-cli would send for a function of a stack.
    pub(super) fn of(function: Field<'_>, image: &str, env_vars: StringMap) -> Self {
        let text = |field: Field<'_>| field.as_str().unwrap_or_default().to_owned();
        let one = |key| function.find(key).map(text).unwrap_or_default();
        let list = |key| function.list(key).into_iter().map(text).collect();
        let entries = |key| function.find(key).into_iter().flat_map(Field::children);
        let map = |key| entries(key).map(|entry| (entry.key.to_owned(), text(entry)));
        let sizes = |key| map(key).filter(|(_, size)| !size.is_empty()).collect();
        Self {
            service: function.key.to_owned(),
            image: image.to_owned(),
            namespace: one("namespace"),
            env_process: one("fprocess"),
            env_vars,
            constraints: list("constraints"),
            secrets: list("secrets"),
            labels: map("labels").collect(),
            annotations: map("annotations").collect(),
            limits: sizes("limits"),
            requests: sizes("requests"),
            read_only_root_filesystem: values::boolean(&one("readonly_root_filesystem"))
                == Ok(true),
            registry_auth: None,
        }
    }
}

/// Returns a stack with that one function, if `source` is a deployment.
pub(crate) fn as_stack(source: &Source) -> Option<Node<'static>> {
    fn node(value: Value<'static>) -> Node<'static> {
        Node { span: Span::default(), value }
    }
    fn map<K: Into<std::borrow::Cow<'static, str>>>(
        entries: impl IntoIterator<Item = (K, Node<'static>)>,
    ) -> Node<'static> {
        let entry =
            |(key, node): (K, _)| Entry { key: key.into(), key_span: Span::default(), node };
        node(Value::Map(entries.into_iter().map(entry).collect()))
    }
    if !Deployment::is_in(source) {
        return None;
    }
    let sent: Deployment = serde_json::from_str(&source.text).ok()?;
    let text = |text: String| node(Value::Scalar(text.into()));
    let texts = |texts: StringMap| map(texts.into_iter().map(|(key, value)| (key, text(value))));
    let list = |items: Vec<String>| node(Value::List(items.into_iter().map(text).collect()));
    let function = [
        ("image", text(sent.image)),
        ("namespace", text(sent.namespace)),
        ("fprocess", text(sent.env_process)),
        ("environment", texts(sent.env_vars)),
        ("constraints", list(sent.constraints)),
        ("secrets", list(sent.secrets)),
        ("labels", texts(sent.labels)),
        ("annotations", texts(sent.annotations)),
        ("limits", texts(sent.limits)),
        ("requests", texts(sent.requests)),
        ("readonly_root_filesystem", text(sent.read_only_root_filesystem.to_string())),
    ];
    let is_given = |(_, node): &(_, Node<'_>)| match &node.value {
        Value::List(items) => !items.is_empty(),
        Value::Map(entries) => !entries.is_empty(),
        _ => true,
    };
    let provider = map([("name", text("openfaas".into()))]);
    let functions = map([(sent.service, map(function.into_iter().filter(is_given)))]);
    Some(map([("provider", provider), ("functions", functions)]))
}
