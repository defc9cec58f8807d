//! One decision, from inputs to plan: observe, vote, count, judge the rollout, place, order.

mod counted;
mod following;
mod report;

use std::time::Duration;

pub(crate) use self::following::Following;
use crate::fleet::{Changes, Fleet, Keep, Member, tally};
use crate::jobs::{self, Dispatch};
use crate::memory::Wake;
use crate::placement::Placement;
use crate::rollout::Case;
use crate::time::Now;
use crate::votes::{Ballot, Situation};
use crate::{
    Action, Bulletin, Event, Evidence, Exit, Inputs, Kind, Label, Memory, Part, Phase, Plan,
    Progress, Reason, RolloutFailure, Seen, Shortfall, Sleep, Ties, Time, Use, Verdict, Vote,
    Workload,
};

/// How many ended instances keep their exit codes and logs: so many failed ones, and as many others.
const ENDED_SERVICES_KEPT: usize = 5;
const ENDED_JOBS_KEPT: usize = 25;

/// Decides what should happen to `workload`. `now` must never run backwards.
pub fn decide(workload: &Workload, memory: &mut Memory, inputs: &Inputs, now: Time) -> Plan {
    memory.is_kept_awake = counted::is_kept_awake(workload, inputs.seen.as_ref());
    let workload = &*counted::bounded(workload, inputs.seen.as_ref());
    memory.is_adopted = inputs.seen.as_ref().map_or(memory.is_adopted, |seen| seen.is_adopted);
    let followers = match &inputs.part {
        Part::Follower { me, directions, is_led } => {
            return Decision::new(workload, inputs, memory, now).follow(me, directions, *is_led);
        }
        Part::Leader(followers) => followers,
    };
    if memory.crew.is_none() && (followers.is_empty() || workload.route.is_none()) {
        return Decision::new(workload, inputs, memory, now).lead();
    }
    let demand = memory.crew.get_or_insert_default().merge(followers, inputs);
    let whole = Inputs { demand, ..inputs.clone() };
    let mut plan = Decision::new(workload, &whole, memory, now).lead();
    let demands = [&inputs.demand, &whole.demand];
    let directions = memory
        .crew
        .as_mut()
        .map(|crew| crew.direct(followers, &memory.fleet, demands, &mut plan.routes));
    Plan { bulletin: directions.map(Bulletin::Directions), ..plan }
}

struct Decision<'a> {
    workload: &'a Workload,
    inputs: &'a Inputs,
    memory: &'a mut Memory,
    now: Now,
    events: Vec<Event>,
}

/// The count, and the grounds for it.
struct Ruling {
    desired: u32,
    reason: Reason,
    uses: Vec<Use>,
    sleeps_at: Option<Time>,
    rollout: Option<Progress>,
}

impl Ruling {
    fn new(desired: u32, reason: Reason) -> Self {
        Self { desired, reason, uses: Vec::new(), sleeps_at: None, rollout: None }
    }
}

impl<'a> Decision<'a> {
    fn new(workload: &'a Workload, inputs: &'a Inputs, memory: &'a mut Memory, now: Time) -> Self {
        Self { workload, inputs, memory, now: Now::new(now), events: Vec::new() }
    }

    fn lead(&mut self) -> Plan {
        let is_over = self.memory.closing && self.inputs.demand.held == 0;
        match &self.inputs.seen {
            _ if is_over && self.memory.is_adopted => self.let_go(),
            None if is_over && !self.may_have_work() => self.let_go(),
            Some(seen) => self.plan(seen),
            None => self.wait_for_engine(),
        }
    }

    /// Whether letting go now could leave work behind that nobody would wait for.
    fn may_have_work(&self) -> bool {
        let Memory { fleet, durable, is_forced, .. } = &*self.memory;
        !is_forced
            && self.workload.has_open_ended_work()
            && (durable.is_deleted || fleet.members().next().is_some())
    }

    /// Leaves the instances as they are, because they are someone else's or out of reach.
    fn let_go(&mut self) -> Plan {
        (self.memory.fleet, self.memory.has_count) = (Fleet::default(), false);
        self.finish(Ruling::new(0, Reason::Closing), Ballot::default(), Vec::new())
    }

