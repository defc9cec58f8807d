//! Brings a platform that places instances itself to the count and the revision that are wanted.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::backoff;
use crate::fleet::Fleet;
use crate::time::Now;
use crate::{
    Action, Counted, Deploy, Event, Gate, Inputs, Revision, RevisionNumber, SetCount, Spec, Time,
    Version, Workload,
};

const LONGEST_REPEAT: Duration = Duration::from_secs(5);
/// How often a platform that has given up is asked to try again.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Steering {
    /// The platform's count and spec at the last decision.
    known: Option<(u32, Spec)>,
    pub(crate) allowed: Option<RangeInclusive<u32>>,
    given: Option<Given>,
    /// The revision that the platform would not take, and why.
    pub(crate) refused: Option<(RevisionNumber, Arc<str>)>,
    /// How many requests had arrived by then.
    pub(crate) refused_arrivals: u64,
}

#[derive(Debug)]
struct Given {
    order: Order,
    at: Time,
    repeats: u32,
}

#[derive(Debug, PartialEq, Eq)]
struct Order {
    count: u32,
    revision: Option<RevisionNumber>,
    version: Version,
}

/// How the platform has changed since the last decision.
#[derive(Default)]
pub(crate) struct Shift {
    pub(crate) has_risen: bool,
    pub(crate) has_new_spec: bool,
}

pub(crate) struct Course<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) counted: &'a Counted,
    pub(crate) desired: u32,
    /// `None` where the spec is not ours to write, or no longer matters.
    pub(crate) revision: Option<&'a Revision>,
    pub(crate) may_change: bool,
}

impl Steering {
    pub(crate) fn observe(&mut self, counted: &Counted, inputs: &Inputs) -> Shift {
        let has_taken =
            self.given.as_ref().is_some_and(|given| given.order.version != counted.version);
        self.refused.take_if(|_| has_taken);
        if inputs.refused.is_some() {
            (self.refused, self.refused_arrivals) =
                (inputs.refused.clone(), inputs.demand.arrivals);
        }
        self.allowed = Some(counted.allowed.clone());
        let known = self.known.replace((counted.current, counted.spec));
        known.map_or_else(Shift::default, |(count, spec)| Shift {
            has_risen: counted.current > count,
            has_new_spec: counted.spec != spec,
        })
    }

    /// Drains those that the platform will pick, and only then lowers the count.
    pub(crate) fn steer(
        &mut self,
        course: &Course<'_>,
        fleet: &mut Fleet,
        now: &mut Now,
        events: &mut Vec<Event>,
    ) -> Option<Action> {
        let Course { workload, inputs, counted, may_change, .. } = *course;
        let Counted { current, version, ref places, .. } = *counted;
        let to = match counted.nearest_allowed(course.desired) {
            _ if !may_change => current,
            to if inputs.ties.unmet.is_some() => to.min(current),
            to => to,
        };
        let kept = if may_change { to as usize } else { places.len() };
        let victims: Vec<_> = places.iter().skip(kept).flatten().copied().collect();
        fleet.drain_only(&victims, now);

        // From zero nothing is disturbed by reading its secrets and variables afresh.
        let is_due =
            |it: &&Revision| counted.deployed != Some(it.number) || (current == 0 && to > 0);
        if let Some(Revision { number, run, .. }) = course.revision.filter(is_due) {
            let count = to.max(current);
            let deploy = Deploy { revision: *number, run: Arc::clone(run), count };
            return self
                .is_new(Order { count, revision: Some(*number), version }, now)
                .then_some(Action::Deploy(deploy));
        }
        let is_short = places.iter().flatten().count() < current as usize;
        let is_wanted = match to.cmp(&current) {
            std::cmp::Ordering::Greater => true,
            std::cmp::Ordering::Less => fleet.have_drained(&victims, workload, inputs, now),
            std::cmp::Ordering::Equal => {
                matches!(counted.gate, Gate::GaveUp(_))
                    && is_short
                    && self.given.as_ref().is_none_or(|given| now.passed(given.at + RETRY_AFTER))
            }
        };
        (is_wanted && self.is_new(Order { count: to, revision: None, version }, now)).then(|| {
            if to < current {
                fleet.give_up(&victims, inputs, now, events);
            }
            Action::SetCount(SetCount { to, if_version: version })
        })
    }

    /// Whether to give `order` now. One that has had no effect is repeated, less and less often.
    fn is_new(&mut self, order: Order, now: &mut Now) -> bool {
        let pause = |repeats: u32| backoff::delay(repeats.saturating_add(2)).min(LONGEST_REPEAT);
        let repeats = match self.given.as_ref().filter(|given| given.order == order) {
            None => 0,
            Some(given) if now.passed(given.at + pause(given.repeats)) => given.repeats + 1,
            Some(_) => return false,
        };
        self.given = Some(Given { order, at: now.time, repeats });
        now.look_again_in(pause(repeats));
        true
    }
}
