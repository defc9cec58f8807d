//! Which instances of a service start and which leave, given its count and its revisions.

use std::cmp::Reverse;

use crate::backoff::{Backoff, Waiting};
use crate::fleet::{Fleet, Health, Member, tally};
use crate::time::Now;
use crate::{Durable, Inputs, Revision, RevisionNumber, Time, Verdict, Workload};

pub(crate) struct Placement<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) durable: &'a Durable,
    pub(crate) inputs: &'a Inputs,
    pub(crate) backoff: &'a Backoff,
    pub(crate) desired: u32,
    /// When a rollout began, if no instance was running then.
    pub(crate) rollout_from_zero: Option<Time>,
}

impl Placement<'_> {
    pub(crate) fn arrange(&self, fleet: &mut Fleet, now: &mut Now) {
        let Self { workload, durable, desired, .. } = *self;
        let (target, good) = (durable.target(), durable.last_good());
        let on_trial = target.verdict != Verdict::Good;
        // Going back to the last good revision ignores the surge, unless two copies must never run.
        let restoring = target.number != durable.newest().number
            && (workload.scale.max > 1 || workload.rollout.surge > 0);
        let (surge, settle) =
            (workload.rollout.surge.max(restoring.into()), workload.rollout.settle);
        let is_new = |member: &Member| member.revision == target.number;
        let is_old = |member: &Member| !is_new(member);

        // Whatever a failed or replaced revision has not got ready by now, it never will.
        fleet.drain_where(now.time, |member| {
            durable.is_abandoned(member.revision) && matches!(member.health, Health::Unready { .. })
        });
        // Just after a restart, a serving instance looks like a broken one until it is probed.
        if desired > 0 && fleet.staying().any(|member| member.health == Health::Unknown) {
            return;
        }

        let trusted = |member: &&Member| match on_trial {
            true => member.ready_for(settle, now),
            false => member.is_ready(),
        };
        let trusted = tally(fleet.staying_of(target.number).filter(trusted)).min(desired);
        let new = tally(fleet.staying_of(target.number));
        // An old instance leaves when a new one can be trusted in its place. With no surge there
        // is no room for that, so one leaves first.
        let vacated = if surge == 0 { new.max(trusted + 1) } else { trusted };
        let old_wanted = desired.saturating_sub(vacated);
        self.shrink(fleet, old_wanted, now, is_old);
        self.shrink(fleet, desired, now, is_new);

        let overlapping = fleet.members().any(is_old) || fleet.frozen_besides(target.number) > 0;
        let room = match (surge, overlapping) {
            (0, true) => desired,
            (_, true) if restoring => u32::MAX,
            _ => workload.scale.max + workload.rollout.surge,
        };
        if !on_trial {
            let old = tally(fleet.staying().filter(|member| is_old(member)));
            let wanted = if surge == 0 { desired - old.min(desired) } else { desired };
            return self.grow(fleet, target, wanted, room, now);
        }

        if trusted == 0 && self.has_head_start(target.number, now) {
            return self.grow(fleet, target, desired, room, now);
        }
        let tried_at_once = (trusted + surge.max(1)).min(desired);
        self.grow(fleet, target, tried_at_once, room.min(desired + surge), now);
        let old = tally(fleet.staying().filter(|member| is_old(member)));
        match good.filter(|_| trusted == 0) {
            // Until the new revision has proven an instance, capacity comes from the good one.
            Some(good) => {
                let others = old - tally(fleet.staying_of(good.number));
                self.grow(fleet, good, old_wanted.saturating_sub(others), room, now);
            }
            None => self.grow(fleet, target, desired.saturating_sub(old), room, now),
        }
    }

    /// From zero the new revision goes alone, at any count, so that no old code runs after an edit. The
    /// good one joins in at its first failure, or while a held request still has time to be served.
    fn has_head_start(&self, revision: RevisionNumber, now: &mut Now) -> bool {
        let Workload { run, route, .. } = self.workload;
        let patience = route.as_ref().map_or(run.start_timeout, |route| route.hold.timeout);
        self.backoff.streak(revision).is_none()
            && self.rollout_from_zero.is_some_and(|began| !now.passed(began + patience / 2))
    }

    /// Brings `revision` up to `wanted` instances, with no more than `room` alive in all.
    fn grow(&self, fleet: &mut Fleet, revision: &Revision, wanted: u32, room: u32, now: &mut Now) {
        let mut missing = wanted.saturating_sub(tally(fleet.staying_of(revision.number)));
        missing -= fleet.take_back(missing, |member| member.revision == revision.number);
        let present = tally(fleet.members()) + fleet.frozen_besides(revision.number);
        missing = missing.min(room.saturating_sub(present));
        if missing > 0 && self.inputs.ties.unmet.is_none() {
            let settle = self.workload.rollout.settle;
            let waiting =
                if self.inputs.is_awaited() { Waiting::Requests } else { Waiting::Nobody };
            let allowed = self.backoff.allowance(revision.number, fleet, settle, waiting, now);
            for _ in 0..missing.min(allowed) {
                fleet.launch(revision, None, self.inputs, now.time);
            }
        }
    }

    /// Drains all but `keep` of the members that `among` accepts, the least useful first.
    fn shrink(&self, fleet: &mut Fleet, keep: u32, now: &Now, among: impl Fn(&Member) -> bool) {
        let good = self.durable.last_good().map(|good| good.number);
        let usefulness = |member: &Member| {
            let load = self.inputs.demand.instances.get(&member.id).copied().unwrap_or_default();
            let is_good = Some(member.revision) == good;
            (member.is_ready(), member.is_busy(), is_good, load.in_flight, Reverse(member.id))
        };
        let mut ranked: Vec<_> = fleet.staying().filter(|m| among(m)).map(usefulness).collect();
        ranked.sort_unstable();
        ranked.truncate(ranked.len().saturating_sub(keep as usize));
        for (.., Reverse(id)) in ranked {
            fleet.drain(id, now.time);
        }
    }
}
