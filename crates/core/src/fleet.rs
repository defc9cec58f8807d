//! The instances of one workload, from the order to start until they are gone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::time::Now;
use crate::{
    Action, Activity, Durable, Event, Exit, Failure, Inputs, Instance, InstanceId, InstanceStatus,
    Kind, Label, Phase, ProbeOrder, ReadyCheck, Revision, RevisionNumber, Run, Seen, Standing,
    Start, Time, Workload,
};

/// An order that has had no visible effect for this long is given again.
const REPEAT_AFTER: Duration = Duration::from_secs(5);
/// A cancelled start that the engine has not shown for this long never happened.
const FORGET_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Fleet {
    members: BTreeMap<InstanceId, Member>,
    newest_id: InstanceId,
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) run: Arc<Run>,
    pub(crate) trigger: Option<Label>,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) launched: Option<Time>,
    pub(crate) health: Health,
    pub(crate) role: Role,
    pub(crate) activity: Option<Activity>,
    busy_since: Option<Time>,
    pub(crate) was_ready: bool,
    /// How many requests had arrived when it was ordered.
    pub(crate) arrivals: u64,
    /// Leaving for good, whatever it says about its work.
    dismissed: bool,
    seen: bool,
    /// When it was last told to start or to stop, until the engine shows that it has.
    ordered: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// Found running, and its first probe is still out.
    Unknown,
    Unready {
        since: Time,
    },
    Ready {
        since: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Staying,
    Draining { since: Time },
    Signalled { at: Time },
}

/// What one look at the engine turned up.
#[derive(Default)]
pub(crate) struct Changes {
    /// Whether a running instance appeared that was not ordered here.
    pub(crate) found: bool,
    pub(crate) ended: Vec<(Member, Exit)>,
    pub(crate) failed: Vec<(Member, Failure)>,
}

impl Member {
    fn new(id: InstanceId, revision: RevisionNumber, run: &Arc<Run>, health: Health) -> Self {
        Self {
            id,
            revision,
            run: Arc::clone(run),
            trigger: None,
            address: None,
            launched: None,
            health,
            role: Role::Staying,
            activity: None,
            busy_since: None,
            was_ready: false,
            arrivals: 0,
            dismissed: false,
            seen: false,
            ordered: None,
        }
    }

