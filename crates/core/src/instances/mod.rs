//! The instances of one workload, from the order to start until they are gone.

mod freezer;
mod tracked;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Action, ChangeKind, Event, Exit, Failure, Ident, Inputs, InstanceId, InstanceStatus, Kind,
    Observed, PersistedState, Phase, Revision, RevisionNumber, Time, Workload,
};

pub(crate) use self::freezer::FreezePolicy;
use self::freezer::Freezer;
pub(crate) use self::tracked::{Health, Lifecycle, TrackedInstance};
use crate::deadlines::Deadlines;

/// An order that has had no visible effect for this long is given again.
const REPEAT_AFTER: Duration = Duration::from_secs(5);
/// A cancelled start that the engine has not shown for this long never happened.
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// The end of an instance that was never seen alive is a failure of today only if it is this recent.
const NEWS_FOR: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub(crate) struct InstanceSet {
    members: BTreeMap<InstanceId, TrackedInstance>,
    freezer: Freezer,
    newest_id: InstanceId,
    /// The ended instances of a platform's last picture. `None` before the first.
    known_ends: Option<Box<[InstanceId]>>,
}

/// What one look at the engine turned up.
#[derive(Default)]
pub(crate) struct Changes {
    /// Whether a running instance appeared that was not ordered here.
    pub(crate) found: bool,
    pub(crate) ended: Vec<(TrackedInstance, Exit)>,
    pub(crate) failed: Vec<(TrackedInstance, Failure)>,
}

impl InstanceSet {
    pub(crate) fn members(&self) -> impl Iterator<Item = &TrackedInstance> + Clone {
        self.members.values()
    }

    /// The instances that count: starting or ready, and not on their way out.
    pub(crate) fn active(&self) -> impl Iterator<Item = &TrackedInstance> + Clone {
        self.members().filter(|member| member.is_active())
    }

    pub(crate) fn active_of(
        &self,
        revision: RevisionNumber,
    ) -> impl Iterator<Item = &TrackedInstance> {
        self.active().filter(move |member| member.revision == revision)
    }

    /// Frozen instances that a start of `revision` cannot thaw. They still hold their ports and locks.
    pub(crate) fn frozen_besides(&self, revision: RevisionNumber) -> u32 {
        count_u32(self.freezer.frozen.values().filter(|frozen| **frozen != revision))
    }

