//! The decision for a service whose platform places, replaces and rolls out its instances.

use std::borrow::Cow;

use wakeline_model::{
    Action, Condition, Observed, Pause, RejectPolicy, RolloutFailure, Scalability, ScaleTarget,
    Verdict, VictimOrder, Workload,
};

use super::{Planner, ScaleDecision};
use crate::WorkloadState;
use crate::instances::Changes;
use crate::replica_sync::SyncContext;
use crate::state::Wake;
use crate::votes::Votes;

/// `workload`, with its `min` and `max` within what the platform allows, and awake if sleep would
/// lose its data.
pub(super) fn bounded<'w>(
    workload: &'w Workload,
    observed: Option<&Observed>,
) -> Cow<'w, Workload> {
    let mut workload = Cow::Borrowed(workload);
    if let Some(counted) = observed.and_then(|observed| observed.managed_by.scale_target()) {
        let min = counted
            .nearest_allowed(workload.scale.min.max(is_kept_awake(&workload, observed).into()));
        let max = counted.nearest_allowed(workload.scale.max);
        if (min, max) != (workload.scale.min, workload.scale.max) {
            let scale = &mut workload.to_mut().scale;
            scale.min = min;
            scale.max = max;
        }
    }
    workload
}

/// Whether it is meant to sleep, and has data that would not outlast that.
pub(super) fn is_kept_awake(workload: &Workload, observed: Option<&Observed>) -> bool {
    let counted = observed.and_then(|observed| observed.managed_by.scale_target());
    workload.scale.min == 0
        && counted.is_some_and(|counted| counted.lost_in_sleep.is_some() && counted.current > 0)
}

