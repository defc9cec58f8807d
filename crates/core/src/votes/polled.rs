//! The vote of a trigger that has to be asked, and when to ask it.

use std::time::Duration;

use super::{Situation, instances_for};
use crate::time::Now;
use crate::{Blindness, Event, Evidence, Label, Outcome, Polled, Read, Reading, Rule, Time, Vote};

/// However fast jobs end, one trigger is read no more often than this.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Feed {
    name: Label,
    polled: Polled,
    /// A reading that began earlier belongs to whatever had this name before.
    created: Time,
    latest: Option<Reading>,
    /// Readings in a row with no value.
    misses: u32,
    last_good_vote: Option<u32>,
}

impl Feed {
    pub(super) fn new(name: &Label, polled: &Polled, now: &Now) -> Self {
        let (name, polled) = (name.clone(), polled.clone());
        Self { name, polled, created: now.time, latest: None, misses: 0, last_good_vote: None }
    }

    pub(super) fn is_for(&self, name: &Label, polled: &Polled) -> bool {
        self.name == *name && self.polled == *polled
    }

    /// Takes in a new reading, and says whether that ended an outage.
    pub(super) fn update(&mut self, situation: &Situation<'_>, events: &mut Vec<Event>) -> bool {
        let reading = situation.inputs.readings.get(&self.name);
        let Some(reading) = reading.filter(|reading| reading.began >= self.wanted_since()) else {
            return false;
        };
        self.latest = Some(reading.clone());
        match self.value() {
            Ok(value) => {
                self.last_good_vote = Some(self.judge(value).0);
                let recovered = std::mem::take(&mut self.misses) > 0;
                events.extend(recovered.then(|| Event::TriggerBack(self.name.clone())));
                recovered
            }
            Err(blindness) => {
                if self.misses == 0 {
                    events.push(Event::TriggerLost { trigger: self.name.clone(), blindness });
                }
                self.misses = self.misses.saturating_add(1);
                // After a restart the last vote is unknown, and the count is the best trace of it.
                self.last_good_vote.get_or_insert(situation.count);
                false
            }
        }
    }

    pub(super) fn vote(&self, situation: &Situation<'_>) -> Vote {
        let scale = &situation.workload.scale;
        let Rule::PerInstance { target, .. } = self.polled.rule;
        let (evidence, wants, active) = match (self.value(), scale.fallback) {
            (Ok(value), _) => {
                let (wants, active) = self.judge(value);
                (Evidence::Value { value, target }, Some(wants), active)
            }
            (Err(blindness), Some(fallback)) if self.misses >= fallback.after => {
                // No data wakes nothing, and it puts nothing to sleep either.
                let active = blindness != Blindness::NoData || situation.count > scale.min;
                let wants = fallback.replicas.max(self.last_good_vote.unwrap_or(0));
                (Evidence::Fallback(blindness), Some(wants), active)
            }
            (Err(blindness), _) => (Evidence::Blind(blindness), None, false),
        };
        Vote { trigger: self.name.clone(), evidence, wants, active }
    }

    pub(super) fn read(&self, every: Duration, newer_than: Time, now: &mut Now) -> Option<Read> {
        let due = self.latest.as_ref().is_none_or(|latest| {
            let outdated = latest.began < newer_than && self.misses == 0;
            now.passed(latest.began + if outdated { SHORTEST_GAP.min(every) } else { every })
        });
        due.then(|| {
            now.look_again_in(every);
            let since = self.wanted_since().max(newer_than).max(now.time - every / 2);
            Read { trigger: self.name.clone(), since }
        })
    }

    fn wanted_since(&self) -> Time {
        self.latest.as_ref().map_or(self.created, |latest| latest.began + Duration::from_micros(1))
    }

    fn value(&self) -> Result<f64, Blindness> {
        match self.latest.as_ref().map(|reading| &reading.outcome) {
            None => Err(Blindness::Unread),
            Some(Outcome::Value(value)) => Ok(*value),
            Some(Outcome::NoData) => Err(Blindness::NoData),
            Some(Outcome::Failed(cause)) => Err(Blindness::Failed(cause.clone())),
        }
    }

    /// The count that `value` asks for, and whether it is active.
    fn judge(&self, value: f64) -> (u32, bool) {
        let Rule::PerInstance { target, activation } = self.polled.rule;
        (instances_for(value, target), value > activation)
    }
}
