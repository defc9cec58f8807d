//! A service's labels, from a map or from a list of `KEY=VALUE`.

use wakeline_core::Objection;

use super::settings;
use crate::report::Report;
use crate::tree::{Node, Span, Value};
use crate::values;

pub(super) struct Labels(Vec<Label>);

pub(super) struct Label {
    key: String,
    pub(super) key_span: Span,
    /// `None` if it depends on a variable.
    pub(super) value: Option<String>,
    pub(super) span: Span,
}

impl Labels {
    pub(super) fn of(service: &Node<'_>) -> Self {
        let Some(labels) = service.get("labels") else { return Self(Vec::new()) };
        let label = |key: &str, key_span, value: &str, span| Label {
            key: key.trim().to_owned(),
            key_span,
            value: interpolated(value),
            span,
        };
        let mapped = labels.entries().iter().map(|it| {
            label(&it.key, it.key_span, it.node.as_str().unwrap_or_default(), it.node.span)
        });
        let listed = labels.items().iter().filter_map(|item| {
            let text = item.as_str()?;
            let (key, value) = text.split_once('=').unwrap_or((text, ""));
            Some(label(key, item.span, value, item.span))
        });
        Self(mapped.chain(listed).collect())
    }

    /// With the rest of each key.
    pub(super) fn under(&self, prefix: &str) -> impl Iterator<Item = (&str, &Label)> {
        self.0.iter().filter_map(move |label| Some((label.key.strip_prefix(prefix)?, label)))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Label> {
        self.0.iter().rfind(|label| label.key == key)
    }

    /// Our own label decides, where there are both. One that depends on a variable may be true.
    pub(super) fn opt_in(&self, report: &Report<'_>) -> bool {
        let Some(switch) = self.get("wakeline.enable").or(self.get("sablier.enable")) else {
            if let Some((_, label)) = self.under("wakeline.").next() {
                let objection = Objection::warning(
                    "not-applicable",
                    "",
                    "without `wakeline.enable`, this label does nothing",
                );
                report.add(label.key_span, objection);
            }
            return false;
        };
        switch
            .value
            .as_deref()
            .map_or(Ok(true), |text| values::boolean(text.trim()))
            .unwrap_or_else(|problem| {
                report.add(
                    switch.span,
                    Objection::error("invalid-value", "", format!("`{}`: {problem}", switch.key)),
                );
                false
            })
    }
}

impl Label {
    /// The items of a list are parted by commas.
    pub(super) fn node(&self, is_list: bool) -> Node<'static> {
        match &self.value {
            Some(text) if is_list => settings::list(
                self.span,
                text.split(',').map(str::trim).filter(|it| !it.is_empty()),
            ),
            Some(text) => settings::scalar(self.span, text),
            None => Node { span: self.span, value: Value::Unknown },
        }
    }
}

/// `None` if Compose would fill in a variable.
pub(super) fn interpolated(text: &str) -> Option<String> {
    let starts_name =
        |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphabetic() || "{_".contains(c));
    let has_variable = text.split("$$").any(|piece| piece.split('$').skip(1).any(starts_name));
    (!has_variable).then(|| text.replace("$$", "$"))
}
