//! A service as `core` sees it.

use std::cmp::Reverse;
use std::sync::Arc;

use wakeline_model::{
    Generation, Instance, InstanceId, ManagedBy, Phase, RevisionNumber, Scalability, ScaleTarget,
    TemplateHash, Time, VictimOrder,
};
use wakeline_platform::clock;

use crate::cache::Cache;
use crate::housekeeping::HousekeepingTask;
use crate::key::Kind;
use crate::logs::LogPlace;
use crate::pod::{self, Pod};
use crate::target::Target;
use crate::workload_entry::{InstanceRecord, Projection, WorkloadEntry};
use crate::{readiness_gate, validate};

/// An autoscaler that has come back so often has an operator that Wakeline does not know of.
const MAX_DELETIONS: u8 = 3;
const MAX_PLACES: usize = 100_000;

/// A pod that its controller counts, and its instance unless that has ended.
#[derive(Clone, Copy)]
pub(crate) struct PodSlot<'w> {
    pub(crate) pod: &'w Pod,
    pub(crate) id: Option<InstanceId>,
}

impl Cache {
    pub(crate) fn project_service(&self, watch: &WorkloadEntry) -> Projection {
        let family = &watch.family;
        let now = clock::wall();
        let mut projection = Projection::default();
        let counted = |counted: ScaleTarget| Some(ManagedBy::Platform(counted.into()));
        if matches!(family.kind, Kind::Other(_))
            && self.fetched.get(family).is_none_or(|fetched| fetched.outcome.is_none())
        {
            return projection;
        }
        if let Some(obstacle) = validate::obstacle(self, watch.workload(), family) {
            return Projection {
                control: counted(ScaleTarget::empty(Scalability::Absent(obstacle.message.into()))),
                ..projection
            };
        }
        let mut places = Vec::new();
        for pod in self.pods(family) {
            let lives = lives(watch, pod, now);
            let live = lives.first().filter(|life| !life.has_ended());
            places.extend(
                pod.is_active()
                    .then_some(PodSlot { pod, id: live.map(|record| record.instance.id) }),
            );
            if pod.is_deleted && !watch.is_adopted() {
                let launched = lives.first().filter(|life| life.instance.launched.is_some());
                projection
                    .chores
                    .extend(launched.map(|life| HousekeepingTask::KeepLog(life.instance.id)));
            }
            projection.lives.extend(lives);
        }
        let Some(target) = self.target(family) else {
            return Projection {
                control: counted(ScaleTarget::empty(Scalability::Open)),
                ..projection
            };
        };
        if !watch.is_adopted() {
            readiness_gate::pace(watch, target, &places, &mut projection);
        }

        let is_current =
            |place: &&PodSlot<'_>| watch.is_adopted() || place.pod.revision() == target.revision;
        let stuck: Vec<_> =
            places.iter().filter(is_current).filter(|slot| slot.pod.stuck().is_some()).collect();
        let unhealthy: Vec<_> =
            stuck.iter().filter_map(|slot| Some((slot, slot.pod.fatal_reason(now)?))).collect();
        let gave_up = unhealthy
            .first()
            .map(|(_, why)| Scalability::GaveUp(format!("a pod cannot start: {why}").into()));
        let pending_reason =
            places.iter().find_map(|slot| slot.pod.pending_reason()).filter(|_| gave_up.is_none());
        projection.is_unsettled = unhealthy.len() < stuck.len();
        projection.engine_messages =
            target.complaint.clone().into_iter().chain(pending_reason.map(Arc::from)).collect();
        if watch.workload().route.is_some()
            && target.discovered.as_ref().is_some_and(|found| found.selector.is_empty())
        {
            projection.engine_messages.push(
                format!("the /scale of {family} has no selector, so its pods cannot be found")
                    .into(),
            );
        }

        projection
            .engine_messages
            .extend(places.iter().find_map(|place| missing_port(watch, place.pod)));
        let lost_in_sleep = target.deletes_claims.then_some("its claims, by `whenScaled: Delete`");
        let (order, victim_order) = order(target, &places);
        // A scale call to 0 leaves no manager behind.
        let is_unsigned =
            target.replicas == 0 && watch.scaling.written.is_none_or(|(_, count)| count > 0);
        projection.control = counted(ScaleTarget {
            current: target.replicas,
            generation: Generation(target.generation),
            template: TemplateHash(target.template_digest),
            deployed: target.revision,
            lost_in_sleep,
            slots: order,
            victim_order,
            writer: target.writer.clone().or(is_unsigned.then(|| "someone's scale call".into())),
            unhealthy: unhealthy.iter().filter_map(|(place, _)| place.id).collect(),
            ..ScaleTarget::empty(
                self.other_scaler(watch, &mut projection).or(gave_up).unwrap_or(Scalability::Open),
            )
        });
        projection
    }

