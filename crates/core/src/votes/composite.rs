//! The vote of a formula, which takes the place of the votes that it is made from.

use super::Situation;
use super::judge::Judge;
use super::polled::Feed;
use crate::{Behavior, Blindness, Composite, Evidence, Label, Time, Vote};

#[derive(Debug, Default)]
pub(super) struct State {
    /// Of the values that every input had a part in.
    whole: Judge,
    /// Of those with `nil` for an input.
    partial: Judge,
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
        name: &Label,
        composite: &Composite,
        feeds: &[Feed],
        situation: &Situation<'_>,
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
            (vote.wants, vote.active) = (Some(0), false);
            if let Some(value) = value {
                vote.evidence = Evidence::Input(value);
                values.push((vote.trigger.clone(), value));
            }
        }
        let value_of = |variable: &str| {
            values.iter().rfind(|(name, _)| name.as_str() == variable).map(|(_, value)| *value)
        };
        let result = composite.formula.evaluate(&value_of);
        votes.push(self.vote(name, composite, result, feeds, situation));
    }

    fn vote(
        &mut self,
        name: &Label,
        Composite { rule, restraint, .. }: &Composite,
        result: Result<Option<f64>, &'static str>,
        feeds: &[Feed],
        situation: &Situation<'_>,
    ) -> Vote {
        let round = feeds.iter().filter_map(|feed| Some(feed.latest.as_ref()?.began)).min();
        let mut judged = |judge: &mut Judge, value: f64| {
            let key = match round.filter(|_| rule.is_relative(restraint)) {
                Some(round) => Taken::Round(round),
                None => Taken::Value(value),
            };
            if self.taken.replace(key) != Some(key) || judge.is_in_outage() {
                judge.take(value, rule, restraint, situation);
            }
            judge.vote(name, value, rule, restraint, situation)
        };

        let blind = || feeds.iter().filter_map(|feed| Some((feed.misses, feed.value().err()?)));
        let Some((misses, blindness)) = blind().max_by_key(|(misses, _)| *misses) else {
            let blindness = match result {
                Ok(Some(value)) => return judged(&mut self.whole, value),
                Ok(None) => Blindness::NoData,
                Err(problem) => Blindness::Failed(problem.into()),
            };
            return self.whole.blind_vote(name, blindness, 0, situation);
        };
        if misses > 0 {
            self.whole.miss(situation);
        }
        let leaves_it_to_formula = situation.workload.scale.fallback.is_some_and(|fallback| {
            fallback.behavior == Behavior::Formula && misses >= fallback.after
        });
        match result {
            Ok(Some(value)) if leaves_it_to_formula => {
                let Vote { wants, active, .. } = judged(&mut self.partial, value);
                Vote {
                    trigger: name.clone(),
                    evidence: Evidence::Fallback(blindness),
                    wants: wants.map(|wants| self.whole.at_least_last_good(wants)),
                    active: active || situation.count > situation.workload.scale.min,
                }
            }
            _ => self.whole.blind_vote(name, blindness, misses, situation),
        }
    }
}