    pub(crate) fn is_staying(&self) -> bool {
        self.role == Role::Staying
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.health, Health::Ready { .. })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.activity.is_some_and(|activity| activity.busy)
    }

    /// Whether a job that ended with `exit` did its work.
    pub(crate) fn succeeded(&self, exit: &Exit) -> bool {
        self.is_staying() && *exit == Exit::Code(0)
    }

    pub(crate) fn ready_for(&self, duration: Duration, now: &mut Now) -> bool {
        matches!(self.health, Health::Ready { since } if now.passed(since + duration))
    }

    /// `None` where running is all that can be known.
    pub(crate) fn ready_check(&self, workload: &Workload) -> Option<ReadyCheck> {
        let connect = workload.route.is_some().then_some(ReadyCheck::Connect);
        self.run.ready.clone().map(ReadyCheck::Http).or(connect)
    }

    fn follow(&mut self, instance: &Instance, workload: &Workload, inputs: &Inputs, now: Time) {
        self.seen = true;
        self.address = instance.address;
        match (&instance.phase, self.role) {
            (Phase::Live, Role::Signalled { .. }) => {}
            (Phase::Live, _) | (_, Role::Signalled { .. }) => self.ordered = None,
            _ => (self.role, self.ordered) = (Role::Signalled { at: now }, None),
        }
        if self.launched.is_none() {
            self.launched = instance.launched.map(|wall| now - inputs.wall.since(wall));
            // Placement does not count toward the start timeout.
            if let Health::Unready { since } = &mut self.health {
                *since = now;
            }
        }

        let probe = inputs.probes.get(&self.id).copied().unwrap_or_default();
        self.activity = probe.activity;
        self.busy_since = self.is_busy().then(|| self.busy_since.unwrap_or(now));
        let (ready, since) = match (self.launched, self.ready_check(workload)) {
            (None, _) => (Some(false), now),
            (Some(launched), None) => (Some(true), launched),
            // Otherwise a restart would take back the proof of every instance in a rollout.
            (Some(launched), Some(_))
                if self.health == Health::Unknown && probe.ready == Some(true) =>
            {
                (probe.ready, launched)
            }
            (Some(_), Some(_)) => (probe.ready, now),
        };
        self.health = match (self.health, ready) {
            (Health::Ready { .. }, Some(true) | None)
            | (Health::Unready { .. }, Some(false) | None)
            | (Health::Unknown, None) => self.health,
            (_, Some(true)) => Health::Ready { since },
            (_, Some(false)) => Health::Unready { since },
        };
        self.was_ready |= self.is_ready();
    }

    fn overdue(&self, now: &mut Now) -> Option<Failure> {
        let launched = self.launched.filter(|_| self.is_staying())?;
        let start_timeout = self.run.start_timeout;
        if matches!(self.health, Health::Unready { since } if now.passed(since + start_timeout)) {
            return Some(Failure::StartTimeout(start_timeout));
        }
        // A job that says when it is at work is not timed while it waits.
        let began = if self.run.busy.is_some() { self.busy_since? } else { launched };
        self.run.timeout.filter(|&timeout| now.passed(began + timeout)).map(Failure::Timeout)
    }

    /// Whether it is known to have no work, by answers that are newer than its drain.
    fn is_drained(&self, since: Time, inputs: &Inputs) -> bool {
        let idle = self.activity.is_some_and(|activity| !activity.busy && activity.asked >= since);
        let cannot_be_busy = self.run.busy.is_none() || self.launched.is_none() || self.dismissed;
        !inputs.demand.instances.contains_key(&self.id) && (idle || cannot_be_busy)
    }

    fn start_order(&self) -> Action {
        let (run, trigger) = (Arc::clone(&self.run), self.trigger.clone());
        Action::Start(Start { id: self.id, revision: self.revision, run, trigger })
    }

    pub(crate) fn probe_order(&self, workload: &Workload) -> Option<ProbeOrder> {
        let (ready, busy) = (self.ready_check(workload), self.run.busy.clone());
        let wanted = (ready.is_some() || busy.is_some())
            && self.launched.is_some()
            && !matches!(self.role, Role::Signalled { .. });
        Some(ProbeOrder { id: self.id, address: self.address.filter(|_| wanted)?, ready, busy })
    }

    pub(crate) fn status(&self) -> InstanceStatus {
        InstanceStatus {
            id: self.id,
            revision: self.revision,
            trigger: self.trigger.clone(),
            address: self.address,
            standing: match self.role {
                Role::Staying if self.is_ready() => Standing::Ready,
                Role::Staying => Standing::Starting,
                Role::Draining { .. } => Standing::Draining,
                Role::Signalled { .. } => Standing::Stopping,
            },
            busy: self.is_busy(),
        }
    }
}

