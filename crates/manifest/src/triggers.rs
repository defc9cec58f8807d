//! Triggers, as far as all formats read them alike.

use std::collections::BTreeSet;

use wakeline_model::{
    CronWindow, Diagnostic, Formula, Ident, InvalidFormula, KeyErrorKind, Polled, Rule, Setting,
    Settings, Signal, StepLimits, Target, Trigger, TriggerType, ValidatedTrigger,
};

use crate::field::{Field, closest};
use crate::values;

pub(crate) const MOST: usize = 64;
pub(crate) const CRON: &[&str] = &["timezone", "start", "end", "desiredReplicas"];
/// As in KEDA, `passwordFromEnv: NAME` takes `password` from that variable.
pub(crate) const FROM_ENV: &str = "FromEnv";

/// KEDA's types, so that one which Wakeline lacks is not taken for a typo.
const KEDA_TYPES: &str = "activemq apache-kafka arangodb artemis-queue aws-cloudwatch aws-dynamodb \
    aws-dynamodb-streams aws-kinesis-stream aws-sqs-queue azure-app-insights azure-blob \
    azure-data-explorer azure-eventhub azure-log-analytics azure-monitor azure-pipelines azure-queue \
    azure-servicebus beanstalkd cassandra clickhouse couchdb cpu cron datadog dynatrace \
    elastic-forecast elasticsearch etcd external external-mock external-push forgejo-runner \
    gcp-cloudtasks gcp-pubsub gcp-spanner gcp-stackdriver gcp-storage github-runner graphite \
    huawei-cloudeye ibmmq influxdb kafka kubernetes-resource kubernetes-workload liiklus loki memory \
    metrics-api mongodb mssql mysql nats-jetstream new-relic nsq opensearch openstack-metric \
    openstack-swift postgresql predictkube prometheus pulsar rabbitmq redis redis-cluster \
    redis-cluster-streams redis-sentinel redis-sentinel-streams redis-streams selenium-grid \
    solace-direct-messaging solace-event-queue solarwinds solr splunk splunk-observability sumologic \
    temporal";

#[derive(Clone, Copy)]
pub(crate) struct TriggerPlace<'a> {
    /// What says which type it is.
    pub(crate) kind: Field<'a>,
    /// The map of its settings.
    pub(crate) settings: Field<'a>,
    pub(crate) works_at_zero: bool,
}

impl<'a> TriggerPlace<'a> {
    pub(crate) fn new(kind: Field<'a>, settings: Field<'a>) -> Self {
        Self { kind, settings, works_at_zero: true }
    }

    pub(crate) fn of(self, key: &str) -> Field<'a> {
        self.settings.get(key).unwrap_or(self.kind)
    }
}

/// The triggers of one workload, while they are being read.
#[derive(Default)]
pub(crate) struct Triggers<'a> {
    read: Vec<(Option<Ident>, Signal, Option<TriggerPlace<'a>>)>,
    taken: BTreeSet<Ident>,
    pub(crate) has_unread: bool,
}