    pub(crate) fn newest_id(&self) -> InstanceId {
        self.newest_id
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = InstanceStatus> {
        self.members().map(TrackedInstance::status).chain(self.freezer.statuses())
    }

    /// While the engine is silent, probes still tell which instances can serve.
    pub(crate) fn follow_probes(&mut self, workload: &Workload, inputs: &Inputs, now: Time) {
        self.members.values_mut().for_each(|member| member.follow_probe(workload, inputs, now));
    }

    pub(crate) fn observe(
        &mut self,
        workload: &Workload,
        persisted: &PersistedState,
        observed: &Observed,
        inputs: &Inputs,
        now: &mut Deadlines,
    ) -> Changes {
        let mut changes = Changes::default();
        let are_platform_managed = observed.managed_by.scale_target().is_some() || inputs.is_shadow;
        // What its owner stops has not failed.
        let has_owner = are_platform_managed || (observed.is_adopted && workload.kind == Kind::Job);
        self.freezer.frozen.clear();
        if observed.managed_by.scale_target().is_some() {
            self.track_missed_exits(workload, persisted, observed, inputs);
        }
        let mut exits: Vec<_> = inputs
            .failed_starts
            .iter()
            .map(|(id, why)| (*id, Exit::NotLaunched(why.clone())))
            .collect();
        for instance in &observed.instances {
            self.newest_id = self.newest_id.max(instance.id);
            if let Phase::Ended(ending) = &instance.phase {
                let stopped =
                    self.members.get_mut(&instance.id).filter(|_| has_owner && ending.stopped);
                stopped
                    .into_iter()
                    .for_each(|member| member.role = Lifecycle::Stopping { at: now.time });
                exits.push((instance.id, ending.exit.clone()));
                continue;
            }
            let revision =
                if observed.is_adopted { persisted.target().number } else { instance.revision };
            if instance.phase == Phase::Frozen {
                let is_thawing = self
                    .members
                    .get(&instance.id)
                    .is_some_and(|member| member.is_active() && !member.observed);
                if !is_thawing {
                    self.members.remove(&instance.id);
                    self.freezer.frozen.insert(instance.id, revision);
                }
                continue;
            }
            let member = self.members.entry(instance.id).or_insert_with(|| {
                changes.found |= instance.phase == Phase::Live;
                let run = persisted.revision(instance.revision).map_or(&workload.run, |r| &r.run);
                let mut member =
                    TrackedInstance::new(instance.id, instance.revision, run, Health::Unknown);
                member.trigger = instance.trigger.clone();
                member.arrivals = inputs.demand.arrivals;
                member
            });
            if observed.is_adopted {
                member.revision = revision;
                member.run = Arc::clone(&persisted.target().run);
            }
            member.is_platform_managed = are_platform_managed && instance.phase == Phase::Live;
            member.follow(instance, workload, inputs, now.time);
        }

        let listed: BTreeSet<_> = observed.instances.iter().map(|instance| instance.id).collect();
        for member in self.members().filter(|member| !listed.contains(&member.id)) {
            if member.observed
                || matches!(member.role, Lifecycle::Stopping { at } if now.passed(at + FORGET_AFTER))
            {
                exits.push((member.id, Exit::Lost));
            }
        }
        for (id, exit) in exits {
            let Some(member) = self.members.remove(&id) else { continue };
            if member.is_active() && (workload.kind == Kind::Service || !member.succeeded(&exit)) {
                changes.failed.push((member.clone(), Failure::Exit(exit.clone())));
            }
            changes.ended.push((member, exit));
        }

        for member in self.members.values_mut() {
            if let Some(failure) = member.overdue(now) {
                member.role = Lifecycle::Draining { since: now.time };
                member.must_stop = true;
                changes.failed.push((member.clone(), failure));
            }
        }
        changes
    }

    /// A platform may restart a program, and see it crash, between two looks. That failure counts too.
    fn track_missed_exits(
        &mut self,
        workload: &Workload,
        persisted: &PersistedState,
        observed: &Observed,
        inputs: &Inputs,
    ) {
        let ends = observed.instances.iter().filter_map(|instance| match &instance.phase {
            Phase::Ended(ending) => Some((instance, ending)),
            _ => None,
        });
        let Some(known) =
            self.known_ends.replace(ends.clone().map(|(instance, _)| instance.id).collect())
        else {
            return;
        };
        for (instance, ending) in ends.filter(|(instance, _)| !known.contains(&instance.id)) {
            if !ending.stopped && inputs.wall.since(ending.at) < NEWS_FOR {
                self.members.entry(instance.id).or_insert_with(|| {
                    let revision = if observed.is_adopted {
                        persisted.target().number
                    } else {
                        instance.revision
                    };
                    let mut member =
                        TrackedInstance::new(instance.id, revision, &workload.run, Health::Unknown);
                    member.arrivals = inputs.demand.arrivals;
                    member
                });
            }
        }
    }

    pub(crate) fn launch(
        &mut self,
        revision: &Revision,
        trigger: Option<Ident>,
        inputs: &Inputs,
        now: Time,
    ) -> InstanceId {
        let id = self.freezer.take(revision).unwrap_or(self.newest_id.successor(now));
        let mut member = TrackedInstance::new(
            id,
            revision.number,
            &revision.run,
            Health::Unready { since: now },
        );
        member.trigger = trigger;
        member.arrivals = inputs.demand.arrivals;
        self.members.insert(id, member);
        self.newest_id = self.newest_id.max(id);
        id
    }

    pub(crate) fn drain(&mut self, id: InstanceId, now: Time) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.is_active()) {
            member.role = Lifecycle::Draining { since: now };
        }
    }

    pub(crate) fn drain_where(&mut self, now: Time, chosen: impl Fn(&TrackedInstance) -> bool) {
        for member in
            self.members.values_mut().filter(|member| member.is_active() && chosen(member))
        {
            member.role = Lifecycle::Draining { since: now };
        }
    }

    /// Has every instance leave now, with no drain.
    pub(crate) fn abandon_work(&mut self, now: Time) {
        self.drain_where(now, |_| true);
        for member in self.members.values_mut() {
            member.is_abandoned = true;
            member.must_stop = true;
        }
    }

    /// Keeps up to `most` draining instances that `wanted` accepts, and says how many it kept.
    pub(crate) fn cancel_drain(
        &mut self,
        most: u32,
        wanted: impl Fn(&TrackedInstance) -> bool,
    ) -> u32 {
        let draining = self.members.values_mut().filter(|member| {
            matches!(member.role, Lifecycle::Draining { .. }) && !member.must_stop && wanted(member)
        });
        let mut taken = 0;
        for member in draining.take(most as usize) {
            member.role = Lifecycle::Active;
            taken += 1;
        }
        taken
    }

    /// Signals whoever has drained, and gives every order that is new or has had no effect.
    pub(crate) fn orders(
        &mut self,
        workload: &Workload,
        inputs: &Inputs,
        keep: FreezePolicy,
        now: &mut Deadlines,
        events: &mut Vec<Event>,
    ) -> Vec<Action> {
        let mut actions: Vec<_> = self.freezer.surplus(keep).collect();
        if !actions.is_empty() {
            now.requeue_after(REPEAT_AFTER);
        }
        let mut freezer_room = self
            .freezer
            .room(keep)
            .saturating_sub(count_u32(self.members().filter(|member| member.freezes)));
        // No job is stopped when `max` is lowered, but one whose order was lost has to wait for room.
        let mut room = match workload.kind {
            Kind::Job => workload
                .scale
                .max
                .saturating_sub(count_u32(self.active().filter(|job| job.observed))),
            Kind::Service => u32::MAX,
        };
        for member in self.members.values_mut().filter(|member| !member.is_platform_managed) {
            if member.is_active() && !member.observed {
                let Some(left) = room.checked_sub(1) else { continue };
                room = left;
            }
            if let Lifecycle::Draining { since } = member.role {
                let drained = member.is_drained(since, inputs);
                let deadline = member.drain_deadline(since, workload);
                if drained
                    || deadline
                        .is_some_and(|at| now.is_due(at, ChangeKind::DrainTimeout(member.id)))
                {
                    let is_cut_short = !drained && !member.is_abandoned;
                    events.extend(is_cut_short.then_some(Event::DrainTimedOut(member.id)));
                    let is_sound = drained && member.is_ready() && member.revision == keep.revision;
                    member.freezes = is_sound && keep.is_falling_asleep && freezer_room > 0;
                    freezer_room -= u32::from(member.freezes);
                    member.role = Lifecycle::Stopping { at: now.time };
                    member.ordered = Some(now.time - REPEAT_AFTER);
                }
            }
            if let Lifecycle::Stopping { at } = member.role
                && !member.freezes
            {
                now.announce(at + member.run.stop_timeout, ChangeKind::Kill(member.id));
            }
            let due = match member.ordered {
                Some(ordered) => now.passed(ordered + REPEAT_AFTER),
                None => !member.observed,
            };
            if due {
                member.ordered = Some(now.time);
                now.requeue_after(REPEAT_AFTER);
                match member.role {
                    Lifecycle::Active => actions.push(member.start_order()),
                    Lifecycle::Draining { .. } => {}
                    Lifecycle::Stopping { .. } if member.freezes => {
                        actions.push(Action::Freeze(member.id))
                    }
                    Lifecycle::Stopping { .. } => actions.push(Action::Stop(member.id)),
                }
            }
        }
        actions
    }
}

/// Counts in the type that the model uses for instances.
pub(crate) fn count_u32<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
