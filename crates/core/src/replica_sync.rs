//! Brings a platform that places instances itself to the count and the revision that are wanted.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Action, Deploy, Event, Generation, Inputs, InstanceId, Revision, RevisionNumber, Scalability,
    ScaleTarget, SetCount, TemplateHash, Time, VictimOrder, Workload,
};

use crate::backoff;
use crate::deadlines::Deadlines;
use crate::foreign_writes::ForeignWrites;
use crate::instances::InstanceSet;

const MAX_REPEAT: Duration = Duration::from_secs(5);
/// How often a platform that has given up is asked to try again.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How long a fall waits for the platform to say who would go. Then nobody is drained for it.
const BLIND_AFTER: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct ReplicaSync {
    /// The platform's count and spec at the last decision.
    known: Option<(u32, TemplateHash)>,
    pub(crate) allowed: Option<RangeInclusive<u32>>,
    given: Option<PendingWrite>,
    unpredictable_since: Option<Time>,
    pub(crate) foreign_writes: ForeignWrites,
    /// The revision that the platform would not take, and why.
    pub(crate) refused: Option<(RevisionNumber, Arc<str>)>,
    /// How many requests had arrived by then.
    pub(crate) refused_arrivals: u64,
}

#[derive(Debug)]
struct PendingWrite {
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
    version: Generation,
    has_waiters: bool,
}

/// How the platform has changed since the last decision.
#[derive(Default)]
pub(crate) struct TargetChange {
    pub(crate) has_risen: bool,
    pub(crate) has_new_spec: bool,
}

pub(crate) struct SyncContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) counted: &'a ScaleTarget,
    pub(crate) desired: u32,
    /// `None` where the spec is not ours to write, or no longer matters.
    pub(crate) revision: Option<&'a Revision>,
    pub(crate) may_change: bool,
    pub(crate) is_paused: bool,
}

impl ReplicaSync {
    pub(crate) fn observe(
        &mut self,
        counted: &ScaleTarget,
        inputs: &Inputs,
        now: Time,
    ) -> TargetChange {
        let has_taken =
            self.given.as_ref().is_some_and(|given| given.order.version != counted.generation);
        self.refused.take_if(|_| has_taken);
        if inputs.failed_deploy.is_some() {
            self.refused = inputs.failed_deploy.clone();
            self.refused_arrivals = inputs.demand.arrivals;
        }
        self.allowed = Some(counted.allowed.clone());
        self.unpredictable_since = matches!(counted.victim_order, VictimOrder::Unknown(_))
            .then(|| self.unpredictable_since.unwrap_or(now));
        let known = self.known.replace((counted.current, counted.template));
        // An order may have been carried out and undone between two looks.
        let awaited =
            self.given.as_mut().filter(|_| has_taken).and_then(|pending| pending.unseen.take());
        if let Some(writer) = &counted.writer
            && awaited
                .or(known.map(|(count, _)| count))
                .is_some_and(|count| count != counted.current)
        {
            self.foreign_writes.note(writer, now);
        }
        known.map_or_else(TargetChange::default, |(count, spec)| TargetChange {
            has_risen: counted.current > count,
            has_new_spec: counted.template != spec,
        })
    }