impl Fleet {
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.values()
    }

    /// The instances that count: starting or ready, and not on their way out.
    pub(crate) fn staying(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members().filter(|member| member.is_staying())
    }

    pub(crate) fn staying_of(&self, revision: RevisionNumber) -> impl Iterator<Item = &Member> {
        self.staying().filter(move |member| member.revision == revision)
    }

    pub(crate) fn newest_id(&self) -> InstanceId {
        self.newest_id
    }

    pub(crate) fn observe(
        &mut self,
        workload: &Workload,
        durable: &Durable,
        seen: &Seen,
        inputs: &Inputs,
        now: &mut Now,
    ) -> Changes {
        let mut changes = Changes::default();
        let mut exits: Vec<_> =
            inputs.rejected.iter().map(|(id, why)| (*id, Exit::NotLaunched(why.clone()))).collect();
        for instance in &seen.instances {
            self.newest_id = self.newest_id.max(instance.id);
            if let Phase::Ended(ending) = &instance.phase {
                exits.push((instance.id, ending.exit.clone()));
                continue;
            }
            let member = self.members.entry(instance.id).or_insert_with(|| {
                changes.found |= instance.phase == Phase::Live;
                let run = durable.revision(instance.revision).map_or(&workload.run, |r| &r.run);
                let member = Member::new(instance.id, instance.revision, run, Health::Unknown);
                Member { trigger: instance.trigger.clone(), ..member }
            });
            member.follow(instance, workload, inputs, now.time);
        }

        let listed: BTreeSet<_> = seen.instances.iter().map(|instance| instance.id).collect();
        for member in self.members().filter(|member| !listed.contains(&member.id)) {
            if member.seen
                || matches!(member.role, Role::Signalled { at } if now.passed(at + FORGET_AFTER))
            {
                exits.push((member.id, Exit::Lost));
            }
        }
        for (id, exit) in exits {
            let Some(member) = self.members.remove(&id) else { continue };
            if member.is_staying() && (workload.kind == Kind::Service || !member.succeeded(&exit)) {
                changes.failed.push((member.clone(), Failure::Exit(exit.clone())));
            }
            changes.ended.push((member, exit));
        }

        for member in self.members.values_mut() {
            if let Some(failure) = member.overdue(now) {
                (member.role, member.dismissed) = (Role::Draining { since: now.time }, true);
                changes.failed.push((member.clone(), failure));
            }
        }
        changes
    }

    pub(crate) fn launch(
        &mut self,
        revision: &Revision,
        trigger: Option<Label>,
        inputs: &Inputs,
        now: Time,
    ) -> InstanceId {
        let id = self.newest_id.successor(now);
        let member =
            Member::new(id, revision.number, &revision.run, Health::Unready { since: now });
        self.members.insert(id, Member { trigger, arrivals: inputs.demand.arrivals, ..member });
        self.newest_id = id;
        id
    }

    pub(crate) fn drain(&mut self, id: InstanceId, now: Time) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.is_staying()) {
            member.role = Role::Draining { since: now };
        }
    }

    pub(crate) fn drain_all(&mut self, now: Time) {
        for member in self.members.values_mut().filter(|member| member.is_staying()) {
            member.role = Role::Draining { since: now };
        }
    }

    /// Keeps up to `most` draining members that `wanted` accepts, and says how many it kept.
    pub(crate) fn take_back(&mut self, most: u32, wanted: impl Fn(&Member) -> bool) -> u32 {
        let draining = self.members.values_mut().filter(|member| {
            matches!(member.role, Role::Draining { .. }) && !member.dismissed && wanted(member)
        });
        let mut taken = 0;
        for member in draining.take(most as usize) {
            member.role = Role::Staying;
            taken += 1;
        }
        taken
    }

    /// Signals whoever has drained, and gives every order that is new or has had no effect.
    pub(crate) fn orders(
        &mut self,
        workload: &Workload,
        inputs: &Inputs,
        now: &mut Now,
        events: &mut Vec<Event>,
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        for member in self.members.values_mut() {
            if let Role::Draining { since } = member.role {
                let drained = member.is_drained(since, inputs);
                if drained || now.passed(since + workload.drain_timeout()) {
                    events.extend((!drained).then_some(Event::DrainTimedOut(member.id)));
                    member.role = Role::Signalled { at: now.time };
                    member.ordered = Some(now.time - REPEAT_AFTER);
                }
            }
            let due = match member.ordered {
                Some(ordered) => now.passed(ordered + REPEAT_AFTER),
                None => !member.seen,
            };
            if due {
                member.ordered = Some(now.time);
                now.look_again_in(REPEAT_AFTER);
                match member.role {
                    Role::Staying => actions.push(member.start_order()),
                    Role::Draining { .. } => {}
                    Role::Signalled { .. } => actions.push(Action::Stop(member.id)),
                }
            }
        }
        actions
    }
}

/// Counts in the type that the model uses for instances.
pub(crate) fn tally<T>(items: impl Iterator<Item = T>) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