impl<'a> Triggers<'a> {
    /// The items of a list, up to the bound.
    pub(crate) fn bounded(&mut self, mut items: Vec<Field<'a>>) -> Vec<Field<'a>> {
        if let Some(extra) = items.get(MOST) {
            extra.report_unsupported(
                "limit-exceeded",
                format!("a workload has at most {MOST} triggers"),
            );
            items.truncate(MOST);
        }
        items
    }

    pub(crate) fn claim_name(&mut self, field: Field<'_>, name: Ident) -> Option<Ident> {
        let is_free = self.taken.insert(name.clone());
        if !is_free {
            field.invalid("another trigger has this name");
        }
        is_free.then_some(name)
    }

    /// `None` is a trigger that could not be read.
    pub(crate) fn add(&mut self, name: Option<Ident>, read: Option<(Signal, TriggerPlace<'a>)>) {
        self.has_unread |= read.is_none();
        self.read.extend(read.map(|(signal, place)| (name, signal, Some(place))));
    }

    pub(crate) fn add_unwritten(&mut self, signal: Signal) {
        self.read.push((None, signal, None));
    }

    /// For those that depend on something that could not be read.
    pub(crate) fn forget(&mut self, depends: fn(&Signal) -> bool) {
        self.has_unread |= self.read.extract_if(.., |read| depends(&read.1)).count() > 0;
    }

    pub(crate) fn signals(&self) -> impl Iterator<Item = &Signal> {
        self.read.iter().map(|(_, signal, _)| signal)
    }

    /// Reports a formula that cannot be read, or that names a trigger which is not there.
    pub(crate) fn formula(&self, field: Field<'_>) -> Option<Formula> {
        let formula = match Formula::try_from(field.text()?.trim().to_owned()) {
            Ok(formula) => formula,
            Err(problem @ InvalidFormula::Malformed(_)) => return field.refuse(problem),
            Err(problem) => {
                field.report_unsupported("unsupported", problem);
                return None;
            }
        };
        let is_resource = |name: &Ident| {
            self.read.iter().any(|read| {
                read.0.as_ref() == Some(name) && matches!(read.1, Signal::Resource { .. })
            })
        };
        let names: Vec<_> =
            self.taken.iter().filter(|name| !is_resource(name)).map(Ident::as_str).collect();
        match formula.variables().iter().find(|variable| !names.contains(&variable.as_str())) {
            Some(stray) => {
                field.refuse(format!("no trigger that gives a value has the name `{stray}`"))
            }
            None => Some(formula),
        }
    }

    /// One with no name of its own is named after its type.
    pub(crate) fn named(mut self) -> (Vec<Trigger>, Vec<Option<TriggerPlace<'a>>>) {
        let trigger = |(name, signal, place): (Option<Ident>, Signal, _)| {
            let kind = type_of(&signal);
            let numbered = (2..).map(|number| format!("{kind}-{number}"));
            let mut candidates =
                [kind.to_owned()].into_iter().chain(numbered).flat_map(Ident::try_from);
            let name = name.or_else(|| candidates.find(|name| self.taken.insert(name.clone())))?;
            Some((Trigger { name, signal }, place))
        };
        self.read.into_iter().filter_map(trigger).unzip()
    }
}

/// As the native file writes it.
pub(crate) fn type_of(signal: &Signal) -> &str {
    match signal {
        Signal::Http { .. } => "http",
        Signal::Steps { .. } => "http-steps",
        Signal::Cron { .. } => "cron",
        Signal::Resource { resource: wakeline_model::Resource::Cpu, .. } => "cpu",
        Signal::Resource { resource: wakeline_model::Resource::Memory, .. } => "memory",
        Signal::Polled(polled) => polled.kind.as_str(),
        Signal::Formula(_) => "formula",
    }
}

/// The polled type that `field` names. `others` are the types that the format has besides.
pub(crate) fn polled_type(field: Field<'_>, others: &[&'static str]) -> Option<TriggerType> {
    let written = field.text()?;
    let types = field.report().options.trigger_types;
    if let Some(known) = types.iter().find(|known| known.kind == written) {
        return Some(*known);
    }
    if KEDA_TYPES.split(' ').any(|kind| kind == written) {
        field.report_unsupported(
            "unsupported",
            format!("this version of Wakeline has no `{written}` trigger; serve its value from a scaler of your own, and use `external`"),
        );
        return None;
    }
    let ours: Vec<_> = others.iter().copied().chain(types.iter().map(|known| known.kind)).collect();
    let all: Vec<_> = ours.iter().copied().chain(KEDA_TYPES.split(' ')).collect();
    let help = closest(written, &all).map_or_else(
        || format!("the types are {}", ours.join(", ")),
        |kind| format!("did you mean `{kind}`?"),
    );
    field.object(
        Diagnostic::error("unknown-trigger", "", format!("unknown trigger type `{written}`"))
            .help(help),
    );
    None
}

pub(crate) fn cron(settings: Field<'_>) -> Option<Signal> {
    let zone = settings.require("timezone").and_then(|field| field.parse_as("bad-schedule", owned));
    let [start, end] =
        ["start", "end"].map(|key| settings.require(key)?.parse_as("bad-schedule", owned));
    let replicas =
        settings.require("desiredReplicas").and_then(|field| field.parse(values::positive_count));
    let schedule = CronWindow { zone: zone?, start: start?, end: end? };
    if schedule.start == schedule.end {
        let message = "`end` equals `start`, so the window would never be open";
        settings.get("end")?.object(Diagnostic::error("bad-schedule", "", message));
    }
    Some(Signal::Cron { schedule: Box::new(schedule), replicas: replicas? })
}

pub(crate) fn owned<T: TryFrom<String>>(text: &str) -> Result<T, T::Error> {
    text.to_owned().try_into()
}

pub(crate) fn variable(name: &str) -> values::Parsed<Setting> {
    let valid = !name.is_empty() && !name.contains(['=', '$', ' ']);
    valid.then(|| Setting::Variable(name.to_owned())).ok_or("expected the name of a variable")
}

/// Has the type check `settings`, which stand in `map`, and reports what it finds.
pub(crate) fn check(
    kind: &TriggerType,
    settings: &Settings,
    map: Field<'_>,
) -> Option<ValidatedTrigger> {
    let report = |error: wakeline_model::KeyError| match map
        .get(error.key)
        .or_else(|| map.get(&format!("{}{FROM_ENV}", error.key)))
    {
        field if error.kind == KeyErrorKind::Unsupported => {
            field
                .unwrap_or(map)
                .report_unsupported("unsupported", format!("`{}`: {}", error.key, error.message));
        }
        Some(field) => field.invalid(error.message),
        None if settings.contains_key(error.key) => {
            map.invalid(format!("`{}`: {}", error.key, error.message))
        }
        None => drop(map.require(error.key)),
    };
    (kind.check)(settings).map_err(|errors| errors.into_iter().for_each(report)).ok()
}

/// `is_share` says that the value is one instance's share, and not a total.
pub(crate) fn rule(target: f64, activation: f64, is_share: bool) -> Rule {
    if is_share {
        Rule::Ratio { target, activation }
    } else {
        Rule::PerInstance { target, activation }
    }
}

/// The target that `map` must have, unless a formula takes the value.
pub(crate) fn target(
    Target { key, value, .. }: Target,
    map: Field<'_>,
    has_formula: bool,
) -> Option<f64> {
    value.or(has_formula.then_some(1.0)).or_else(|| map.require(key)?.refuse("a value is required"))
}

pub(crate) fn polled(
    kind: &TriggerType,
    settings: Settings,
    checked: &ValidatedTrigger,
    rule: Rule,
    step_limits: StepLimits,
) -> Polled {
    let kind = Ident::built_in(kind.kind);
    let includes_in_progress = checked.includes_in_progress;
    Polled { kind, settings, rule, step_limits, includes_in_progress }
}
