//! Brings a platform that places instances itself to the count and the revision that are wanted.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::fleet::Fleet;
use crate::overwrites::Overwrites;
use crate::time::Now;
use crate::{
    Action, Counted, Deploy, Event, Gate, Inputs, InstanceId, Picking, Revision, RevisionNumber,
    SetCount, Spec, Time, Version, Workload, backoff,
};

const LONGEST_REPEAT: Duration = Duration::from_secs(5);
/// How often a platform that has given up is asked to try again.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long a fall waits for the platform to say who would go. Then nobody is drained for it.
const BLIND_AFTER: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct Steering {
    /// The platform's count and spec at the last decision.
    known: Option<(u32, Spec)>,
    pub(crate) allowed: Option<RangeInclusive<u32>>,
    given: Option<Given>,
    unpredictable_since: Option<Time>,
    pub(crate) overwrites: Overwrites,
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
    /// Its count, until the platform has been seen to change.
    unseen: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
struct Order {
    count: u32,
    revision: Option<RevisionNumber>,
    version: Version,
    is_awaited: bool,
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
    pub(crate) is_paused: bool,
}

impl Steering {
    pub(crate) fn observe(&mut self, counted: &Counted, inputs: &Inputs, now: Time) -> Shift {
        let has_taken =
            self.given.as_ref().is_some_and(|given| given.order.version != counted.version);
        self.refused.take_if(|_| has_taken);
        if inputs.refused.is_some() {
            (self.refused, self.refused_arrivals) =
                (inputs.refused.clone(), inputs.demand.arrivals);
        }
        self.allowed = Some(counted.allowed.clone());
        self.unpredictable_since = matches!(counted.picking, Picking::Unknown(_))
            .then(|| self.unpredictable_since.unwrap_or(now));
        let known = self.known.replace((counted.current, counted.spec));
        // An order may have been carried out and undone between two looks.
        let awaited = self.given.as_mut().filter(|_| has_taken).and_then(|it| it.unseen.take());
        if let Some(writer) = &counted.writer
            && awaited.or(known.map(|(count, _)| count)).is_some_and(|it| it != counted.current)
        {
            self.overwrites.note(writer, now);
        }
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
        let Counted { current, version, ref places, ref picking, .. } = *counted;
        let to = match counted.nearest_allowed(course.desired) {
            _ if !may_change => current,
            _ if current > 0 && self.overwrites.is_yielding(now) => current,
            to if (1..current).contains(&to)
                && !course.is_paused
                && self
                    .unpredictable_since
                    .is_some_and(|since| !now.passed(since + BLIND_AFTER)) =>
            {
                current.min(workload.scale.max)
            }
            to if inputs.ties.unmet.is_some() => to.min(current),
            // A platform starts one while the last is still stopping, and the two would share its data.
            _ if current == 0
                && workload.has_exclusive_volumes()
                && fleet.members().next().is_some() =>
            {
                0
            }
            to => to,
        };
        // From zero nothing is disturbed by reading its secrets and variables afresh.
        let is_due =
            |it: &&Revision| counted.deployed != Some(it.number) || (current == 0 && to > 0);
        let due = course.revision.filter(is_due);
        // With no surge, the platform begins a rollout by stopping one.
        let makes_room =
            due.is_some() && workload.rollout.surge == 0 && matches!(picking, Picking::Hinted(_));
        let kept = match picking {
            _ if !may_change => places.len(),
            Picking::Unknown(_) if to > 0 => places.len(),
            _ if makes_room => places.len().saturating_sub(1),
            _ => to as usize,
        };
        let victims = victims(counted, kept, fleet, inputs);
        fleet.drain_only(&victims, now);

        let is_awaited = inputs.is_awaited();
        if let Some(Revision { number, run, .. }) = due {
            let (count, revision) = (to.max(current), *number);
            let victims = if makes_room { victims } else { Vec::new() };
            let order = Order { count, revision: Some(revision), version, is_awaited: false };
            let is_ready = fleet.have_drained(&victims, workload, inputs, now);
            return (is_ready && self.is_new(order, now)).then(|| {
                fleet.give_up(&victims, inputs, now, events);
                Action::Deploy(Deploy { revision, run: Arc::clone(run), count, victims })
            });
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
        let order = Order { count: to, revision: None, version, is_awaited };
        (is_wanted && self.is_new(order, now)).then(|| {
            if to < current {
                fleet.give_up(&victims, inputs, now, events);
            }
            Action::SetCount(SetCount { to, if_version: version, victims, is_awaited })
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
        self.given = Some(Given { unseen: Some(order.count), order, at: now.time, repeats });
        now.look_again_in(pause(repeats));
        true
    }
}

/// All but the first `kept`. Where there is a choice, the idlest go.
fn victims(counted: &Counted, kept: usize, fleet: &Fleet, inputs: &Inputs) -> Vec<InstanceId> {
    if kept >= counted.places.len() {
        return Vec::new();
    }
    let mut places = counted.places.clone();
    if let Picking::Hinted(free) = counted.picking {
        let free = free.min(places.len());
        places[..free]
            .sort_by_key(|place| std::cmp::Reverse(place.map(|id| fleet.worth(id, inputs))));
    }
    places.into_iter().skip(kept).flatten().collect()
}
