//! The status of each of KEDA's kinds, in KEDA's own terms.

use serde_json::{Value, json};
use wakeline_model::{
    AwakeCause, DocumentId, Evidence, ManagedBy, MissingData, Reason, Scalability, Signal, State,
    Status, Vote,
};
use wakeline_platform::AdmissionResult;

use crate::cache::Cache;
use crate::keda::{KedaObject, items};
use crate::key::{Key, Kind};
use crate::ownership::OwnedGroup;
use crate::workload_entry::WorkloadEntry;

const MAX_MESSAGE: usize = 1024;

/// What of a decision is worth a write. It has no figure that changes with each reading.
#[derive(PartialEq)]
pub(crate) struct Summary {
    health: Health,
    conditions: String,
    /// What keeps it in use.
    active: Option<String>,
    is_cooling: bool,
    falls_back: bool,
    paused_at: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Sound,
    SomeTriggersFail,
    AllTriggersFail,
    Obstructed,
    Refused,
}

impl Summary {
    /// `None` while there is nothing to go by.
    pub(crate) fn of(watch: &WorkloadEntry, status: &Status) -> Option<Self> {
        let workload = watch.workload();
        let signal = |name: &wakeline_model::Ident| {
            workload
                .triggers
                .iter()
                .find(|trigger| trigger.name == *name)
                .map(|trigger| &trigger.signal)
        };
        let is_unread = |vote: &Vote| {
            vote.evidence == Evidence::MissingData(MissingData::Unread)
                && matches!(signal(&vote.trigger), Some(Signal::Polled(_)))
        };
        if status.reason == Reason::EngineUnavailable || status.votes.iter().any(is_unread) {
            return None;
        }
        let fails = |vote: &&Vote| matches!(&vote.evidence, Evidence::MissingData(why) | Evidence::Fallback(why) if *why != MissingData::Unread);
        let health = match status.votes.iter().filter(fails).count() {
            _ if matches!(&watch.control, Some(ManagedBy::Platform(target)) if matches!(target.scalability, Scalability::Absent(_))) => {
                Health::Obstructed
            }
            0 => Health::Sound,
            failing if failing < status.votes.len() => Health::SomeTriggersFail,
            _ => Health::AllTriggersFail,
        };
        // Requests come and go, so they count for as long as they keep it above its minimum.
        let voter = status.votes.iter().find(|vote| {
            vote.active && !matches!(signal(&vote.trigger), None | Some(Signal::Http { .. }))
        });
        let is_above = status.desired > workload.scale.min;
        let voter = voter.map(|vote| AwakeCause::Trigger(vote.trigger.clone()).to_string());
        Some(Self {
            health,
            conditions: Vec::from_iter(status.conditions.iter().map(ToString::to_string))
                .join("; "),
            active: voter.or((is_above && workload.route.is_some())
                .then(|| "requests, or has been lately".into())),
            is_cooling: is_above && workload.kind == wakeline_model::Kind::Service,
            falls_back: status
                .votes
                .iter()
                .any(|vote| matches!(vote.evidence, Evidence::Fallback(_))),
            paused_at: (status.state == State::Paused).then_some(status.desired),
        })
    }
}

/// Whether the last controller to read the object took it.
pub(crate) fn was_accepted(status: &Value) -> bool {
    let reason = condition(status, "Ready")["reason"].as_str();
    reason.is_some_and(|reason| !reason.ends_with("CheckFailed") && reason != "CreateError")
}

fn condition<'s>(status: &'s Value, name: &str) -> &'s Value {
    items(&status["conditions"]).find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// How the workload that an object belongs to stands.
struct Verdict<'w> {
    health: Health,
    message: String,
    watch: Option<&'w WorkloadEntry>,
}

