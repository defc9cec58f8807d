//! From a series of values, and of gaps in it, to a vote.

use super::Situation;
use crate::fleet::tally;
use crate::rule::{Counts, Wish};
use crate::{Behavior, Blindness, Evidence, Label, Restraint, Rule, Vote};

#[derive(Debug, Default)]
pub(super) struct Judge {
    /// What the newest value asked for when it came.
    wish: Option<Wish>,
    /// Values in a row within a threshold's bounds.
    streak: u32,
    last_good_vote: Option<u32>,
    /// The count when the present outage began.
    count_at_outage: Option<u32>,
}

impl Judge {
    pub(super) fn take(
        &mut self,
        value: f64,
        rule: &Rule,
        restraint: &Restraint,
        situation: &Situation<'_>,
    ) {
        self.streak = if rule.is_within(value) { self.streak.saturating_add(1) } else { 0 };
        let wish = rule.wish(value, restraint, counts(situation), self.streak);
        self.last_good_vote = Some(count_for(wish, situation));
        (self.wish, self.count_at_outage) = (Some(wish), None);
    }

    pub(super) fn miss(&mut self, situation: &Situation<'_>) {
        self.streak = 0;
        self.count_at_outage.get_or_insert(situation.count);
        // After a restart the last vote is unknown, and the count is the best trace of it.
        self.last_good_vote.get_or_insert(situation.count);
    }

    pub(super) fn vote(
        &self,
        name: &Label,
        value: f64,
        rule: &Rule,
        restraint: &Restraint,
        situation: &Situation<'_>,
    ) -> Vote {
        let settled = self.wish.filter(|_| rule.is_relative(restraint));
        let wish = settled.unwrap_or_else(|| rule.wish(value, restraint, counts(situation), 0));
        let wants = count_for(wish, situation);
        let evidence = match *rule {
            Rule::PerInstance { target, .. } => Evidence::Value { value, target },
            Rule::Ratio { target, .. } => Evidence::Ratio { value, target },
            Rule::Exact => Evidence::Exact(value),
            Rule::Threshold(_) => Evidence::Bounds { value, within: self.streak > 0 },
        };
        let active = rule.is_active(value, wants);
        Vote { trigger: name.clone(), evidence, wants: Some(wants), active }
    }

    /// `misses` is how many readings in a row have had no value.
    pub(super) fn blind_vote(
        &self,
        name: &Label,
        blindness: Blindness,
        misses: u32,
        situation: &Situation<'_>,
    ) -> Vote {
        let (trigger, scale) = (name.clone(), &situation.workload.scale);
        let Some(fallback) = scale.fallback.filter(|fallback| misses >= fallback.after) else {
            return Vote {
                trigger,
                evidence: Evidence::Blind(blindness),
                wants: None,
                active: false,
            };
        };
        let count = fallback.count(self.count_at_outage.unwrap_or(situation.count));
        let wakes =
            blindness != Blindness::NoData && (count > 0 || fallback.behavior == Behavior::Static);
        // What wakes nothing puts nothing to sleep either.
        let active = wakes || situation.count > scale.min;
        let wants = Some(self.at_least_last_good(count));
        Vote { trigger, evidence: Evidence::Fallback(blindness), wants, active }
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.count_at_outage.is_some()
    }

    pub(super) fn at_least_last_good(&self, count: u32) -> u32 {
        count.max(self.last_good_vote.unwrap_or(0))
    }
}

fn counts(situation: &Situation<'_>) -> Counts {
    let ready = tally(situation.fleet.staying().filter(|member| member.is_ready()));
    Counts { desired: situation.count, ready }
}

fn count_for(wish: Wish, situation: &Situation<'_>) -> u32 {
    match wish {
        Wish::Stay => situation.count,
        Wish::Count(count) => count,
    }
}