    fn wait_for_engine(&mut self) -> Plan {
        self.memory.unheard_since.get_or_insert(self.now.time);
        // An order to lower the count may never have arrived.
        self.memory.fleet.drain_only(&[], &mut self.now);
        self.memory.fleet.follow_probes(self.workload, self.inputs, self.now.time);
        let ruling = Ruling::new(self.memory.count.desired, Reason::EngineUnheard);
        self.finish(ruling, Ballot::default(), Vec::new())
    }

    fn plan(&mut self, seen: &Seen) -> Plan {
        let Self { workload, inputs, .. } = *self;
        let verdict = self.memory.durable.newest().verdict.clone();
        let changes = self.observe(seen);
        if self.memory.is_forced {
            self.memory.fleet.abandon_work(self.now.time);
        }

        let Memory { voters, fleet, count, .. } = &mut *self.memory;
        let situation = Situation { workload, inputs, fleet, count: count.desired };
        let mut ballot = voters.poll(&situation, &mut self.now, &mut self.events);
        self.heed_scale_call(&mut ballot.votes);
        let (ruling, order) = match (workload.kind, self.counted()) {
            (Kind::Job, _) => (self.rule_on_jobs(&ballot.votes, &changes), None),
            _ if inputs.is_shadow => (self.rule_in_shadow(&ballot), None),
            (_, Some(counted)) => self.rule_on_counted(counted, &ballot, &changes),
            (_, None) => (self.rule_on_service(&ballot, &changes), None),
        };
        if self.memory.durable.newest().verdict != verdict {
            self.memory.unsaved = true;
            // The count was set while the rollout still kept the workload awake.
            self.now.look_again_in(Duration::from_millis(1));
        }

        let freezes = workload.scale.sleep == Sleep::Freeze && !self.memory.closing;
        let keep = Keep {
            revision: self.memory.durable.target().number,
            // An adopted instance that is frozen for no reason of ours is thawed when it is needed.
            most: if seen.is_adopted && !freezes {
                u32::MAX
            } else {
                u32::from(freezes) * workload.scale.floor()
            },
            is_falling_asleep: freezes && ruling.desired == 0,
        };
        let mut actions =
            self.memory.fleet.orders(workload, inputs, keep, &mut self.now, &mut self.events);
        actions.extend(order.into_iter().chain(discards(workload, seen)));
        if inputs.is_shadow {
            actions.clear();
            self.compare(&ruling);
        }
        let mut plan = self.finish(ruling, ballot, actions);

        let Memory { voters, fleet, jobs, closing, .. } = &*self.memory;
        if !closing {
            let every = match workload.kind {
                Kind::Service => workload.scale.poll,
                Kind::Job => jobs.poll_interval(workload, fleet, &mut self.now),
            };
            plan.reads = voters.reads(every, jobs.outdated_before, &mut self.now);
        }
        let next_sample = workload.route.as_ref().and(voters.next_sample(self.now.time));
        let next = self.now.next.into_iter().chain(next_sample).min();
        Plan { next, next_if_calm: self.now.next, ..plan }
    }