impl Cache {
    /// The fields of its status that differ from what they should be. `None` if none does, or if the
    /// object is not Wakeline's to describe.
    pub(crate) fn status_change(&self, key: &Key, object: &KedaObject, now: &str) -> Option<Value> {
        let holdings = self.holdings.of_member.get(key).into_iter().flatten();
        let mut holdings = holdings.filter_map(|name| self.holdings.all.get_key_value(name));
        if self.holdings.keda_runs
            && !holdings
                .clone()
                .any(|(_, group)| group.primary == *key || group.folded.as_ref() == Some(key))
        {
            return None;
        }
        let before = object.status();
        let spec = &object.whole()["spec"];
        let refusal = |message| Verdict { health: Health::Refused, message, watch: None };
        let mut status = match &key.kind {
            Kind::Authentication | Kind::ClusterAuthentication => {
                let users = |kind| {
                    let all = holdings.clone().filter(|(_, group)| group.primary.kind == kind);
                    Some(Vec::from_iter(all.map(|(_, group)| &*group.primary.name)).join(","))
                        .filter(|names| !names.is_empty())
                };
                json!({"scaledobjects": users(Kind::ScaledObject), "scaledjobs": users(Kind::ScaledJob)})
            }
            kind => {
                let verdict = match (holdings.next(), self.holdings.rivals.get(key)) {
                    (Some((name, holding)), _) => self.verdict(name, holding)?,
                    (None, Some(first)) => {
                        refusal(format!("{first} has the same target, and is older [two-scalers]"))
                    }
                    (None, None) if *kind == Kind::InterceptorRoute => {
                        refusal("no ScaledObject names it, so it routes nothing".into())
                    }
                    (None, None) => return None,
                };
                match kind {
                    Kind::ScaledObject | Kind::ScaledJob => {
                        self.of_scaler(kind, spec, &before, &verdict, now)
                    }
                    _ => of_route(kind, object, spec, &before, &verdict, now),
                }
            }
        };
        status.as_object_mut()?.retain(|field, value| before[field] != *value);
        Some(status).filter(|status| *status != json!({}))
    }

    /// `None` until it has been read and decided on.
    fn verdict(&self, document: &DocumentId, holding: &OwnedGroup) -> Option<Verdict<'_>> {
        let AdmissionResult { is_accepted, findings } = self.backlog.reviews.get(document)?;
        let family = self
            .keda(&holding.primary)?
            .declared
            .target
            .as_ref()
            .map_or(&holding.primary, |(key, _)| key);
        let mut watches =
            self.watchers.get(family).into_iter().flatten().filter_map(|id| self.watches.get(id));
        let watch = watches.find(|entry| entry.document().is_some_and(|name| **name == *document));
        let mut parts = findings.clone();
        let health = match (is_accepted, watch.and_then(|entry| entry.summary.as_ref())) {
            (true, summary) => {
                parts.splice(
                    ..0,
                    Some(summary?.conditions.clone()).filter(|conditions| !conditions.is_empty()),
                );
                summary?.health
            }
            (false, summary) => {
                parts.extend(
                    summary.map(|_| "the last version that was accepted is still in effect".into()),
                );
                Health::Refused
            }
        };
        let message = if parts.is_empty() { "Wakeline scales it".into() } else { parts.join("; ") };
        Some(Verdict { health, message: shortened(message), watch })
    }

    fn of_scaler(
        &self,
        kind: &Kind,
        spec: &Value,
        before: &Value,
        verdict: &Verdict<'_>,
        now: &str,
    ) -> Value {
        let name = kind.name();
        let summary = verdict.watch.and_then(|entry| entry.summary.as_ref());
        let state = |r#type: &str, status: &str, reason: &str, message: &str| json!({"type": r#type, "status": status, "reason": reason, "message": message});
        let (is_ready, why) = match verdict.health {
            Health::Sound => ("True", format!("{name}Ready")),
            Health::SomeTriggersFail => ("Unknown", "PartialTriggerError".into()),
            Health::AllTriggersFail => ("False", "TriggerError".into()),
            Health::Obstructed => ("False", "ErrorGettingCurrentReplicas".into()),
            Health::Refused => ("False", format!("{name}CheckFailed")),
        };
        let active = match summary {
            None => state("Active", "Unknown", "UnknownState", "it is not being scaled"),
            Some(Summary { active: Some(cause), .. }) => {
                state("Active", "True", "ScalerActive", &format!("in use by {cause}"))
            }
            Some(Summary { is_cooling: true, .. }) => state(
                "Active",
                "False",
                "ScalerCooldown",
                "no trigger is active, and it is cooling down",
            ),
            Some(_) => state("Active", "False", "ScalerNotActive", "no trigger is active"),
        };
        let fallback = if summary.is_some_and(|summary| summary.falls_back) {
            state("Fallback", "True", "FallbackExists", "a failing trigger votes by the fallback")
        } else {
            state("Fallback", "False", "NoFallbackFound", "no trigger votes by the fallback")
        };
        let paused_at = summary.and_then(|summary| summary.paused_at);
        let paused = match paused_at {
            // KEDA goes by this condition when its annotation is taken off again.
            _ if self.holdings.keda_runs => state(
                "Paused",
                "True",
                &format!("{name}Paused"),
                "paused for KEDA, and taken over by Wakeline",
            ),
            Some(_) => state("Paused", "True", &format!("{name}Paused"), "it is paused"),
            None => state("Paused", "False", &format!("{name}Unpaused"), "it is not paused"),
        };
        let has_turned =
            (active["status"] == "True") != (condition(before, "Active")["status"] == "True");
        // KEDA counts its cooldown from this time, if the object is handed back.
        let minute = |time: &str| time.rsplit_once(':').map(|(minute, _)| minute.to_owned());
        let is_stale = self.holdings.keda_runs
            && active["status"] == "True"
            && before["lastActiveTime"].as_str().and_then(minute) != minute(now);
        let mut status = json!({
            "conditions": [state("Ready", is_ready, &why, &verdict.message), active, fallback, paused],
            "lastActiveTime": if has_turned || is_stale { json!(now) } else { before["lastActiveTime"].clone() },
            "triggersTypes": distinct(items(&spec["triggers"]).map(|trigger| &trigger["type"])),
            "authenticationsTypes": distinct(items(&spec["triggers"]).map(|trigger| &trigger["authenticationRef"]["name"])),
        });
        if *kind == Kind::ScaledObject {
            let (version, kind, _) = target(spec);
            status["scaleTargetKind"] = format!("{version}.{kind}").into();
            status["hpaName"] = Value::Null;
            status["pausedReplicaCount"] = paused_at.into();
            let original = verdict.watch.and_then(|entry| entry.scaling.original).map(u64::from);
            status["originalReplicaCount"] =
                before["originalReplicaCount"].as_u64().or(original).into();
        }
        status
    }
}

