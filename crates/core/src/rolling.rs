//! Which instances of a service start and which leave, given its count and its revisions.

use std::cmp::Reverse;

use wakeline_model::{Inputs, PersistedState, Revision, RevisionNumber, Time, Verdict, Workload};

use crate::backoff::{Backoff, Urgency};
use crate::deadlines::Deadlines;
use crate::instances::{Health, InstanceSet, TrackedInstance, count_u32};

pub(crate) struct Placement<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) persisted: &'a PersistedState,
    pub(crate) inputs: &'a Inputs,
    pub(crate) backoff: &'a Backoff,
    pub(crate) desired: u32,
    /// When a rollout began, if no instance was running then.
    pub(crate) rollout_from_zero: Option<Time>,
}

impl Placement<'_> {
    pub(crate) fn reconcile(&self, instances: &mut InstanceSet, now: &mut Deadlines) {
        let Self { workload, persisted, desired, .. } = *self;
        let target = persisted.target();
        let good = persisted.last_good();
        let on_trial = target.verdict != Verdict::Good;
        // Going back to the last good revision ignores the surge, unless two copies must never run.
        let restoring = target.number != persisted.newest().number
            && (workload.scale.max > 1 || workload.rollout.surge > 0);
        let surge = workload.rollout.surge.max(restoring.into());
        let settle = workload.rollout.settle;
        let is_new = |member: &TrackedInstance| member.revision == target.number;
        let is_old = |member: &TrackedInstance| !is_new(member);

        // Whatever a failed or replaced revision has not got ready by now, it never will.
        instances.drain_where(now.time, |member| {
            persisted.is_abandoned(member.revision)
                && matches!(member.health, Health::Unready { .. })
        });
        // Just after a restart, a serving instance looks like a broken one until it is probed.
        if desired > 0 && instances.active().any(|member| member.health == Health::Unknown) {
            return;
        }

        let trusted = |member: &&TrackedInstance| {
            if on_trial { member.ready_for(settle, now) } else { member.is_ready() }
        };
        let trusted = count_u32(instances.active_of(target.number).filter(trusted)).min(desired);
        let new = count_u32(instances.active_of(target.number));
        // An old instance leaves when a new one can be trusted in its place. With no surge there
        // is no room for that, so one leaves first.
        let vacated = if surge == 0 { new.max(trusted + 1) } else { trusted };
        let old_wanted = desired.saturating_sub(vacated);
        self.shrink(instances, old_wanted, now, is_old);
        self.shrink(instances, desired, now, is_new);

        let overlapping =
            instances.members().any(is_old) || instances.frozen_besides(target.number) > 0;
        let room = match (surge, overlapping) {
            (0, true) => desired,
            (_, true) if restoring => u32::MAX,
            _ => workload.scale.max + workload.rollout.surge,
        };
        if !on_trial {
            let old = count_u32(instances.active().filter(|member| is_old(member)));
            let wanted = if surge == 0 { desired - old.min(desired) } else { desired };
            return self.grow(instances, target, wanted, room, now);
        }

        if trusted == 0 && self.has_head_start(target.number, now) {
            return self.grow(instances, target, desired, room, now);
        }
        let tried_at_once = (trusted + surge.max(1)).min(desired);
        self.grow(instances, target, tried_at_once, room.min(desired + surge), now);
        let old = count_u32(instances.active().filter(|member| is_old(member)));
        match good.filter(|_| trusted == 0) {
            // Until the new revision has proven an instance, capacity comes from the good one.
            Some(good) => {
                let others = old - count_u32(instances.active_of(good.number));
                self.grow(instances, good, old_wanted.saturating_sub(others), room, now);
            }
            None => self.grow(instances, target, desired.saturating_sub(old), room, now),
        }
    }

    /// From zero the new revision goes alone, at any count, so that no old code runs after an edit. The
    /// good one joins in at its first failure, or while a held request still has time to be served.
    fn has_head_start(&self, revision: RevisionNumber, now: &mut Deadlines) -> bool {
        let Workload { run, route, .. } = self.workload;
        let patience = route.as_ref().map_or(run.start_timeout, |route| route.hold.timeout);
        self.backoff.failure_streak(revision).is_none()
            && self.rollout_from_zero.is_some_and(|began| !now.passed(began + patience / 2))
    }

    /// Brings `revision` up to `wanted` instances, with no more than `room` alive in all.
    fn grow(
        &self,
        instances: &mut InstanceSet,
        revision: &Revision,
        wanted: u32,
        room: u32,
        now: &mut Deadlines,
    ) {
        let mut missing = wanted.saturating_sub(count_u32(instances.active_of(revision.number)));
        missing -= instances.cancel_drain(missing, |member| member.revision == revision.number);
        let present = count_u32(instances.members()) + instances.frozen_besides(revision.number);
        missing = missing.min(room.saturating_sub(present));
        if missing > 0 && self.inputs.dependencies.unmet.is_none() {
            let settle = self.workload.rollout.settle;
            let waiting =
                if self.inputs.has_waiters() { Urgency::Requests } else { Urgency::Nobody };
            let allowed = self.backoff.allowance(revision.number, instances, settle, waiting, now);
            for _ in 0..missing.min(allowed) {
                instances.launch(revision, None, self.inputs, now.time);
            }
        }
    }

    /// Drains all but `keep` of the instances that `among` accepts, the least useful first.
    fn shrink(
        &self,
        instances: &mut InstanceSet,
        keep: u32,
        now: &Deadlines,
        among: impl Fn(&TrackedInstance) -> bool,
    ) {
        let good = self.persisted.last_good().map(|good| good.number);
        let usefulness = |member: &TrackedInstance| {
            let load = self.inputs.demand.instances.get(&member.id).copied().unwrap_or_default();
            let is_good = Some(member.revision) == good;
            (member.is_ready(), member.is_busy(), is_good, load.in_flight, Reverse(member.id))
        };
        let mut ranked: Vec<_> = instances.active().filter(|m| among(m)).map(usefulness).collect();
        ranked.sort_unstable();
        ranked.truncate(ranked.len().saturating_sub(keep as usize));
        for (.., Reverse(id)) in ranked {
            instances.drain(id, now.time);
        }
    }
}