    /// Drains those that the platform will pick, and only then lowers the count.
    pub(crate) fn sync(
        &mut self,
        context: &SyncContext<'_>,
        instances: &mut InstanceSet,
        now: &mut Deadlines,
        events: &mut Vec<Event>,
    ) -> Option<Action> {
        let SyncContext { workload, inputs, counted, may_change, .. } = *context;
        let ScaleTarget {
            current, generation: version, slots: ref places, ref victim_order, ..
        } = *counted;
        let to = match counted.nearest_allowed(context.desired) {
            _ if !may_change => current,
            _ if current > 0 && self.foreign_writes.is_yielding(now) => current,
            to if (1..current).contains(&to)
                && !context.is_paused
                && self
                    .unpredictable_since
                    .is_some_and(|since| !now.passed(since + BLIND_AFTER)) =>
            {
                current.min(workload.scale.max)
            }
            to if inputs.dependencies.unmet.is_some() => to.min(current),
            // A platform starts one while the last is still stopping, and the two would share its data.
            _ if current == 0
                && workload.has_exclusive_volumes()
                && instances.members().next().is_some() =>
            {
                0
            }
            to => to,
        };
        // From zero nothing is disturbed by reading its secrets and variables afresh.
        let is_due = |revision: &&Revision| {
            counted.deployed != Some(revision.number) || (current == 0 && to > 0)
        };
        let due = context.revision.filter(is_due);
        // With no surge, the platform begins a rollout by stopping one.
        let makes_room = due.is_some()
            && workload.rollout.surge == 0
            && matches!(victim_order, VictimOrder::Hinted(_));
        let kept = match victim_order {
            _ if !may_change => places.len(),
            VictimOrder::Unknown(_) if to > 0 => places.len(),
            _ if makes_room => places.len().saturating_sub(1),
            _ => to as usize,
        };
        let victims = victims(counted, kept, instances, inputs);
        instances.drain_only(&victims, now);

        let has_waiters = inputs.has_waiters();
        if let Some(Revision { number, run, .. }) = due {
            let count = to.max(current);
            let revision = *number;
            let victims = if makes_room { victims } else { Vec::new() };
            let order = Order { count, revision: Some(revision), version, has_waiters: false };
            let is_ready = instances.have_drained(&victims, workload, inputs, now);
            return (is_ready && self.is_new(order, now)).then(|| {
                instances.mark_stopping(&victims, inputs, now, events);
                Action::Deploy(Deploy { revision, run: Arc::clone(run), count, victims })
            });
        }
        let is_short = places.iter().flatten().count() < current as usize;
        let is_wanted = match to.cmp(&current) {
            std::cmp::Ordering::Greater => true,
            std::cmp::Ordering::Less => instances.have_drained(&victims, workload, inputs, now),
            std::cmp::Ordering::Equal => {
                matches!(counted.scalability, Scalability::GaveUp(_))
                    && is_short
                    && self.given.as_ref().is_none_or(|given| now.passed(given.at + RETRY_AFTER))
            }
        };
        let order = Order { count: to, revision: None, version, has_waiters };
        (is_wanted && self.is_new(order, now)).then(|| {
            if to < current {
                instances.mark_stopping(&victims, inputs, now, events);
            }
            Action::SetCount(SetCount { to, if_generation: version, victims, has_waiters })
        })
    }

    /// Whether to give `order` now. One that has had no effect is repeated, less and less often.
    fn is_new(&mut self, order: Order, now: &mut Deadlines) -> bool {
        let pause = |repeats: u32| backoff::delay(repeats.saturating_add(2)).min(MAX_REPEAT);
        let repeats = match self.given.as_ref().filter(|given| given.order == order) {
            None => 0,
            Some(given) if now.passed(given.at + pause(given.repeats)) => given.repeats + 1,
            Some(_) => return false,
        };
        self.given = Some(PendingWrite { unseen: Some(order.count), order, at: now.time, repeats });
        now.requeue_after(pause(repeats));
        true
    }
}

/// All but the first `kept`. Where there is a choice, the idlest go.
fn victims(
    counted: &ScaleTarget,
    kept: usize,
    instances: &InstanceSet,
    inputs: &Inputs,
) -> Vec<InstanceId> {
    if kept >= counted.slots.len() {
        return Vec::new();
    }
    let mut places = counted.slots.clone();
    if let VictimOrder::Hinted(free) = counted.victim_order {
        let free = free.min(places.len());
        places[..free].sort_by_key(|place| {
            std::cmp::Reverse(place.map(|id| instances.keep_priority(id, inputs)))
        });
    }
    places.into_iter().skip(kept).flatten().collect()
}
