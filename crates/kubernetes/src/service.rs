//! A service as `core` sees it.

use std::cmp::Reverse;
use std::sync::Arc;

use wakeline_core::{
    Control, Counted, Gate, Instance, InstanceId, Phase, Picking, RevisionNumber, Spec, Time,
    Version,
};
use wakeline_io::clock;

use crate::chores::Chore;
use crate::key::Kind;
use crate::logs::LogPlace;
use crate::pod::{self, Pod};
use crate::target::Target;
use crate::watch::{Life, Sight, Watch};
use crate::world::World;
use crate::{fitness, handover};

/// An autoscaler that has come back so often has an operator that Wakeline does not know of.
const MOST_DELETIONS: u8 = 3;
const MOST_PLACES: usize = 100_000;

/// A pod that its controller counts, and its instance unless that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Place<'w> {
    pub(crate) pod: &'w Pod,
    pub(crate) id: Option<InstanceId>,
}

impl World {
    pub(crate) fn sight_of_service(&self, watch: &Watch) -> Sight {
        let (family, now, mut sight) = (&watch.family, clock::wall(), Sight::default());
        let counted = |counted: Counted| Some(Control::Count(counted.into()));
        if matches!(family.kind, Kind::Other(_))
            && self.fetched.get(family).is_none_or(|it| it.outcome.is_none())
        {
            return sight;
        }
        if let Some(obstacle) = fitness::obstacle(self, watch.workload(), family) {
            return Sight {
                control: counted(Counted::nothing(Gate::Absent(obstacle.message.into()))),
                ..sight
            };
        }
        let mut places = Vec::new();
        for pod in self.pods(family) {
            let lives = lives(watch, pod, now);
            let live = lives.first().filter(|life| !life.has_ended());
            places.extend(
                pod.is_active().then_some(Place { pod, id: live.map(|it| it.instance.id) }),
            );
            if pod.is_deleted && !watch.is_adopted() {
                let launched = lives.first().filter(|life| life.instance.launched.is_some());
                sight.chores.extend(launched.map(|life| Chore::KeepLog(life.instance.id)));
            }
            sight.lives.extend(lives);
        }
        let Some(target) = self.target(family) else {
            return Sight { control: counted(Counted::nothing(Gate::Open)), ..sight };
        };
        if !watch.is_adopted() {
            handover::pace(watch, target, &places, &mut sight);
        }

        let is_current =
            |place: &&Place<'_>| watch.is_adopted() || place.pod.revision() == target.revision;
        let stuck: Vec<_> =
            places.iter().filter(is_current).filter(|it| it.pod.stuck().is_some()).collect();
        let condemned: Vec<_> =
            stuck.iter().filter_map(|it| Some((it, it.pod.condemnation(now)?))).collect();
        let gave_up = condemned
            .first()
            .map(|(_, why)| Gate::GaveUp(format!("a pod cannot start: {why}").into()));
        let hold_up = places.iter().find_map(|it| it.pod.hold_up()).filter(|_| gave_up.is_none());
        sight.is_unsettled = condemned.len() < stuck.len();
        sight.remarks =
            target.complaint.clone().into_iter().chain(hold_up.map(Arc::from)).collect();
        if watch.workload().route.is_some()
            && target.discovered.as_ref().is_some_and(|it| it.selector.is_empty())
        {
            sight.remarks.push(
                format!("the /scale of {family} has no selector, so its pods cannot be found")
                    .into(),
            );
        }

        sight.remarks.extend(places.iter().find_map(|place| missing_port(watch, place.pod)));
        let lost_in_sleep = target.deletes_claims.then_some("its claims, by `whenScaled: Delete`");
        let (order, picking) = order(target, &places);
        // A scale call to 0 leaves no manager behind.
        let is_unsigned =
            target.replicas == 0 && watch.scaling.written.is_none_or(|(_, count)| count > 0);
        sight.control = counted(Counted {
            current: target.replicas,
            version: Version(target.generation),
            spec: Spec(target.template_digest),
            deployed: target.revision,
            lost_in_sleep,
            places: order,
            picking,
            writer: target.writer.clone().or(is_unsigned.then(|| "someone's scale call".into())),
            condemned: condemned.iter().filter_map(|(place, _)| place.id).collect(),
            ..Counted::nothing(
                self.other_scaler(watch, &mut sight).or(gave_up).unwrap_or(Gate::Open),
            )
        });
        sight
    }

