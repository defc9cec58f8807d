//! Holds a change of count back, as far as the workload's limits and cooldowns demand.

use std::collections::VecDeque;
use std::time::Duration;

use wakeline_model::{Limit, LimitedBy, Scale, ScalingPolicy, Select, Step, Time};

use crate::deadlines::Deadlines;

/// Older changes are merged into later ones, which errs toward moving slowly.
const CHANGES_KEPT: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimiter {
    /// Oldest first.
    changes: VecDeque<Change>,
    /// Counts, each with the last time that no more was wanted. They rise from front to back.
    troughs: VecDeque<(u32, Time)>,
    wanted: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    at: Time,
    from: u32,
    rose: bool,
}

impl RateLimiter {
    pub(crate) fn is_needed(scale: &Scale) -> bool {
        scale.up.is_some() || scale.down.is_some() || !scale.up_window.is_zero()
    }

    /// The count to go to, and what kept it from being `wanted`. `least` is owed at once.
    pub(crate) fn allow(
        &mut self,
        current: u32,
        wanted: u32,
        least: u32,
        scale: &Scale,
        now: &mut Deadlines,
    ) -> (u32, Option<LimitedBy>) {
        let sustained = self.lowest_recent(current, wanted, scale.up_window, now).max(current);
        // Limits count from the floor, which is owed whatever they say.
        let from = current.max(least);
        let rises = wanted > current;
        let pace = if rises { &scale.up } else { &scale.down };
        let falls_asleep = wanted < scale.floor();
        let (mut count, brake) = match pace.as_deref() {
            _ if wanted == current => return (current, None),
            Some(ScalingPolicy { select: Select::Paused, .. }) => {
                let count = current.max(scale.min.min(least));
                return (count, (count != wanted).then_some(LimitedBy::Paused));
            }
            _ if self.is_cooling(scale, now) => (current, LimitedBy::Cooldown),
            Some(ScalingPolicy { select: Select::Disabled, .. }) if !falls_asleep => {
                (current, LimitedBy::Disabled)
            }
            pace => match pace.and_then(|pace| self.reach(from, rises, pace, now)) {
                Some(reach) if rises && reach < sustained => {
                    (reach.max(current), LimitedBy::Limits)
                }
                _ if rises => (sustained, LimitedBy::UpWindow),
                reach => (reach.unwrap_or(0).clamp(wanted, current), LimitedBy::Limits),
            },
        };
        count = count.max(least);
        // Waking starts no cooldown, or the load that caused it would have to wait one out.
        if count < current || count > from {
            self.record(Change { at: now.time, from, rose: rises });
        }
        (count, (count != wanted).then_some(brake))
    }

    fn record(&mut self, change: Change) {
        self.changes.push_back(change);
        if self.changes.len() > CHANGES_KEPT
            && let Some(oldest) = self.changes.pop_front()
        {
            self.changes[0].from = oldest.from;
        }
    }

    fn is_cooling(&self, scale: &Scale, now: &mut Deadlines) -> bool {
        self.changes.back().is_some_and(|last| {
            let pace = if last.rose { &scale.up } else { &scale.down };
            pace.as_ref().is_some_and(|pace| !now.passed(last.at + pace.cooldown))
        })
    }

    /// The furthest count that the limits allow now, if there are any.
    fn reach(
        &self,
        current: u32,
        rises: bool,
        pace: &ScalingPolicy,
        now: &mut Deadlines,
    ) -> Option<u32> {
        let each = pace.limits.iter().map(|&Limit { step, per }| {
            let first_in_period = self.changes.iter().find(|change| !now.passed(change.at + per));
            let start = u64::from(first_in_period.map_or(current, |change| change.from));
            let step = match step {
                Step::Instances(instances) => u64::from(instances),
                Step::Percent(percent) => (start * u64::from(percent)).div_ceil(100),
            };
            let reach = if rises { start + step } else { start.saturating_sub(step) };
            u32::try_from(reach).unwrap_or(u32::MAX)
        });
        if rises == (pace.select == Select::Min) { each.min() } else { each.max() }
    }

    /// The lowest count that was wanted within `window`.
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
