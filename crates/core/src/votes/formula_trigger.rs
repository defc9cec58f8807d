//! The vote of a formula, which takes the place of the votes that it is made from.

use wakeline_model::{Behavior, Evidence, FormulaTrigger, Ident, MissingData, Time, Vote};

use super::VoteContext;
use super::polled::PolledState;
use super::rule;
use super::rule_evaluator::RuleEvaluator;

#[derive(Debug, Default)]
pub(super) struct State {
    /// Of the values that every input had a part in.
    whole: RuleEvaluator,
    /// Of those with `nil` for an input.
    partial: RuleEvaluator,
    taken: Option<Taken>,
}

/// What was judged last.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Taken {
    Value(f64),
    /// A rule that builds on the count acts once for each round of readings, named by its oldest.
    Round(Time),
}

impl State {
    pub(super) fn replace_votes(
        &mut self,
        name: &Ident,
        composite: &FormulaTrigger,
        feeds: &[PolledState],
        context: &VoteContext<'_>,
        votes: &mut Vec<Vote>,
    ) {
        let mut values = Vec::new();
        for vote in votes.iter_mut() {
            let feed = feeds.iter().find(|feed| feed.name == vote.trigger);
            let value = match (feed, &vote.evidence) {
                (Some(feed), _) => feed.value().ok(),
                (_, Evidence::Window { .. }) => vote.wants.map(f64::from),
                // Requests keep their own votes, since nothing else would serve them.
                (_, &Evidence::Concurrency { held, in_flight, .. }) => {
                    values.push((vote.trigger.clone(), f64::from(held) + in_flight));
                    continue;
                }
                (_, Evidence::Rate { per_second, .. } | Evidence::Steps { per_second, .. }) => {
                    values.push((vote.trigger.clone(), *per_second));
                    continue;
                }
                _ => continue,
            };
            vote.wants = Some(0);
            vote.active = false;
            if let Some(value) = value {
                vote.evidence = Evidence::Input(value);
                values.push((vote.trigger.clone(), value));
            }
        }
        let value_of = |variable: &str| {
            values.iter().rfind(|(name, _)| name.as_str() == variable).map(|(_, value)| *value)
        };
        let result = composite.formula.evaluate(&value_of);
        votes.push(self.vote(name, composite, result, feeds, context));
    }

    fn vote(
        &mut self,
        name: &Ident,
        FormulaTrigger { rule, step_limits, .. }: &FormulaTrigger,
        result: Result<Option<f64>, &'static str>,
        feeds: &[PolledState],
        context: &VoteContext<'_>,
    ) -> Vote {
        let round = feeds.iter().filter_map(|feed| Some(feed.latest.as_ref()?.began)).min();
        let mut judged = |evaluate: &mut RuleEvaluator, value: f64| {
            let key = match round.filter(|_| rule::is_relative(rule, step_limits)) {
                Some(round) => Taken::Round(round),
                None => Taken::Value(value),
            };
            if self.taken.replace(key) != Some(key) || evaluate.is_in_outage() {
                evaluate.take(value, rule, step_limits, context);
            }
            evaluate.vote(name, value, rule, step_limits, context)
        };

        let blind = || feeds.iter().filter_map(|feed| Some((feed.misses, feed.value().err()?)));
        let Some((misses, missing)) = blind().max_by_key(|(misses, _)| *misses) else {
            let missing = match result {
                Ok(Some(value)) => return judged(&mut self.whole, value),
                Ok(None) => MissingData::NoData,
                Err(problem) => MissingData::Failed(problem.into()),
            };
            return self.whole.blind_vote(name, missing, 0, context);
        };
        if misses > 0 {
            self.whole.miss(context);
        }
        let leaves_it_to_formula = context.workload.scale.fallback.is_some_and(|fallback| {
            fallback.behavior == Behavior::Formula && misses >= fallback.after
        });
        match result {
            Ok(Some(value)) if leaves_it_to_formula => {
                let Vote { wants, active, .. } = judged(&mut self.partial, value);
                Vote {
                    trigger: name.clone(),
                    evidence: Evidence::Fallback(missing),
                    wants: wants.map(|wants| self.whole.at_least_last_good(wants)),
                    active: active || context.count > context.workload.scale.min,
                }
            }
            _ => self.whole.blind_vote(name, missing, misses, context),
        }
    }
}
