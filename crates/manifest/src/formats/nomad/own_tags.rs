//! Reads a group's `wakeline.` service tags and meta.

use super::job::{Group, Job};
use crate::formats::labels::{Label, Labels, own_settings};
use crate::syntax::field::Field;
use crate::syntax::tree::Node;

pub(super) const PREFIX: &str = "wakeline.";

pub(crate) enum Tagged {
    No,
    /// The group opts out with `wakeline.enable=false`.
    Declined,
    /// The group's settings, in the shape of a native file's workload.
    Settings(Node<'static>),
}

impl Tagged {
    pub(crate) fn of_groups(job: &Job<'_>) -> Vec<Self> {
        job.groups.iter().map(|group| Self::of(job, group)).collect()
    }

    /// Reads the tags of one group. A tag wins over the group's meta, and that wins over the job's.
    fn of(job: &Job<'_>, group: &Group<'_>) -> Self {
        let label = |field: Field<'_>, key: &str, value: Option<&str>| {
            let (key_span, span) = field.spans();
            let key = key.trim();
            let value = value.map(|value| value.trim().to_owned());
            key.starts_with(PREFIX).then(|| Label { key: key.to_owned(), key_span, value, span })
        };
        let tag = |field: Field<'_>| {
            let text = field.as_str()?;
            let (key, value) = text.split_once('=').unwrap_or((text, "true"));
            label(field, key, Some(value))
        };
        let meta = |meta: Option<Field<'_>>| {
            let entries = meta.into_iter().flat_map(Field::children);
            entries.filter_map(|entry| label(entry, entry.key, entry.as_str())).collect::<Vec<_>>()
        };
        let tags = group.services().flat_map(tags).filter_map(tag).collect();
        let mut all = Vec::<Label>::new();
        for layer in [tags, meta(group.own("meta")), meta(job.find("meta"))] {
            let inner: std::collections::HashSet<_> =
                all.iter().map(|entry| entry.key.clone()).collect();
            all.extend(layer.into_iter().filter(|label| !inner.contains(&label.key)));
        }
        let Some(span) = all.first().map(|first| first.key_span) else { return Self::No };
        let labels = Labels::from_iter(all);
        let diagnostics = group.block.diagnostics();
        if labels.get("wakeline.enable").is_none_or(|switch| switch.is_on(diagnostics)) {
            Self::Settings(own_settings(&labels, diagnostics).into_node(span))
        } else {
            Self::Declined
        }
    }
}

/// Returns a service's tags, and reports nothing if the list is not known.
pub(super) fn tags(service: Field<'_>) -> Vec<Field<'_>> {
    let list = service
        .find("tags")
        .filter(|tags| matches!(tags.value(), crate::syntax::tree::Value::List(_)));
    list.map(Field::items).unwrap_or_default()
}