    fn observe(&mut self, seen: &Seen) -> Changes {
        let counted = self.counted();
        let has_risen = counted.map(|counted| self.observe_platform(counted));
        let Self { workload, inputs, ref mut now, .. } = *self;
        let Memory { fleet, backoff, durable, count, has_count, .. } = &mut *self.memory;
        let changes = fleet.observe(workload, durable, seen, inputs, now);

        for (job, _) in changes.ended.iter().filter(|(member, exit)| member.succeeded(exit)) {
            if workload.kind == Kind::Job {
                backoff.clear(job.revision);
            }
        }
        let killed =
            changes.ended.iter().filter(|(member, exit)| member.was_killed_while_stopping(exit));
        self.events.extend(killed.map(|(member, _)| Event::StopTimedOut(member.id)));
        for (member, failure) in &changes.failed {
            backoff.record(member, failure.clone(), fleet, now.time);
            self.events.push(Event::InstanceFailed { id: member.id, failure: failure.clone() });
        }
        let (newest, good) = (durable.newest().number, durable.last_good().map(|good| good.number));
        backoff.review(fleet, |revision| revision == newest || Some(revision) == good, now);

        let running = counted.map_or(tally(fleet.staying()), |counted| counted.current);
        let found = if std::mem::replace(has_count, true) {
            (has_risen.unwrap_or(changes.found) && count.desired == 0).then_some(running)
        } else {
            let initial = workload.scale.initial.filter(|_| running == 0 && durable.is_untried());
            // On a cluster, that count was set when its owner deployed it.
            let initial = initial.filter(|_| counted.is_none() || !seen.is_adopted);
            durable.count.or(initial).or(Some(running))
        };
        if let Some(current) = found {
            count.take_over(current, &workload.scale, now.time);
        }
        // No trigger is read while the engine is silent.
        let silence = self.memory.unheard_since.take().map(|since| self.now.time.since(since));
        let has_missed_readings = silence.is_some_and(|it| it >= workload.scale.poll);
        if self.memory.review_pause(workload) || has_missed_readings {
            let count = &mut self.memory.count;
            count.start_afresh(count.desired, &workload.scale, self.now.time);
        }

        let (fleet, mut loads) = (&self.memory.fleet, inputs.demand.instances.iter());
        if let Some((id, status)) = loads.find_map(|(id, load)| Some((*id, load.first_status?))) {
            let unprobed = fleet.members().find(|m| m.id == id && m.run.ready.is_none());
            self.memory.unavailable_at_first =
                unprobed.filter(|_| status == 503).map(|m| m.revision);
        }
        changes
    }

    /// Ends a scale call that has been overtaken, or else casts its vote.
    fn heed_scale_call(&mut self, votes: &mut Vec<Vote>) {
        let Memory { durable, count, wake, unsaved, .. } = &mut *self.memory;
        let is_overtaken = |called: &mut u32| match *called {
            0 => self.inputs.demand.held > 0 || self.inputs.ties.needed_by.is_some(),
            called => {
                votes.iter().any(|vote| vote.wants > Some(called))
                    || (count.desired == 0 && *wake == Wake::Over && self.workload.scale.min == 0)
            }
        };
        *unsaved |= durable.called_for.take_if(is_overtaken).is_some();
        votes.extend(durable.called_for.filter(|called| *called > 0).map(|called| Vote {
            trigger: Label::built_in("scale-call"),
            evidence: Evidence::Called,
            wants: Some(called),
            // One that may sleep does so after its idle time, as after any other wake.
            active: self.workload.scale.min > 0,
        }));
    }

    fn rule_on_service(&mut self, ballot: &Ballot, changes: &Changes) -> Ruling {
        let Self { workload, inputs, .. } = *self;
        let mut ruling = self.recount(ballot);
        let desired = ruling.desired;
        ruling.rollout = self.judge_rollout(desired, changes, None);
        self.forgive_if_it_served(desired);

        let Memory { fleet, backoff, durable, rollout, unsaved, .. } = &mut *self.memory;
        let target = durable.target().number;
        let rollout_from_zero = rollout.began_from_zero();
        Placement { workload, durable, inputs, backoff, desired, rollout_from_zero }
            .arrange(fleet, &mut self.now);

        // Only while the instances would not tell a restarted Wakeline the count. A wake has none yet,
        // so it is not kept waiting by this save.
        let overlapping = desired > 0 && fleet.members().any(|member| member.revision != target);
        let finishing = fleet.members().any(|member| !member.is_staying() && member.is_busy());
        let count = (overlapping || finishing).then_some(desired);
        *unsaved |= std::mem::replace(&mut durable.count, count) != count;
        ruling
    }

    /// No instance of its own will ever end a wake or prove a revision.
    fn rule_in_shadow(&mut self, ballot: &Ballot) -> Ruling {
        self.memory.durable.judge_newest(Verdict::Good);
        let ruling = self.count_service(ballot);
        self.memory.wake = Wake::Over;
        ruling
    }

    fn compare(&mut self, ruling: &Ruling) {
        let running = || tally(self.memory.fleet.staying());
        let (actual, desired) =
            (self.counted().map_or_else(running, |it| it.current), ruling.desired);
        let before = self.memory.compared.replace((actual, desired));
        if before != Some((actual, desired)) && (before.is_some() || actual != desired) {
            self.events.push(Event::Compared { actual, desired, reason: ruling.reason.clone() });
        }
    }

