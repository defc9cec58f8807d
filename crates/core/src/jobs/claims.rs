//! Which jobs have taken their messages.
//!
//! A queue's depth still counts the message of a job that has just started. Such a job is *waiting*,
//! and no second job is started for its message. It has *claimed* one when the depth falls, when its
//! busy check says so, or after `scale.claimTimeout`.

use std::collections::{BTreeMap, BTreeSet};

use wakeline_model::{Evidence, Ident, InstanceId, Time, Vote};

use super::stall::StallDetector;
use crate::context::Context;
use crate::instances::{Changes, InstanceSet, TrackedInstance};

#[derive(Debug, Default)]
pub(super) struct Claims {
    claimed: BTreeSet<InstanceId>,
    /// How many jobs have ended with no claim. The next fall in depth is put down to them first.
    ended_unclaimed: u32,
    pub(super) depths: BTreeMap<Ident, Depth>,
    /// A depth that was read before this may count work that a job has since taken or finished.
    pub(super) outdated_before: Time,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Depth {
    read_at: Time,
    value: f64,
    /// How many jobs that value asks for.
    pub(super) jobs: u32,
}

impl Claims {
    /// Returns the depth of a trigger's queue, unless it is outdated.
    pub(super) fn fresh_depth(&self, trigger: &Ident) -> Option<Depth> {
        self.depths.get(trigger).copied().filter(|depth| depth.read_at >= self.outdated_before)
    }

    pub(super) fn is_waiting(&self, cx: &mut Context<'_>, job: &TrackedInstance) -> bool {
        if job.run.busy.is_some() {
            return !job.is_busy();
        }
        !self.claimed.contains(&job.id)
            && !job.is_ready_for(cx.workload.scale.claim_timeout, &mut cx.now)
    }

    /// Takes in the jobs that have ended or become busy, and the new depths.
    pub(super) fn update(
        &mut self,
        cx: &mut Context<'_>,
        votes: &[Vote],
        instances: &InstanceSet,
        changes: &Changes,
        stall: &mut StallDetector,
    ) {
        let now = cx.now.time;
        for (job, exit) in &changes.ended {
            self.outdated_before = now;
            if !self.claimed.remove(&job.id) {
                self.ended_unclaimed += 1;
            }
            if job.succeeded(exit) {
                stall.record_success(job, now);
            }
        }
        for job in instances.iter().filter(|job| job.is_busy()) {
            if self.claimed.insert(job.id) {
                self.outdated_before = now;
            }
        }

        let depths_before = std::mem::take(&mut self.depths);
        for vote in votes {
            let Evidence::Value { value, .. } = vote.evidence else { continue };
            let Some(reading) = cx.inputs.readings.get(&vote.trigger) else { continue };
            let depth = Depth { read_at: reading.began, value, jobs: vote.wants.unwrap_or(0) };
            if let Some(before) = depths_before.get(&vote.trigger) {
                if before.value != depth.value {
                    stall.reset();
                }
                self.attribute_fall(
                    cx,
                    before.jobs.saturating_sub(depth.jobs),
                    &vote.trigger,
                    instances,
                );
            }
            self.depths.insert(vote.trigger.clone(), depth);
        }

        if self.depths.values().all(|depth| depth.read_at >= self.outdated_before) {
            self.ended_unclaimed = 0;
            stall.record_fresh_depths(now);
        }
    }

    /// Puts a fall in depth down to the jobs most likely to have caused it: those that have ended,
    /// then the oldest that were started for this trigger or for none, then the others.
    fn attribute_fall(
        &mut self,
        cx: &mut Context<'_>,
        fall: u32,
        trigger: &Ident,
        instances: &InstanceSet,
    ) {
        let by_ended = fall.min(self.ended_unclaimed);
        self.ended_unclaimed -= by_ended;
        let mut candidates = Vec::new();
        for job in instances.active() {
            if job.launched.is_some() && job.run.busy.is_none() && self.is_waiting(cx, job) {
                let is_for_other = job.trigger.as_ref().is_some_and(|own| own != trigger);
                candidates.push((is_for_other, job.id));
            }
        }
        candidates.sort_unstable();
        self.claimed.extend(candidates.iter().take((fall - by_ended) as usize).map(|(_, id)| id));
    }
}