    /// Two that set one count would undo each other's work without end.
    fn other_scaler(&self, watch: &Watch, sight: &mut Sight) -> Option<Gate> {
        let family = &watch.family;
        let left_to = |other: &dyn std::fmt::Display| {
            Gate::Absent(format!("{family} is left alone, since {other} scales it").into())
        };
        let rivals = self
            .watchers
            .get(family)?
            .iter()
            .filter_map(|id| self.watches.get(id))
            .filter(|it| self.holds(it));
        let first = rivals.min_by_key(|it| (it.is_adopted(), it.document().is_some()))?;
        if first.workload().id != watch.workload().id {
            return Some(left_to(&format!("the workload {}", first.workload().id)));
        }
        let (kedas, foreign): (Vec<_>, Vec<_>) = self.autoscalers(family).partition(|(_, it)| {
            it.is_kedas && watch.document().is_some() && watch.autoscalers_deleted < MOST_DELETIONS
        });
        sight.chores.extend(kedas.iter().map(|(key, _)| Chore::Delete((*key).clone())));
        let deletion =
            kedas.first().map(|(key, _)| Gate::Settling(format!("the deletion of {key}").into()));
        foreign.first().map(|(key, _)| left_to(key)).or(deletion)
    }
}

/// The places in the order in which their controller keeps them.
fn order(target: &Target, places: &[Place<'_>]) -> (Vec<Option<InstanceId>>, Picking) {
    let is_mixed = places.windows(2).any(|pair| pair[0].pod.owner != pair[1].pod.owner);
    let is_set =
        |it: &Place<'_>| it.pod.family.as_ref().is_some_and(|it| it.kind == Kind::StatefulSet);
    if !is_mixed && places.first().is_some_and(is_set) {
        let index = |it: &Place<'_>| {
            it.pod.ordinal()?.checked_sub(target.first_ordinal).filter(|it| *it < MOST_PLACES)
        };
        let mut ordered =
            vec![None; places.iter().filter_map(index).max().map_or(0, |last| last + 1)];
        places
            .iter()
            .filter_map(|it| Some((index(it)?, it.id)))
            .for_each(|(index, id)| ordered[index] = id);
        return (ordered, Picking::Fixed);
    }
    let mut places = places.to_vec();
    places.sort_by_key(|it| Reverse((it.pod.rank(), it.id.is_some())));
    let picking = match is_mixed {
        true => Picking::Unknown("its rollout".into()),
        false => Picking::Hinted(
            places.iter().take_while(|it| it.pod.rank() == places[0].pod.rank()).count(),
        ),
    };
    (places.iter().map(|it| it.id).collect(), picking)
}

/// The port that requests go to. It is never guessed, since a wrong one may lead around a sidecar.
fn port(watch: &Watch, pod: &Pod) -> Option<u16> {
    let run = &watch.workload().run;
    match (run.port, &run.port_name) {
        // An own pod of an earlier revision may have another port than the workload has now.
        _ if !watch.is_adopted() => pod.first_port(),
        (Some(number), _) => Some(number.get()),
        (None, Some(name)) => pod.port_named(name.as_str()),
        (None, None) => pod.only_port(),
    }
}

fn missing_port(watch: &Watch, pod: &Pod) -> Option<Arc<str>> {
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
fn lives(watch: &Watch, pod: &Pod, now: Time) -> Vec<Life> {
    let (workload, port) = (watch.workload(), port(watch, pod));
    let Some(main) = pod.main(port) else { return Vec::new() };
    let (latest, before) = pod.lives(main, now);
    let was_ready = pod.is_ready() || watch.lives.get(&latest.id).is_some_and(|it| it.was_ready);
    // From when the kubelet has first said Ready, its word counts. Until then it may only be slow to ask.
    let check = match watch.is_adopted() {
        _ if was_ready => pod.is_ready().then_some(None),
        false => Some(None),
        true => pod.eager_check(main).filter(|_| workload.route.is_some()),
    };
    let life = |pod::Life { id, launched, ending }, is_previous| {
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
        Life { was_ready, ..Life::new(instance, &pod.key, log) }
    };
    [Some(life(latest, false)), before.map(|it| life(it, true))].into_iter().flatten().collect()
}