    /// Counts, and tells of a change.
    fn recount(&mut self, ballot: &Ballot) -> Ruling {
        let from = self.memory.count.desired;
        let ruling = self.count_service(ballot);
        if ruling.desired != from {
            self.events.push(Event::Scaled {
                from,
                to: ruling.desired,
                reason: ruling.reason.clone(),
            });
        }
        ruling
    }

    /// A service that serves until it sleeps has got over its failures.
    fn forgive_if_it_served(&mut self, desired: u32) {
        let Memory { fleet, backoff, durable, .. } = &mut *self.memory;
        let target = durable.target().number;
        if desired == 0 && fleet.staying_of(target).any(Member::is_ready) {
            backoff.clear(target);
        }
    }

    fn count_service(&mut self, ballot: &Ballot) -> Ruling {
        let (scale, demand) = (&self.workload.scale, &self.inputs.demand);
        let decree = match self.memory.paused_at {
            _ if self.memory.is_forced => Some((0, Reason::Closing)),
            _ if self.memory.closing && demand.held == 0 => {
                // What needs it stops first.
                let is_needed = self.inputs.ties.needed_by.is_some();
                Some((if is_needed { self.memory.count.desired } else { 0 }, Reason::Closing))
            }
            Some(count) => Some((count.min(scale.max), Reason::Paused(count.min(scale.max)))),
            None if self.memory.durable.called_for == Some(0) => Some((0, Reason::CalledToSleep)),
            None => None,
        };
        if let Some((count, reason)) = decree {
            self.memory.count.fix(count);
            self.memory.wake = Wake::Over;
            return Ruling::new(count, reason);
        }

        let (uses, current) = (self.uses(&ballot.votes), self.counted().map_or(0, |it| it.current));
        let Memory { count, wake, crew, .. } = &mut *self.memory;
        let before = count.desired;
        if ballot.outage_ended
            | crew.as_mut().is_some_and(|crew| std::mem::take(&mut crew.has_lost_one))
        {
            count.start_afresh(before, scale, self.now.time);
        }
        if let Some(at) = demand.last_use {
            count.note_use(at, Use::Requests { held: 0, in_flight: 0 });
        }
        let Ties { needed_by, awake_group, .. } = &self.inputs.ties;
        let tie = awake_group.clone().map(Use::Group).or(needed_by.clone().map(Use::NeededBy));
        let is_tied = tie.is_some();
        let silent = self.inputs.part.silent_follower().filter(|_| crew.is_some());
        let position = silent.map(|replica| (replica.clone(), count.position()));
        let (mut reason, mut sleeps_at) =
            count.decide(scale, &ballot.votes, &uses, tie, &mut self.now);
        // A fall that was decided just before the silence is taken back too.
        let kept = before.max(current).min(scale.max);
        if let Some((replica, position)) = position.filter(|_| count.desired < kept) {
            count.go_back(position);
            count.desired = kept;
            (reason, sleeps_at) = (Reason::Silent { replica, count: kept }, None);
        }
        let is_own_wake = before == 0
            && count.desired > scale.min
            && !matches!(reason, Reason::Silent { .. })
            && (count.is_awake_itself || !is_tied);
        if *wake == Wake::Requested || is_own_wake {
            *wake = if *wake == Wake::Requested { Wake::Proving } else { Wake::UnderWay };
            // The next look finds the wake in use or over, and so starts the idle clock.
            self.now.look_again_in(Duration::from_millis(250));
        }
        Ruling { uses, sleeps_at, ..Ruling::new(count.desired, reason) }
    }

