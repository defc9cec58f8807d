//! What all objects have. Here and in each kind's module, only the fields that are used are read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use wakeline_model::Time;

use crate::key::{Key, Kind};

pub(crate) type StringMap = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub(crate) metadata: Meta,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) generation: u64,
    pub(crate) creation_timestamp: Option<Timestamp>,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    pub(crate) labels: StringMap,
    pub(crate) annotations: StringMap,
    pub(crate) owner_references: Vec<Reference>,
    pub(crate) finalizers: Vec<String>,
    pub(crate) managed_fields: Vec<Manager>,
}

/// An owner, or a `scaleTargetRef`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub(crate) api_version: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Manager {
    pub(crate) manager: String,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    #[serde(rename = "lastTransitionTime")]
    pub(crate) since: Option<Timestamp>,
}

pub(crate) fn find<'c>(
    conditions: &'c [Condition],
    name: &str,
    status: &str,
) -> Option<&'c Condition> {
    conditions.iter().find(|condition| condition.r#type == name && condition.status == status)
}

/// A reason and its message, of which either may be empty.
pub(crate) fn explain(reason: &str, message: &str) -> String {
    let message = message.lines().next().unwrap_or_default();
    let colon = if reason.is_empty() || message.is_empty() { "" } else { ": " };
    format!("{reason}{colon}{message}")
}

impl Meta {
    pub(crate) fn key(&self, kind: Kind) -> Key {
        Key::new(kind, &self.namespace, &self.name)
    }

    pub(crate) fn created(&self) -> Time {
        self.creation_timestamp.map(Time::from).unwrap_or_default()
    }

    pub(crate) fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    pub(crate) fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub(crate) fn owner(&self, kind: &str) -> Option<&str> {
        let owner = self.owner_references.iter().find(|owner| owner.kind.as_deref() == Some(kind));
        owner.map(|owner| &*owner.name)
    }
}

impl Manager {
    pub(crate) fn has_replicas(&self) -> bool {
        self.fields.spec.contains_key("f:replicas")
    }
}

impl Reference {
    pub(crate) fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or("Deployment")
    }

    pub(crate) fn target(&self, namespace: &str) -> Key {
        let kind = match self.api_version.as_ref().and_then(|version| version.split_once('/')) {
            Some((group, _)) => Kind::of_target(&format!("{}.{group}", self.kind())),
            None => Kind::of_target(self.kind()),
        };
        Key::new(kind, namespace, &self.name)
    }
}
