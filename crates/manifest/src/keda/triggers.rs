//! `triggers`, and where KEDA's keys and defaults differ from the native ones.

use wakeline_core::{
    Kind, Level, Objection, Resource, Restraint, Setting, Settings, Signal, TriggerType,
};

use super::auth::{self, Parameters};
use super::pod::Pod;
use super::{Cluster, Object};
use crate::field::{Field, Keys, stray_key};
use crate::triggers::{self, FROM_ENV, TriggerPlace, Triggers};
use crate::values::{self, one_of};

const KEYS: &[&str] =
    &["type", "name", "metadata", "metricType", "useCachedMetrics", "authenticationRef"];
/// KEDA has ignored it for years, and many files still have it.
const LEFTOVER: &str = "metricName";

pub(super) struct Reader<'a, 'c> {
    pub(super) owner: Object<'a>,
    pub(super) cluster: &'c Cluster<'a>,
    pub(super) pod: Option<&'c Pod<'a, 'c>>,
    pub(super) kind: Kind,
    pub(super) restraint: Restraint,
    pub(super) has_formula: bool,
}

impl<'a> Reader<'a, '_> {
    /// `http` is given the settings of each trigger that is the HTTP add-on's.
    pub(super) fn read(
        &self,
        spec: Field<'a>,
        mut http: impl FnMut(Field<'a>) -> Option<Signal>,
    ) -> Triggers<'a> {
        let mut triggers = Triggers::default();
        let list = spec.require("triggers");
        let items = triggers.bounded(list.map(Field::items).unwrap_or_default());
        triggers.has_unread = items.is_empty();
        if let Some(list) = list.filter(|_| items.is_empty()) {
            list.invalid("at least one is needed");
        }
        for item in items {
            let name = item
                .find("name")
                .and_then(|field| triggers.claim_name(field, values::nearest_label(field.text()?)));
            triggers.add(name, self.trigger(item, &mut http));
        }
        triggers
    }

    fn trigger(
        &self,
        item: Field<'a>,
        http: &mut impl FnMut(Field<'a>) -> Option<Signal>,
    ) -> Option<(Signal, TriggerPlace<'a>)> {
        for field in item.entries().filter(|field| !KEYS.contains(&field.key)) {
            let objection = stray_key(field.key, Keys::only(KEYS));
            let is_slip = objection.help.as_ref().is_some_and(|help| help.starts_with("did you"));
            field.object_to_key(if is_slip {
                objection
            } else {
                objection.help("a trigger's settings belong under `metadata`")
            });
        }
        let [kind, metadata] = ["type", "metadata"].map(|key| item.require(key));
        let (mut place, metadata) = (TriggerPlace::new(kind?, metadata?), metadata?);
        let signal = match place.kind.text()? {
            "cpu" | "memory" if self.kind == Kind::Job => {
                place.kind.cannot_honour(
                    "not-applicable",
                    "cpu and memory triggers do nothing for a ScaledJob",
                );
                return None;
            }
            "cpu" => self.resource(item, metadata, Resource::Cpu),
            "memory" => self.resource(item, metadata, Resource::Memory),
            "cron" => triggers::cron(warn_of_strays(metadata, triggers::CRON)),
            "external" | "external-push"
                if self.kind == Kind::Service && super::http::Routes::is_named_by(metadata) =>
            {
                http(metadata)
            }
            _ => self.polled(item, &mut place),
        };
        Some((signal?, place))
    }

    fn resource(&self, item: Field<'a>, metadata: Field<'a>, resource: Resource) -> Option<Signal> {
        warn_of_strays(metadata, &["value", "type", "containerName"]);
        if let Some(container) = metadata
            .find("containerName")
            .filter(|_| self.pod.is_none_or(|pod| pod.containers().len() > 1))
        {
            container.unsupported();
        }
        let written = item.find("metricType").or(metadata.find("type"));
        let is_share = written.and_then(|field| {
            field.parse(one_of(&[("Utilization", true), ("AverageValue", false)]))
        });
        let value = metadata.require("value")?;
        let target = match is_share.unwrap_or(true) {
            true => Level::Percent(value.parse(values::percent)?),
            false => Level::Amount(value.parse(|text| values::amount(resource, text))?),
        };
        Some(Signal::Resource { resource, target })
    }

    fn polled(&self, item: Field<'a>, place: &mut TriggerPlace<'a>) -> Option<Signal> {
        let metadata = place.settings;
        let kind = triggers::polled_type(place.kind, &["cron", "cpu", "memory"])?;
        let is_share = match (item.find("metricType"), self.kind) {
            (Some(field), Kind::Job) => field.refuse("a ScaledJob's trigger has none"),
            (field, _) => {
                field.and_then(|it| it.parse(one_of(&[("AverageValue", false), ("Value", true)])))
            }
        };
        let parameters = auth::parameters(item, self.owner, self.cluster);
        let mut settings =
            self.settings(&kind, metadata, parameters.as_ref().unwrap_or(&Parameters::new()));
        // What is missing may be among the parameters that cannot be known.
        if parameters.is_none() {
            let errors =
                (kind.check)(&settings).err().into_iter().flatten().filter(|it| !it.is_surplus);
            errors
                .filter_map(|it| Some((metadata.find(it.key)?, it.message)))
                .for_each(|(field, why)| field.invalid(why));
            return None;
        }
        for error in
            (kind.check)(&settings).err().into_iter().flatten().filter(|error| error.is_surplus)
        {
            settings.remove(error.key);
            place.of(error.key).object(Objection::warning(
                "not-applicable",
                "",
                format!("`{}`: {}", error.key, error.message),
            ));
        }
        let mut checked = triggers::check(&kind, &settings, metadata)?;
        if self.kind == Kind::Job {
            metadata.set(&mut checked.includes_in_progress, "includesInProgress", values::boolean);
        }
        place.works_at_zero = checked.works_at_zero;
        let target = triggers::target(checked.target, metadata, self.has_formula)?;
        let rule = triggers::rule(target, checked.target.activation, is_share == Some(true));
        let restraint =
            if self.has_formula { Restraint::default() } else { self.restraint.clone() };
        Some(Signal::Polled(triggers::polled(&kind, settings, &checked, rule, restraint).into()))
    }

    /// The metadata wins over a parameter, and that over a variable.
    fn settings(
        &self,
        kind: &TriggerType,
        metadata: Field<'a>,
        parameters: &Parameters<'a>,
    ) -> Settings {
        let mut given = Vec::new();
        for field in metadata.entries() {
            let Some(text) = field.as_str().map(str::trim).filter(|text| !text.is_empty()) else {
                metadata.find(field.key).and_then(Field::text);
                continue;
            };
            let Some(key) = field.key.strip_suffix(FROM_ENV) else {
                given.push((2, field.key, Setting::Text(text.to_owned()), field));
                continue;
            };
            if self.pod.is_some_and(|pod| pod.lacks_variable(text)) {
                field.object(Objection::warning(
                    "unresolved-reference",
                    "",
                    "no container has this variable",
                ));
            }
            given.extend(field.parse(triggers::variable).map(|setting| (0, key, setting, field)));
        }
        given.extend(
            parameters.iter().map(|(key, (setting, field))| (1, *key, setting.clone(), *field)),
        );
        given.sort_by_key(|(rank, ..)| *rank);

        let (mut settings, mut modes) = (Settings::new(), None);
        for (_, key, setting, field) in given {
            let text = if let Setting::Text(text) = &setting { text.as_str() } else { "?" };
            let (key, setting) = match (kind.kind, key) {
                (_, LEFTOVER | "includesInProgress") => continue,
                ("prometheus", "authModes" | "authMode") => {
                    if text.split(',').any(|mode| !["bearer", "basic"].contains(&mode.trim())) {
                        field.cannot_honour(
                            "unsupported",
                            "only the modes bearer and basic are supported",
                        );
                    }
                    modes = Some(text.to_owned());
                    continue;
                }
                ("prometheus", "token") => ("bearerToken", setting),
                (_, "timeout") if text.parse::<u32>().is_ok() => {
                    (key, Setting::Text(format!("{text}ms")))
                }
                (_, "tls") if ["enable", "disable"].contains(&text) => {
                    ("enableTLS", Setting::Text((text == "enable").to_string()))
                }
                (_, "tls") => ("enableTLS", setting),
                (_, "addresses") => ("address", setting),
                (_, "hosts") => ("host", setting),
                (_, "ports") => ("port", setting),
                _ => (key, setting),
            };
            if kind.keys.contains(&key) {
                settings.insert(key.to_owned(), setting);
            } else if !kind.lacks.contains(&key) {
                field.object(stray_key(key, Keys::only(kind.keys)).softened());
            } else if wakeline_core::parse_boolean(field.as_str().unwrap_or_default())
                != Some(false)
            {
                field.known_as(key, field).unsupported();
            }
        }
        if kind.kind == "prometheus" {
            settings.entry("ignoreNullValues".into()).or_insert(Setting::Text("true".into()));
            for (key, mode) in
                [("bearerToken", "bearer"), ("username", "basic"), ("password", "basic")]
            {
                if !modes.as_ref().is_some_and(|modes| modes.contains(mode))
                    && settings.remove(key).is_some()
                {
                    let message =
                        format!("`{key}` is not sent, since `authModes` does not have {mode}");
                    metadata.object(Objection::warning("not-applicable", "", message));
                }
            }
        }
        settings
    }
}

/// KEDA passes over a key that it does not know.
fn warn_of_strays<'a>(metadata: Field<'a>, known: &[&str]) -> Field<'a> {
    for field in
        metadata.entries().filter(|field| !known.contains(&field.key) && field.key != LEFTOVER)
    {
        field.object_to_key(stray_key(field.key, Keys::only(known)).softened());
    }
    metadata
}