    fn uses(&mut self, votes: &[Vote]) -> Vec<Use> {
        let is_stuck =
            self.inputs.ties.unmet.as_ref().is_some_and(|(_, why)| *why != Shortfall::Waking);
        let failing = self.is_failing() || is_stuck;
        let is_on_trial = self.counted().is_some_and(|it| it.is_on_trial);
        let Memory { fleet, durable, rollout, count, wake, .. } = &mut *self.memory;
        let is_ready = fleet.staying().any(Member::is_ready);
        match *wake {
            Wake::Proving if is_on_trial && !failing => {}
            Wake::UnderWay | Wake::Proving if failing || is_ready => *wake = Wake::Over,
            _ => {}
        }
        let (held, in_flight) = (self.inputs.demand.held, self.inputs.demand.in_flight());
        let mut uses = Vec::new();
        uses.extend((held + in_flight > 0).then_some(Use::Requests { held, in_flight }));
        uses.extend(votes.iter().filter(|v| v.active).map(|v| Use::Trigger(v.trigger.clone())));
        uses.extend(fleet.staying().filter(|m| m.is_busy()).map(|m| Use::Busy(m.id)));
        // In a group it is only a tie, since what needs it may be awake on its account.
        let needed_by =
            self.inputs.ties.needed_by.clone().filter(|_| self.workload.groups.is_empty());
        uses.extend(needed_by.map(Use::NeededBy));
        if self.workload.scale.min == 0 {
            uses.extend(rollout.keeps_awake(durable, count.desired).map(Use::Rollout));
        }
        uses.extend(match wake {
            Wake::Over => None,
            Wake::Requested => Some(Use::Command),
            Wake::UnderWay | Wake::Proving => Some(Use::Waking),
        });
        uses
    }

    fn rule_on_jobs(&mut self, votes: &[Vote], changes: &Changes) -> Ruling {
        let Self { workload, inputs, .. } = *self;
        if self.memory.closing {
            jobs::wind_down(&mut self.memory.fleet, &mut self.now);
            let running = tally(self.memory.fleet.members());
            return Ruling::new(
                0,
                if running > 0 { Reason::Finishing(running) } else { Reason::Closing },
            );
        }
        // One job proves a revision, and there is nothing to prove until one is to run.
        let Memory { fleet, durable, jobs, .. } = &*self.memory;
        let newest = durable.newest().number;
        let under_way = jobs.are_missing
            || fleet.members().any(|job| job.revision == newest || jobs::is_idle(job));
        let rollout = self.judge_rollout(u32::from(under_way && !inputs.is_shadow), changes, None);

        let Memory { jobs, fleet, durable, backoff, paused_at, .. } = &mut *self.memory;
        let dispatch = Dispatch { workload, durable, inputs, backoff, votes, pause: *paused_at };
        jobs.account(&dispatch, fleet, changes, &mut self.now);
        let (desired, reason) = jobs.dispatch(&dispatch, fleet, &mut self.now, &mut self.events);
        Ruling { rollout, ..Ruling::new(desired, reason) }
    }

    fn judge_rollout(
        &mut self,
        wanted: u32,
        changes: &Changes,
        platforms_verdict: Option<RolloutFailure>,
    ) -> Option<Progress> {
        let Memory { rollout, durable, fleet, backoff, .. } = &mut *self.memory;
        let case = Case {
            workload: self.workload,
            inputs: self.inputs,
            fleet,
            backoff,
            changes,
            wanted,
            platforms_verdict,
        };
        rollout.judge(&case, durable, &mut self.now, &mut self.events)
    }
}

/// The oldest ended instances beyond the bound. Failures have a bound of their own, so that a run
/// of successes cannot push them out.
fn discards(workload: &Workload, seen: &Seen) -> Vec<Action> {
    let kept = if workload.kind == Kind::Job { ENDED_JOBS_KEPT } else { ENDED_SERVICES_KEPT };
    let (mut failed, mut others) = (Vec::new(), Vec::new());
    for instance in &seen.instances {
        if let Phase::Ended(ending) = &instance.phase {
            let asked_for = ending.stopped && workload.kind == Kind::Service;
            let group =
                if asked_for || ending.exit == Exit::Code(0) { &mut others } else { &mut failed };
            group.push((ending.at, instance.id));
        }
    }
    let surplus = [failed, others].into_iter().flat_map(|mut group| {
        group.sort_unstable();
        group.truncate(group.len().saturating_sub(kept));
        group
    });
    surplus.map(|(_, id)| Action::Discard(id)).collect()
}
