//! The instances of one workload, from the order to start until they are gone.

mod freezer;
mod member;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::freezer::Freezer;
pub(crate) use self::freezer::Keep;
pub(crate) use self::member::{Health, Member, Role};
use crate::time::Now;
use crate::{
    Action, Durable, Event, Exit, Failure, Inputs, InstanceId, InstanceStatus, Kind, Label, Phase,
    Prospect, Revision, RevisionNumber, Seen, Time, Workload,
};

/// An order that has had no visible effect for this long is given again.
const REPEAT_AFTER: Duration = Duration::from_secs(5);
/// A cancelled start that the engine has not shown for this long never happened.
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// The end of an instance that was never seen alive is a failure of today only if it is this recent.
const NEWS_FOR: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    members: BTreeMap<InstanceId, Member>,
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
    pub(crate) ended: Vec<(Member, Exit)>,
    pub(crate) failed: Vec<(Member, Failure)>,
}

impl Fleet {
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.values()
    }

    /// The instances that count: starting or ready, and not on their way out.
    pub(crate) fn staying(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members().filter(|member| member.is_staying())
    }

    pub(crate) fn staying_of(&self, revision: RevisionNumber) -> impl Iterator<Item = &Member> {
        self.staying().filter(move |member| member.revision == revision)
    }

    /// Frozen instances that a start of `revision` cannot thaw. They still hold their ports and locks.
    pub(crate) fn frozen_besides(&self, revision: RevisionNumber) -> u32 {
        tally(self.freezer.frozen.values().filter(|frozen| **frozen != revision))
    }

    pub(crate) fn newest_id(&self) -> InstanceId {
        self.newest_id
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = InstanceStatus> {
        self.members().map(Member::status).chain(self.freezer.statuses())
    }

    /// While the engine is silent, probes still tell which instances can serve.
    pub(crate) fn follow_probes(&mut self, workload: &Workload, inputs: &Inputs, now: Time) {
        self.members.values_mut().for_each(|member| member.follow_probe(workload, inputs, now));
    }

    pub(crate) fn observe(
        &mut self,
        workload: &Workload,
        durable: &Durable,
        seen: &Seen,
        inputs: &Inputs,
        now: &mut Now,
    ) -> Changes {
        let mut changes = Changes::default();
        let are_platforms = seen.control.counted().is_some() || inputs.is_shadow;
        // What its owner stops has not failed.
        let has_owner = are_platforms || (seen.is_adopted && workload.kind == Kind::Job);
        self.freezer.frozen.clear();
        if seen.control.counted().is_some() {
            self.admit_the_short_lived(workload, durable, seen, inputs);
        }
        let mut exits: Vec<_> =
            inputs.rejected.iter().map(|(id, why)| (*id, Exit::NotLaunched(why.clone()))).collect();
        for instance in &seen.instances {
            self.newest_id = self.newest_id.max(instance.id);
            if let Phase::Ended(ending) = &instance.phase {
                let stopped =
                    self.members.get_mut(&instance.id).filter(|_| has_owner && ending.stopped);
                stopped.into_iter().for_each(|it| it.role = Role::Signalled { at: now.time });
                exits.push((instance.id, ending.exit.clone()));
                continue;
            }
            let revision =
                if seen.is_adopted { durable.target().number } else { instance.revision };
            if instance.phase == Phase::Frozen {
                let is_thawing =
                    self.members.get(&instance.id).is_some_and(|it| it.is_staying() && !it.seen);
                if !is_thawing {
                    self.members.remove(&instance.id);
                    self.freezer.frozen.insert(instance.id, revision);
                }
                continue;
            }
            let member = self.members.entry(instance.id).or_insert_with(|| {
                changes.found |= instance.phase == Phase::Live;
                let run = durable.revision(instance.revision).map_or(&workload.run, |r| &r.run);
                let mut member = Member::new(instance.id, instance.revision, run, Health::Unknown);
                (member.trigger, member.arrivals) =
                    (instance.trigger.clone(), inputs.demand.arrivals);
                member
            });
            if seen.is_adopted {
                (member.revision, member.run) = (revision, Arc::clone(&durable.target().run));
            }
            member.is_platforms = are_platforms && instance.phase == Phase::Live;
            member.follow(instance, workload, inputs, now.time);
        }

        let listed: BTreeSet<_> = seen.instances.iter().map(|instance| instance.id).collect();
        for member in self.members().filter(|member| !listed.contains(&member.id)) {
            if member.seen
                || matches!(member.role, Role::Signalled { at } if now.passed(at + FORGET_AFTER))
            {
                exits.push((member.id, Exit::Lost));
            }
        }
        for (id, exit) in exits {
            let Some(member) = self.members.remove(&id) else { continue };
            if member.is_staying() && (workload.kind == Kind::Service || !member.succeeded(&exit)) {
                changes.failed.push((member.clone(), Failure::Exit(exit.clone())));
            }
            changes.ended.push((member, exit));
        }

        for member in self.members.values_mut() {
            if let Some(failure) = member.overdue(now) {
                (member.role, member.dismissed) = (Role::Draining { since: now.time }, true);
                changes.failed.push((member.clone(), failure));
            }
        }
        changes
    }

    /// A platform may restart a program, and see it crash, between two looks. That failure counts too.
    fn admit_the_short_lived(
        &mut self,
        workload: &Workload,
        durable: &Durable,
        seen: &Seen,
        inputs: &Inputs,
    ) {
        let ends = seen.instances.iter().filter_map(|instance| match &instance.phase {
            Phase::Ended(ending) => Some((instance, ending)),
            _ => None,
        });
        let Some(known) = self.known_ends.replace(ends.clone().map(|(it, _)| it.id).collect())
        else {
            return;
        };
        for (instance, ending) in ends.filter(|(it, _)| !known.contains(&it.id)) {
            if !ending.stopped && inputs.wall.since(ending.at) < NEWS_FOR {
                self.members.entry(instance.id).or_insert_with(|| {
                    let revision =
                        if seen.is_adopted { durable.target().number } else { instance.revision };
                    let mut member =
                        Member::new(instance.id, revision, &workload.run, Health::Unknown);
                    member.arrivals = inputs.demand.arrivals;
                    member
                });
            }
        }
    }

    pub(crate) fn launch(
        &mut self,
        revision: &Revision,
        trigger: Option<Label>,
        inputs: &Inputs,
        now: Time,
    ) -> InstanceId {
        let id = self.freezer.take(revision).unwrap_or(self.newest_id.successor(now));
        let mut member =
            Member::new(id, revision.number, &revision.run, Health::Unready { since: now });
        (member.trigger, member.arrivals) = (trigger, inputs.demand.arrivals);
        self.members.insert(id, member);
        self.newest_id = self.newest_id.max(id);
        id
    }

    pub(crate) fn drain(&mut self, id: InstanceId, now: Time) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.is_staying()) {
            member.role = Role::Draining { since: now };
        }
    }

    pub(crate) fn drain_where(&mut self, now: Time, chosen: impl Fn(&Member) -> bool) {
        for member in
            self.members.values_mut().filter(|member| member.is_staying() && chosen(member))
        {
            member.role = Role::Draining { since: now };
        }
    }

    /// Has every member leave now, with no drain.
    pub(crate) fn abandon_work(&mut self, now: Time) {
        self.drain_where(now, |_| true);
        for member in self.members.values_mut() {
            member.is_abandoned = true;
            member.dismissed = true;
        }
    }

    /// Keeps up to `most` draining members that `wanted` accepts, and says how many it kept.
    pub(crate) fn take_back(&mut self, most: u32, wanted: impl Fn(&Member) -> bool) -> u32 {
        let draining = self.members.values_mut().filter(|member| {
            matches!(member.role, Role::Draining { .. }) && !member.dismissed && wanted(member)
        });
        let mut taken = 0;
        for member in draining.take(most as usize) {
            member.role = Role::Staying;
            taken += 1;
        }
        taken
    }

    /// Signals whoever has drained, and gives every order that is new or has had no effect.
    pub(crate) fn orders(
        &mut self,
        workload: &Workload,
        inputs: &Inputs,
        keep: Keep,
        now: &mut Now,
        events: &mut Vec<Event>,
    ) -> Vec<Action> {
        let mut actions: Vec<_> = self.freezer.surplus(keep).collect();
        if !actions.is_empty() {
            now.look_again_in(REPEAT_AFTER);
        }
        let mut freezer_room =
            self.freezer.room(keep).saturating_sub(tally(self.members().filter(|it| it.freezes)));
        // No job is stopped when `max` is lowered, but one whose order was lost has to wait for room.
        let mut room = match workload.kind {
            Kind::Job => {
                workload.scale.max.saturating_sub(tally(self.staying().filter(|job| job.seen)))
            }
            Kind::Service => u32::MAX,
        };
        for member in self.members.values_mut().filter(|member| !member.is_platforms) {
            if member.is_staying() && !member.seen {
                let Some(left) = room.checked_sub(1) else { continue };
                room = left;
            }
            if let Role::Draining { since } = member.role {
                let drained = member.is_drained(since, inputs);
                let deadline = member.drain_deadline(since, workload);
                if drained
                    || deadline.is_some_and(|at| now.is_due(at, Prospect::DrainTimeout(member.id)))
                {
                    let is_cut_short = !drained && !member.is_abandoned;
                    events.extend(is_cut_short.then_some(Event::DrainTimedOut(member.id)));
                    let is_sound = drained && member.is_ready() && member.revision == keep.revision;
                    member.freezes = is_sound && keep.is_falling_asleep && freezer_room > 0;
                    freezer_room -= u32::from(member.freezes);
                    member.role = Role::Signalled { at: now.time };
                    member.ordered = Some(now.time - REPEAT_AFTER);
                }
            }
            if let Role::Signalled { at } = member.role
                && !member.freezes
            {
                now.foresee(at + member.run.stop_timeout, Prospect::Kill(member.id));
            }
            let due = match member.ordered {
                Some(ordered) => now.passed(ordered + REPEAT_AFTER),
                None => !member.seen,
            };
            if due {
                member.ordered = Some(now.time);
                now.look_again_in(REPEAT_AFTER);
                match member.role {
                    Role::Staying => actions.push(member.start_order()),
                    Role::Draining { .. } => {}
                    Role::Signalled { .. } if member.freezes => {
                        actions.push(Action::Freeze(member.id))
                    }
                    Role::Signalled { .. } => actions.push(Action::Stop(member.id)),
                }
            }
        }
        actions
    }
}

/// Counts in the type that the model uses for instances.
pub(crate) fn tally<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
