//! From a series of values, and of gaps in it, to a vote.

use wakeline_model::{Behavior, Evidence, Ident, MissingData, Rule, StepLimits, Vote};

use super::context::VoteContext;
use super::rule::{self, Counts, Recommendation};

#[derive(Debug, Default)]
pub(super) struct RuleEvaluator {
    /// What the newest value asked for when it came.
    recommendation: Option<Recommendation>,
    /// How many values in a row have been within a threshold's bounds.
    streak: u32,
    last_good_vote: Option<u32>,
    /// The count when the present outage began.
    count_at_outage: Option<u32>,
}

impl RuleEvaluator {
    pub(super) fn record(
        &mut self,
        value: f64,
        rule: &Rule,
        step_limits: &StepLimits,
        context: &VoteContext<'_>,
    ) {
        self.streak = if rule::is_within(rule, value) { self.streak.saturating_add(1) } else { 0 };
        let recommendation =
            rule::recommendation(rule, value, step_limits, counts(context), self.streak);
        self.last_good_vote = Some(count_for(recommendation, context));
        self.recommendation = Some(recommendation);
        self.count_at_outage = None;
    }

    pub(super) fn record_failure(&mut self, context: &VoteContext<'_>) {
        self.streak = 0;
        self.count_at_outage.get_or_insert(context.count);
        // After a restart the last vote is unknown, and the count is the best trace of it.
        self.last_good_vote.get_or_insert(context.count);
    }

    pub(super) fn vote(
        &self,
        name: &Ident,
        value: f64,
        rule: &Rule,
        step_limits: &StepLimits,
        context: &VoteContext<'_>,
    ) -> Vote {
        let settled = self.recommendation.filter(|_| rule::is_relative(rule, step_limits));
        let recommendation = settled
            .unwrap_or_else(|| rule::recommendation(rule, value, step_limits, counts(context), 0));
        let wants = count_for(recommendation, context);
        let evidence = match *rule {
            Rule::PerInstance { target, .. } => Evidence::Value { value, target },
            Rule::Ratio { target, .. } => Evidence::Ratio { value, target },
            Rule::Exact => Evidence::Exact(value),
            Rule::Threshold(_) => Evidence::Bounds { value, within: self.streak > 0 },
        };
        let active = rule::is_active(rule, value, wants);
        Vote { trigger: name.clone(), evidence, wants: Some(wants), active }
    }

    /// `failures` is how many readings in a row have had no value.
    pub(super) fn vote_without_data(
        &self,
        name: &Ident,
        missing: MissingData,
        failures: u32,
        context: &VoteContext<'_>,
    ) -> Vote {
        let trigger = name.clone();
        let scale = &context.workload.scale;
        let Some(fallback) = scale.fallback.filter(|fallback| failures >= fallback.after) else {
            return Vote {
                trigger,
                evidence: Evidence::MissingData(missing),
                wants: None,
                active: false,
            };
        };
        let count = fallback.count(self.count_at_outage.unwrap_or(context.count));
        let wakes =
            missing != MissingData::NoData && (count > 0 || fallback.behavior == Behavior::Static);
        // A fallback that would wake nothing must not put anything to sleep either.
        let active = wakes || context.count > scale.min;
        let wants = Some(self.at_least_last_good(count));
        Vote { trigger, evidence: Evidence::Fallback(missing), wants, active }
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.count_at_outage.is_some()
    }

    pub(super) fn at_least_last_good(&self, count: u32) -> u32 {
        count.max(self.last_good_vote.unwrap_or(0))
    }
}

fn counts(context: &VoteContext<'_>) -> Counts {
    Counts { desired: context.count, ready: context.instances.ready_count() }
}

fn count_for(recommendation: Recommendation, context: &VoteContext<'_>) -> u32 {
    match recommendation {
        Recommendation::Stay => context.count,
        Recommendation::Count(count) => count,
    }
}
