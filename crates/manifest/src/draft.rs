//! A workload as a reader leaves it: with the place where each of its settings was written.

use std::sync::Arc;

use wakeline_model::{Diagnostic, Signal, Trigger, Workload};

use crate::ParsedWorkload;
use crate::field::Field;
use crate::triggers::{TriggerPlace, Triggers};

const MAX_CLAIMS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Native,
    OpenFaas,
    Keda,
    Nomad,
}

pub(crate) struct Draft<'a> {
    pub(crate) workload: Workload,
    pub(crate) format: Format,
    pub(crate) text: Option<Arc<str>>,
    /// What a finding about the whole workload points at.
    pub(crate) home: Field<'a>,
    pub(crate) places: SourceMap<'a>,
    /// For the workload's triggers, in order. A trigger that is there by default has none.
    trigger_places: Vec<Option<TriggerPlace<'a>>>,
    /// Whether some trigger is missing from the workload, for a cause that has been reported.
    pub(crate) has_unread_triggers: bool,
}

/// Where an imported file has the settings that the native file has at these dotted paths.
#[derive(Default)]
pub(crate) struct SourceMap<'a> {
    fields: Vec<(&'static str, Field<'a>)>,
    /// The values of environment variables, each known by the variable's name.
    pub(crate) variables: Vec<Field<'a>>,
    /// Settings in the native shape, which win over the file's own.
    pub(crate) overlay: Option<Field<'a>>,
}

impl<'a> SourceMap<'a> {
    /// A later place for the same key wins.
    pub(crate) fn note(
        &mut self,
        key: &'static str,
        field: Option<Field<'a>>,
    ) -> Option<Field<'a>> {
        self.fields.extend(field.map(|field| (key, field)));
        field
    }
}

impl<'a> Draft<'a> {
    /// `workload` gets its triggers here.
    pub(crate) fn new(
        format: Format,
        home: Field<'a>,
        places: SourceMap<'a>,
        mut triggers: Triggers<'a>,
        mut workload: Workload,
    ) -> Self {
        if workload.route.is_some() && triggers.signals().next().is_none() {
            triggers.add_unwritten(Signal::DEFAULT_HTTP);
        }
        if let Some(route) =
            workload.route.as_mut().filter(|route| route.keys().nth(MAX_CLAIMS).is_some())
        {
            home.report_unsupported(
                "limit-exceeded",
                format!("a route has at most {MAX_CLAIMS} pairs of host and path"),
            );
            route.matches.clear();
        }
        let has_unread_triggers = triggers.has_unread;
        let trigger_places;
        (workload.triggers, trigger_places) = triggers.named();
        Self { workload, format, text: None, home, places, trigger_places, has_unread_triggers }
    }

    /// `None` for a setting that is not in the file.
    pub(crate) fn place(&self, key: &str) -> Option<Field<'a>> {
        match self.format {
            Format::Native => self.home.follow(key).ok(),
            _ if let Some(Ok(field)) = self.places.overlay.map(|overlay| overlay.follow(key)) => {
                Some(field)
            }
            _ => {
                self.places.fields.iter().rfind(|(known, _)| *known == key).map(|(_, field)| *field)
            }
        }
    }

    /// A setting as the file spells it.
    pub(crate) fn spelling<'k>(&'k self, key: &'k str) -> &'k str {
        match (self.format, self.place(key)) {
            (Format::Native, _) => key,
            (_, Some(field)) => field.key,
            (Format::Keda, None) if key == "scale.max" => "maxReplicaCount",
            (Format::OpenFaas, None) if key == "scale.max" => "com.openfaas.scale.max",
            (_, None) => key,
        }
    }

    /// Points at the setting that the diagnostic names, or else as near to it as the file comes.
    pub(crate) fn object(&self, diagnostic: Diagnostic) {
        match (self.place(&diagnostic.key).filter(|_| !diagnostic.key.is_empty()), self.format) {
            (Some(field), _) => field.object(diagnostic),
            (None, Format::Native) => {
                self.home
                    .follow(&diagnostic.key)
                    .unwrap_or_else(|near| near)
                    .object_to_key(diagnostic);
            }
            (None, _) => self.home.object_to_key(diagnostic),
        }
    }

    /// Those that are written in the file.
    pub(crate) fn triggers(&self) -> impl Iterator<Item = (&Trigger, TriggerPlace<'a>)> {
        let placed = self.workload.triggers.iter().zip(&self.trigger_places);
        placed.filter_map(|(trigger, place)| Some((trigger, (*place)?)))
    }

    pub(crate) fn declare(self) -> ParsedWorkload {
        ParsedWorkload {
            has_default_max: self.format == Format::Native && self.place("scale.max").is_none(),
            is_kedas: self.format == Format::Keda,
            has_unread_triggers: self.has_unread_triggers,
            workload: Arc::new(self.workload),
            text: self.text,
            source: self.home.report().index,
            place: self.home.key_place(),
        }
    }
}