fn of_route(
    kind: &Kind,
    object: &KedaObject,
    spec: &Value,
    before: &Value,
    verdict: &Verdict<'_>,
    now: &str,
) -> Value {
    let (is_ready, reason) = if verdict.health == Health::Refused {
        ("False", "CreateError")
    } else {
        ("True", "Reconciled")
    };
    let last = condition(before, "Ready");
    let since =
        last["lastTransitionTime"].as_str().filter(|_| last["status"] == is_ready).unwrap_or(now);
    let mut status = json!({"conditions": [{
        "type": "Ready",
        "status": is_ready,
        "reason": reason,
        "message": verdict.message,
        "observedGeneration": object.declared.generation,
        "lastTransitionTime": since,
    }]});
    if *kind == Kind::HttpScaledObject {
        let ((version, kind, name), reference) = (target(spec), &spec["scaleTargetRef"]);
        let port = reference["portName"]
            .as_str()
            .map_or_else(|| reference["port"].to_string(), Into::into);
        status["targetWorkload"] = format!("{version}/{kind}/{name}").into();
        status["targetService"] =
            format!("{}:{port}", reference["service"].as_str().unwrap_or_default()).into();
    }
    status
}

/// Its version, kind and name.
fn target(spec: &Value) -> (&str, &str, &str) {
    let part = |key: &str, usual| spec["scaleTargetRef"][key].as_str().unwrap_or(usual);
    (part("apiVersion", "apps/v1"), part("kind", "Deployment"), part("name", ""))
}

fn distinct<'v>(values: impl Iterator<Item = &'v Value>) -> Option<String> {
    let mut all = Vec::new();
    for text in values.filter_map(Value::as_str) {
        all.extend(Some(text).filter(|text| !all.contains(text)));
    }
    Some(all.join(",")).filter(|joined| !joined.is_empty())
}

pub(crate) fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    message
}