impl<'a> Planner<'a> {
    pub(super) fn counted(&self) -> Option<&'a ScaleTarget> {
        self.inputs.observed.as_ref()?.managed_by.scale_target()
    }

    /// Says whether someone else has just woken the workload.
    pub(super) fn observe_platform(&mut self, counted: &ScaleTarget) -> bool {
        let WorkloadState { replica_sync, backoff, persisted, count, is_adopted, .. } =
            &mut *self.state;
        let replica_sync = replica_sync.get_or_insert_default();
        let shift = replica_sync.observe(counted, self.inputs, self.now.time);
        replica_sync.foreign_writes.forget_old(&mut self.now);
        if shift.has_new_spec && *is_adopted {
            backoff.clear(persisted.target().number);
        }
        // Its owner scales it by hand.
        if self.workload.scale.pause == Some(Pause::Here) && persisted.pause.is_none() {
            count.desired = counted.current;
            replica_sync.foreign_writes = Default::default();
        }
        shift.has_risen
    }

    pub(super) fn plan_replicas(
        &mut self,
        counted: &ScaleTarget,
        votes: &Votes,
        changes: &Changes,
    ) -> (ScaleDecision, Option<Action>) {
        let Self { workload, inputs, .. } = *self;
        if self.state.is_adopted {
            self.skip_rollout();
        }
        let may_change = counted.scalability.is_open() || self.state.closing;
        let mut decision = if may_change {
            self.scale_and_record(votes)
        } else {
            // The count is put back, so that no cooldown begins, and no step builds on one that was never taken.
            let before = self.state.count.position();
            let decision = self.desired_count(votes);
            self.state.count.go_back(before);
            decision
        };
        if !self.state.is_adopted {
            let wanted = if may_change {
                decision.desired
            } else {
                counted.current.max(decision.desired.min(1))
            };
            decision.rollout =
                self.evaluate_rollout(wanted, changes, self.platform_verdict(counted));
        }
        self.reset_backoff_if_it_served(decision.desired);

        let WorkloadState {
            replica_sync,
            instances,
            persisted,
            is_adopted,
            closing,
            paused_at,
            ..
        } = &mut *self.state;
        let revision = Some(persisted.target()).filter(|_| !*is_adopted && !*closing);
        let context = SyncContext {
            workload,
            inputs,
            counted,
            desired: decision.desired,
            revision,
            may_change,
            is_paused: paused_at.is_some(),
        };
        let action = replica_sync.get_or_insert_default().sync(
            &context,
            instances,
            &mut self.now,
            &mut self.events,
        );
        (decision, action)
    }

    /// An adopted workload's revisions say only how it is probed, so there is nothing to prove.
    fn skip_rollout(&mut self) {
        let WorkloadState { persisted, rollout, wake, .. } = &mut *self.state;
        if rollout.requested.take().is_some() && persisted.is_untried() {
            *wake = Wake::Requested;
        }
        persisted.set_verdict(Verdict::Good);
    }

    /// Why the platform has failed the newest revision, if it has.
    fn platform_verdict(&self, counted: &ScaleTarget) -> Option<RolloutFailure> {
        let newest = self.state.persisted.newest().number;
        match (&counted.scalability, self.state.refused()) {
            (_, Some((revision, why))) if *revision == newest => Some(why),
            (Scalability::GaveUp(why), _) if counted.deployed == Some(newest) => Some(why),
            _ => None,
        }
        .cloned()
        .map(RolloutFailure::Platform)
    }

    /// Why requests need not wait, where no instance is left and none can be had.
    pub(super) fn platform_reject_policy(&self) -> Option<RejectPolicy> {
        let WorkloadState { instances, persisted, backoff, .. } = &*self.state;
        let (target, ScaleTarget { scalability: gate, unhealthy, .. }) =
            (persisted.target().number, self.counted()?);
        let is_empty = instances
            .active()
            .all(|instance| unhealthy.contains(&instance.id) && !instance.is_ready());
        let keeps_failing = backoff.failure_streak(target).is_some()
            && !instances.active().any(|instance| instance.is_ready());
        match gate {
            Scalability::RolloutFailed(_) if is_empty || keeps_failing => {
                Some(RejectPolicy::RolloutFailed)
            }
            Scalability::Absent(_) | Scalability::GaveUp(_) if is_empty => {
                Some(RejectPolicy::CannotStart { arrivals: u64::MAX })
            }
            _ if is_empty
                && self.state.refused().is_some_and(|(revision, _)| *revision == target) =>
            {
                let tried = self.state.replica_sync.as_ref()?.refused_arrivals;
                Some(RejectPolicy::CannotStart { arrivals: tried })
            }
            _ => None,
        }
    }

    pub(super) fn platform_conditions(&self, desired: u32) -> Vec<Condition> {
        let Some(ScaleTarget { scalability: gate, current, victim_order, lost_in_sleep, .. }) =
            self.counted()
        else {
            return Vec::new();
        };
        let of_gate = match gate {
            Scalability::Open => match victim_order {
                VictimOrder::Unknown(what) if (1..*current).contains(&desired) => {
                    Some(Condition::Waiting { what: what.clone(), count: *current })
                }
                _ => None,
            },
            Scalability::Settling(what) | Scalability::RollingOut(what) => (desired != *current)
                .then(|| Condition::Waiting { what: what.clone(), count: *current }),
            Scalability::GaveUp(why) => (desired > 0).then(|| Condition::Engine(why.clone())),
            Scalability::Absent(why) => Some(Condition::Engine(why.clone())),
            Scalability::RolloutFailed(why) => {
                Some(Condition::Held { why: why.clone(), count: *current })
            }
        };
        let refused = self
            .state
            .refused()
            .filter(|(revision, _)| *revision == self.state.persisted.target().number);
        let refused = refused.map(|(_, why)| Condition::Engine(why.clone()));
        let overwritten =
            self.state.replica_sync.as_ref().and_then(|sync| sync.foreign_writes.condition());
        let kept_awake = lost_in_sleep.filter(|_| self.state.is_kept_awake).map(|data| {
            Condition::Engine(format!("it never sleeps, since that would lose {data}").into())
        });
        [of_gate, refused, overwritten, kept_awake].into_iter().flatten().collect()
    }
}
