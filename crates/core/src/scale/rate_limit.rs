//! Holds a change of count back, as far as the workload's limits and cooldowns demand.

use std::collections::VecDeque;
use std::time::Duration;

use wakeline_model::{CountChange, Limit, LimitedBy, Scale, ScalingPolicy, Select, Step, Time};

use crate::deadlines::Deadlines;

/// Older changes are merged into later ones, which errs toward moving slowly.
const CHANGES_KEPT: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimiter {
    /// The recent changes, oldest first.
    changes: VecDeque<CountChange>,
    /// Counts, each with the last time that no more was wanted. They rise from front to back.
    troughs: VecDeque<(u32, Time)>,
    wanted: Option<u32>,
}

impl RateLimiter {
    pub(crate) fn is_needed(scale: &Scale) -> bool {
        scale.up.is_some() || scale.down.is_some() || !scale.up_window.is_zero()
    }

    /// Returns the count to go to, and what kept it from being `wanted`. No limit holds it below `floor`.
    pub(crate) fn allow(
        &mut self,
        current: u32,
        wanted: u32,
        floor: u32,
        scale: &Scale,
        now: &mut Deadlines,
    ) -> (u32, Option<LimitedBy>) {
        let sustained = self.lowest_recent(current, wanted, scale.up_window, now).max(current);
        // Limits count from the floor, which is owed whatever they say.
        let from = current.max(floor);
        let rises = wanted > current;
        let policy = if rises { &scale.up } else { &scale.down };
        let falls_asleep = wanted < scale.floor();
        if wanted == current {
            return (current, None);
        }
        let (mut count, limited_by) = match policy.as_deref() {
            Some(ScalingPolicy { select: Select::Paused, .. }) => {
                let count = current.max(scale.min.min(floor));
                return (count, (count != wanted).then_some(LimitedBy::Paused));
            }
            _ if self.is_cooling_down(scale, now) => (current, LimitedBy::Cooldown),
            Some(ScalingPolicy { select: Select::Disabled, .. }) if !falls_asleep => {
                (current, LimitedBy::Disabled)
            }
            policy => match policy.and_then(|policy| self.furthest(from, rises, policy, now)) {
                Some(furthest) if rises && furthest < sustained => {
                    (furthest.max(current), LimitedBy::Limits)
                }
                _ if rises => (sustained, LimitedBy::UpWindow),
                furthest => (furthest.unwrap_or(0).clamp(wanted, current), LimitedBy::Limits),
            },
        };
        count = count.max(floor);
        // Waking starts no cooldown, or the load that caused it would have to wait one out.
        if count < current || count > from {
            self.record(CountChange { at: now.time, from, rose: rises });
        }
        (count, (count != wanted).then_some(limited_by))
    }

    /// Makes a limiter that knows of one earlier change.
    pub(crate) fn after(change: CountChange) -> Self {
        Self { changes: [change].into(), ..Self::default() }
    }

    /// Returns the last change, if it has begun a cooldown.
    pub(crate) fn cooldown_start(&self, scale: &Scale) -> Option<CountChange> {
        self.changes.back().copied().filter(|last| {
            let policy = if last.rose { &scale.up } else { &scale.down };
            policy.as_ref().is_some_and(|policy| !policy.cooldown.is_zero())
        })
    }

    fn record(&mut self, change: CountChange) {
        self.changes.push_back(change);
        if self.changes.len() > CHANGES_KEPT
            && let Some(oldest) = self.changes.pop_front()
        {
            self.changes[0].from = oldest.from;
        }
    }

    fn is_cooling_down(&self, scale: &Scale, now: &mut Deadlines) -> bool {
        self.changes.back().is_some_and(|last| {
            let policy = if last.rose { &scale.up } else { &scale.down };
            policy.as_ref().is_some_and(|policy| !now.passed(last.at + policy.cooldown))
        })
    }

    /// Returns the furthest count that the limits allow now, if there are any.
    fn furthest(
        &self,
        current: u32,
        rises: bool,
        policy: &ScalingPolicy,
        now: &mut Deadlines,
    ) -> Option<u32> {
        let bounds = policy.limits.iter().map(|&Limit { step, per }| {
            let first_in_period = self.changes.iter().find(|change| !now.passed(change.at + per));
            let start = u64::from(first_in_period.map_or(current, |change| change.from));
            let step = match step {
                Step::Instances(instances) => u64::from(instances),
                Step::Percent(percent) => (start * u64::from(percent)).div_ceil(100),
            };
            let furthest = if rises { start + step } else { start.saturating_sub(step) };
            u32::try_from(furthest).unwrap_or(u32::MAX)
        });
        if rises == (policy.select == Select::Min) { bounds.min() } else { bounds.max() }
    }

    /// Records `wanted`, and returns the lowest count that was wanted within `window`.
    fn lowest_recent(
        &mut self,
        current: u32,
        wanted: u32,
        window: Duration,
        now: &mut Deadlines,
    ) -> u32 {
        let until_now = self.wanted.replace(wanted).unwrap_or(current);
        while self.troughs.back().is_some_and(|&(count, _)| count >= until_now) {
            self.troughs.pop_back();
        }
        self.troughs.push_back((until_now, now.time));
        while let Some(&(count, at)) = self.troughs.front().filter(|(count, _)| *count < wanted) {
            if !now.passed(at + window) {
                return count;
            }
            self.troughs.pop_front();
        }
        wanted
    }
}