    /// Two that set one count would undo each other's work without end.
    fn other_scaler(
        &self,
        watch: &WorkloadEntry,
        projection: &mut Projection,
    ) -> Option<Scalability> {
        let family = &watch.family;
        let left_to = |other: &dyn std::fmt::Display| {
            Scalability::Absent(format!("{family} is left alone, since {other} scales it").into())
        };
        let rivals = self
            .watchers
            .get(family)?
            .iter()
            .filter_map(|id| self.watches.get(id))
            .filter(|entry| self.holds(entry));
        let first = rivals.min_by_key(|entry| (entry.is_adopted(), entry.document().is_some()))?;
        if first.workload().id != watch.workload().id {
            return Some(left_to(&format!("the workload {}", first.workload().id)));
        }
        let (kedas, foreign): (Vec<_>, Vec<_>) =
            self.autoscalers(family).partition(|(_, autoscaler)| {
                autoscaler.is_kedas
                    && watch.document().is_some()
                    && watch.autoscalers_deleted < MAX_DELETIONS
            });
        projection
            .chores
            .extend(kedas.iter().map(|(key, _)| HousekeepingTask::Delete((*key).clone())));
        let deletion = kedas
            .first()
            .map(|(key, _)| Scalability::Settling(format!("the deletion of {key}").into()));
        foreign.first().map(|(key, _)| left_to(key)).or(deletion)
    }
}

/// The places in the order in which their controller keeps them.
fn order(target: &Target, places: &[PodSlot<'_>]) -> (Vec<Option<InstanceId>>, VictimOrder) {
    let is_mixed = places.windows(2).any(|pair| pair[0].pod.owner != pair[1].pod.owner);
    let is_set = |slot: &PodSlot<'_>| {
        slot.pod.family.as_ref().is_some_and(|family| family.kind == Kind::StatefulSet)
    };
    if !is_mixed && places.first().is_some_and(is_set) {
        let index = |slot: &PodSlot<'_>| {
            slot.pod
                .ordinal()?
                .checked_sub(target.first_ordinal)
                .filter(|index| *index < MAX_PLACES)
        };
        let mut ordered =
            vec![None; places.iter().filter_map(index).max().map_or(0, |last| last + 1)];
        places
            .iter()
            .filter_map(|slot| Some((index(slot)?, slot.id)))
            .for_each(|(index, id)| ordered[index] = id);
        return (ordered, VictimOrder::Fixed);
    }
    let mut places = places.to_vec();
    places.sort_by_key(|slot| Reverse((slot.pod.rank(), slot.id.is_some())));
    let victim_order = if is_mixed {
        VictimOrder::Unknown("its rollout".into())
    } else {
        VictimOrder::Hinted(
            places.iter().take_while(|slot| slot.pod.rank() == places[0].pod.rank()).count(),
        )
    };
    (places.iter().map(|slot| slot.id).collect(), victim_order)
}

/// The port that requests go to. It is never guessed, since a wrong one may lead around a sidecar.
fn port(watch: &WorkloadEntry, pod: &Pod) -> Option<u16> {
    let run = &watch.workload().run;
    match (run.port, &run.port_name) {
        // An own pod of an earlier revision may have another port than the workload has now.
        _ if !watch.is_adopted() => pod.first_port(),
        (Some(number), _) => Some(number.get()),
        (None, Some(name)) => pod.port_named(name.as_str()),
        (None, None) => pod.only_port(),
    }
}

fn missing_port(watch: &WorkloadEntry, pod: &Pod) -> Option<Arc<str>> {
    let workload = watch.workload();
    if workload.route.is_none() || port(watch, pod).is_some() {
        return None;
    }
    let lack = match &workload.run.port_name {
        Some(name) => format!("has no port named {name}"),
        None => "does not have just one port, and `run.port` names none".to_owned(),
    };
    Some(format!("{} gets no requests, since it {lack}", pod.key).into())
}

/// The latest first.
fn lives(watch: &WorkloadEntry, pod: &Pod, now: Time) -> Vec<InstanceRecord> {
    let workload = watch.workload();
    let port = port(watch, pod);
    let Some(main) = pod.main(port) else { return Vec::new() };
    let (latest, before) = pod.lives(main, now);
    let was_ready =
        pod.is_ready() || watch.lives.get(&latest.id).is_some_and(|record| record.was_ready);
    // From when the kubelet has first said Ready, its word counts. Until then it may only be slow to ask.
    let check = match watch.is_adopted() {
        _ if was_ready => pod.is_ready().then_some(None),
        false => Some(None),
        true => pod.eager_check(main).filter(|_| workload.route.is_some()),
    };
    let life = |pod::InstanceRecord { id, launched, ending }, is_previous| {
        let instance = Instance {
            id,
            revision: pod.revision().unwrap_or(RevisionNumber(0)),
            trigger: None,
            address: port.and_then(|port| pod.address(port)),
            is_forwarded: false,
            is_unhealthy: check.is_none(),
            check: check.clone().flatten().map(Arc::new),
            // A virtual node may say Ready and nothing of the containers.
            launched: launched.or(was_ready.then_some(pod.created)),
            phase: ending
                .map_or(if pod.is_deleted { Phase::Stopping } else { Phase::Live }, Phase::Ended),
        };
        let log = launched.map(|_| LogPlace {
            pod: pod.key.clone(),
            container: main.name.as_str().into(),
            is_previous,
        });
        InstanceRecord { was_ready, ..InstanceRecord::new(instance, &pod.key, log) }
    };
    [Some(life(latest, false)), before.map(|earlier| life(earlier, true))]
        .into_iter()
        .flatten()
        .collect()
}
