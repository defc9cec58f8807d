//! The decision for a service whose platform places, replaces and rolls out its instances.

use std::borrow::Cow;

use super::{Decision, Ruling};
use crate::fleet::Changes;
use crate::memory::Wake;
use crate::steering::Course;
use crate::votes::Ballot;
use crate::{
    Action, Counted, Gate, Memory, Pause, Picking, Refusal, RolloutFailure, Seen, Trouble, Verdict,
    Workload,
};

/// `workload`, with its `min` and `max` within what the platform allows, and awake if sleep would
/// lose its data.
pub(super) fn bounded<'w>(workload: &'w Workload, seen: Option<&Seen>) -> Cow<'w, Workload> {
    let mut workload = Cow::Borrowed(workload);
    if let Some(counted) = seen.and_then(|seen| seen.control.counted()) {
        let min =
            counted.nearest_allowed(workload.scale.min.max(is_kept_awake(&workload, seen).into()));
        let max = counted.nearest_allowed(workload.scale.max);
        if (min, max) != (workload.scale.min, workload.scale.max) {
            let scale = &mut workload.to_mut().scale;
            (scale.min, scale.max) = (min, max);
        }
    }
    workload
}

/// Whether it is meant to sleep, and has data that would not outlast that.
pub(super) fn is_kept_awake(workload: &Workload, seen: Option<&Seen>) -> bool {
    let counted = seen.and_then(|seen| seen.control.counted());
    workload.scale.min == 0
        && counted.is_some_and(|counted| counted.lost_in_sleep.is_some() && counted.current > 0)
}

impl<'a> Decision<'a> {
    pub(super) fn counted(&self) -> Option<&'a Counted> {
        self.inputs.seen.as_ref()?.control.counted()
    }

    /// Says whether someone else has just woken the workload.
    pub(super) fn observe_platform(&mut self, counted: &Counted) -> bool {
        let Memory { steering, backoff, durable, count, is_adopted, .. } = &mut *self.memory;
        let steering = steering.get_or_insert_default();
        let shift = steering.observe(counted, self.inputs, self.now.time);
        steering.overwrites.forget_old(&mut self.now);
        if shift.has_new_spec && *is_adopted {
            backoff.clear(durable.target().number);
        }
        // Its owner scales it by hand.
        if self.workload.scale.pause == Some(Pause::Here) && durable.pause.is_none() {
            (count.desired, steering.overwrites) = (counted.current, Default::default());
        }
        shift.has_risen
    }

    pub(super) fn rule_on_counted(
        &mut self,
        counted: &Counted,
        ballot: &Ballot,
        changes: &Changes,
    ) -> (Ruling, Option<Action>) {
        let Self { workload, inputs, .. } = *self;
        if self.memory.is_adopted {
            self.leave_trial_to_owner();
        }
        let may_change = counted.gate.is_open() || self.memory.closing;
        let mut ruling = match may_change {
            true => self.recount(ballot),
            // So that no cooldown begins, and no step builds on one that was never taken.
            false => {
                let before = self.memory.count.position();
                let ruling = self.count_service(ballot);
                self.memory.count.go_back(before);
                ruling
            }
        };
        if !self.memory.is_adopted {
            let wanted = if may_change {
                ruling.desired
            } else {
                counted.current.max(ruling.desired.min(1))
            };
            ruling.rollout = self.judge_rollout(wanted, changes, self.platforms_verdict(counted));
        }
        self.forgive_if_it_served(ruling.desired);

        let Memory { steering, fleet, durable, is_adopted, closing, paused_at, .. } =
            &mut *self.memory;
        let revision = Some(durable.target()).filter(|_| !*is_adopted && !*closing);
        let course = Course {
            workload,
            inputs,
            counted,
            desired: ruling.desired,
            revision,
            may_change,
            is_paused: paused_at.is_some(),
        };
        let action =
            steering.get_or_insert_default().steer(&course, fleet, &mut self.now, &mut self.events);
        (ruling, action)
    }

    /// An adopted workload's revisions say only how it is probed, so there is nothing to prove.
    fn leave_trial_to_owner(&mut self) {
        let Memory { durable, rollout, wake, .. } = &mut *self.memory;
        if rollout.requested.take().is_some() && durable.is_untried() {
            *wake = Wake::Requested;
        }
        durable.judge_newest(Verdict::Good);
    }

    /// Why the platform has failed the newest revision, if it has.
    fn platforms_verdict(&self, counted: &Counted) -> Option<RolloutFailure> {
        let newest = self.memory.durable.newest().number;
        match (&counted.gate, self.memory.refused()) {
            (_, Some((revision, why))) if *revision == newest => Some(why),
            (Gate::GaveUp(why), _) if counted.deployed == Some(newest) => Some(why),
            _ => None,
        }
        .cloned()
        .map(RolloutFailure::Platform)
    }

    /// Why requests need not wait, where no instance is left and none can be had.
    pub(super) fn platforms_refusal(&self) -> Option<Refusal> {
        let Memory { fleet, durable, backoff, .. } = &*self.memory;
        let (target, Counted { gate, condemned, .. }) = (durable.target().number, self.counted()?);
        let is_empty = fleet.staying().all(|it| condemned.contains(&it.id) && !it.is_ready());
        let keeps_failing =
            backoff.streak(target).is_some() && !fleet.staying().any(|it| it.is_ready());
        match gate {
            Gate::RolloutFailed(_) if is_empty || keeps_failing => Some(Refusal::RolloutFailed),
            Gate::Absent(_) | Gate::GaveUp(_) if is_empty => {
                Some(Refusal::CannotStart { arrivals: u64::MAX })
            }
            _ if is_empty && self.memory.refused().is_some_and(|(it, _)| *it == target) => {
                let tried = self.memory.steering.as_ref()?.refused_arrivals;
                Some(Refusal::CannotStart { arrivals: tried })
            }
            _ => None,
        }
    }

    pub(super) fn platforms_troubles(&self, desired: u32) -> Vec<Trouble> {
        let Some(Counted { gate, current, picking, lost_in_sleep, .. }) = self.counted() else {
            return Vec::new();
        };
        let of_gate = match gate {
            Gate::Open => match picking {
                Picking::Unknown(what) if (1..*current).contains(&desired) => {
                    Some(Trouble::Waiting { what: what.clone(), count: *current })
                }
                _ => None,
            },
            Gate::Settling(what) | Gate::RollingOut(what) => (desired != *current)
                .then(|| Trouble::Waiting { what: what.clone(), count: *current }),
            Gate::GaveUp(why) => (desired > 0).then(|| Trouble::Engine(why.clone())),
            Gate::Absent(why) => Some(Trouble::Engine(why.clone())),
            Gate::RolloutFailed(why) => Some(Trouble::Held { why: why.clone(), count: *current }),
        };
        let refused =
            self.memory.refused().filter(|(it, _)| *it == self.memory.durable.target().number);
        let refused = refused.map(|(_, why)| Trouble::Engine(why.clone()));
        let overwritten = self.memory.steering.as_ref().and_then(|it| it.overwrites.trouble());
        let kept_awake = lost_in_sleep.filter(|_| self.memory.is_kept_awake).map(|data| {
            Trouble::Engine(format!("it never sleeps, since that would lose {data}").into())
        });
        [of_gate, refused, overwritten, kept_awake].into_iter().flatten().collect()
    }
}
