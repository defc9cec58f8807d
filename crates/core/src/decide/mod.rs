//! One decision, from inputs to plan: observe, vote, count, judge the rollout, place, order.

mod follower;
mod replicas;
mod report;

use std::time::Duration;

use wakeline_model::{
    Action, AwakeCause, DependencyState, Event, Evidence, Exit, HaRole, Ident, Inputs, Kind,
    Observed, PeerUpdate, Phase, Plan, Progress, Reason, RolloutFailure, Sleep, Time, Unavailable,
    Verdict, Vote, Workload,
};

pub(crate) use self::follower::Following;
use crate::WorkloadState;
use crate::deadlines::Deadlines;
use crate::instances::{Changes, FreezePolicy, InstanceSet, TrackedInstance, count_u32};
use crate::jobs::{self, JobContext};
use crate::rolling::Placement;
use crate::rollout::RolloutContext;
use crate::state::Wake;
use crate::votes::{VoteContext, Votes};

/// How many ended instances keep their exit codes and logs: so many failed ones, and as many others.
const ENDED_SERVICES_KEPT: usize = 5;
const ENDED_JOBS_KEPT: usize = 25;

/// Decides what should happen to `workload`. `now` must never run backwards.
pub fn decide(workload: &Workload, state: &mut WorkloadState, inputs: &Inputs, now: Time) -> Plan {
    state.is_kept_awake = replicas::is_kept_awake(workload, inputs.observed.as_ref());
    let workload = &*replicas::bounded(workload, inputs.observed.as_ref());
    state.is_adopted =
        inputs.observed.as_ref().map_or(state.is_adopted, |observed| observed.is_adopted);
    let followers = match &inputs.role {
        HaRole::Follower { me, update: directions, has_leader } => {
            return Planner::new(workload, inputs, state, now).follow(me, directions, *has_leader);
        }
        HaRole::Leader(followers) => followers,
    };
    if state.followers.is_none() && (followers.is_empty() || workload.route.is_none()) {
        return Planner::new(workload, inputs, state, now).lead();
    }
    let demand = state.followers.get_or_insert_default().merge(followers, inputs);
    let whole = Inputs { demand, ..inputs.clone() };
    let mut plan = Planner::new(workload, &whole, state, now).lead();
    let demands = [&inputs.demand, &whole.demand];
    let directions = state
        .followers
        .as_mut()
        .map(|aggregate| aggregate.direct(followers, &state.instances, demands, &mut plan.routes));
    Plan { peer_update: directions.map(PeerUpdate::Update), ..plan }
}

struct Planner<'a> {
    workload: &'a Workload,
    inputs: &'a Inputs,
    state: &'a mut WorkloadState,
    now: Deadlines,
    events: Vec<Event>,
}

/// The count, and the grounds for it.
struct ScaleDecision {
    desired: u32,
    reason: Reason,
    uses: Vec<AwakeCause>,
    sleeps_at: Option<Time>,
    rollout: Option<Progress>,
}

impl ScaleDecision {
    fn new(desired: u32, reason: Reason) -> Self {
        Self { desired, reason, uses: Vec::new(), sleeps_at: None, rollout: None }
    }
}

impl<'a> Planner<'a> {
    fn new(
        workload: &'a Workload,
        inputs: &'a Inputs,
        state: &'a mut WorkloadState,
        now: Time,
    ) -> Self {
        Self { workload, inputs, state, now: Deadlines::new(now), events: Vec::new() }
    }

    fn lead(&mut self) -> Plan {
        let is_over = self.state.closing && self.inputs.demand.held == 0;
        match &self.inputs.observed {
            _ if is_over && self.state.is_adopted => self.release(),
            None if is_over && !self.may_have_work() => self.release(),
            Some(observed) => self.plan(observed),
            None => self.wait_for_engine(),
        }
    }

    /// Whether letting go now could leave work behind that nobody would wait for.
    fn may_have_work(&self) -> bool {
        let WorkloadState { instances, persisted, is_forced, .. } = &*self.state;
        !is_forced
            && self.workload.has_open_ended_work()
            && (persisted.is_deleted || instances.members().next().is_some())
    }

    /// Leaves the instances as they are, because they are someone else's or out of reach.
    fn release(&mut self) -> Plan {
        self.state.instances = InstanceSet::default();
        self.state.is_initialized = false;
        self.finish(ScaleDecision::new(0, Reason::Terminating), Votes::default(), Vec::new())
    }

    fn wait_for_engine(&mut self) -> Plan {
        self.state.engine_down_since.get_or_insert(self.now.time);
        // An order to lower the count may never have arrived.
        self.state.instances.drain_only(&[], &mut self.now);
        self.state.instances.follow_probes(self.workload, self.inputs, self.now.time);
        let decision = ScaleDecision::new(self.state.count.desired, Reason::EngineUnavailable);
        self.finish(decision, Votes::default(), Vec::new())
    }

    fn plan(&mut self, observed: &Observed) -> Plan {
        let Self { workload, inputs, .. } = *self;
        let verdict = self.state.persisted.newest().verdict.clone();
        let changes = self.observe(observed);
        if self.state.is_forced {
            self.state.instances.abandon_work(self.now.time);
        }

        let WorkloadState { trigger_states, instances, count, .. } = &mut *self.state;
        let context = VoteContext { workload, inputs, instances, count: count.desired };
        let mut votes = trigger_states.poll(&context, &mut self.now, &mut self.events);
        self.apply_manual_scale(&mut votes.all);
        let (decision, order) = match (workload.kind, self.counted()) {
            (Kind::Job, _) => (self.plan_jobs(&votes.all, &changes), None),
            _ if inputs.is_shadow => (self.plan_shadow(&votes), None),
            (_, Some(counted)) => self.plan_replicas(counted, &votes, &changes),
            (_, None) => (self.plan_instances(&votes, &changes), None),
        };
        if self.state.persisted.newest().verdict != verdict {
            self.state.is_dirty = true;
            // The count was set while the rollout still kept the workload awake.
            self.now.requeue_after(Duration::from_millis(1));
        }

        let freezes = workload.scale.sleep == Sleep::Freeze && !self.state.closing;
        let keep = FreezePolicy {
            revision: self.state.persisted.target().number,
            // An adopted instance that is frozen for no reason of ours is thawed when it is needed.
            most: if observed.is_adopted && !freezes {
                u32::MAX
            } else {
                u32::from(freezes) * workload.scale.floor()
            },
            is_falling_asleep: freezes && decision.desired == 0,
        };
        let mut actions =
            self.state.instances.orders(workload, inputs, keep, &mut self.now, &mut self.events);
        actions.extend(order.into_iter().chain(discards(workload, observed)));
        if inputs.is_shadow {
            actions.clear();
            self.compare(&decision);
        }
        let mut plan = self.finish(decision, votes, actions);

        let WorkloadState { trigger_states, instances, jobs, closing, .. } = &*self.state;
        if !closing {
            let every = match workload.kind {
                Kind::Service => workload.scale.poll,
                Kind::Job => jobs.poll_interval(workload, instances, &mut self.now),
            };
            plan.reads = trigger_states.reads(every, jobs.outdated_before, &mut self.now);
        }
        let next_sample = workload.route.as_ref().and(trigger_states.next_sample(self.now.time));
        let next = self.now.next.into_iter().chain(next_sample).min();
        Plan { next, next_if_quiet: self.now.next, ..plan }
    }

    fn observe(&mut self, observed: &Observed) -> Changes {
        let counted = self.counted();
        let has_risen = counted.map(|counted| self.observe_platform(counted));
        let Self { workload, inputs, ref mut now, .. } = *self;
        let WorkloadState { instances, backoff, persisted, count, is_initialized, .. } =
            &mut *self.state;
        let changes = instances.observe(workload, persisted, observed, inputs, now);

        for (job, _) in changes.ended.iter().filter(|(member, exit)| member.succeeded(exit)) {
            if workload.kind == Kind::Job {
                backoff.clear(job.revision);
            }
        }
        let killed =
            changes.ended.iter().filter(|(member, exit)| member.was_killed_while_stopping(exit));
        self.events.extend(killed.map(|(member, _)| Event::StopTimedOut(member.id)));
        for (member, failure) in &changes.failed {
            backoff.record(member, failure.clone(), instances, now.time);
            self.events.push(Event::InstanceFailed { id: member.id, failure: failure.clone() });
        }
        let newest = persisted.newest().number;
        let good = persisted.last_good().map(|good| good.number);
        backoff.review(instances, |revision| revision == newest || Some(revision) == good, now);

        let running = counted.map_or(count_u32(instances.active()), |counted| counted.current);
        let found = if std::mem::replace(is_initialized, true) {
            (has_risen.unwrap_or(changes.found) && count.desired == 0).then_some(running)
        } else {
            let initial = workload.scale.initial.filter(|_| running == 0 && persisted.is_untried());
            // On a cluster, that count was set when its owner deployed it.
            let initial = initial.filter(|_| counted.is_none() || !observed.is_adopted);
            persisted.count.or(initial).or(Some(running))
        };
        if let Some(current) = found {
            count.take_over(current, &workload.scale, now.time);
        }
        // No trigger is read while the engine is silent.
        let silence = self.state.engine_down_since.take().map(|since| self.now.time.since(since));
        let has_missed_readings = silence.is_some_and(|silence| silence >= workload.scale.poll);
        if self.state.review_pause(workload) || has_missed_readings {
            let count = &mut self.state.count;
            count.reset(count.desired, &workload.scale, self.now.time);
        }

        let instances = &self.state.instances;
        let mut loads = inputs.demand.instances.iter();
        if let Some((id, status)) = loads.find_map(|(id, load)| Some((*id, load.first_status?))) {
            let unprobed = instances.members().find(|m| m.id == id && m.run.ready.is_none());
            self.state.unavailable_at_first =
                unprobed.filter(|_| status == 503).map(|m| m.revision);
        }
        changes
    }

    /// Ends a scale call that has been overtaken, or else casts its vote.
    fn apply_manual_scale(&mut self, votes: &mut Vec<Vote>) {
        let WorkloadState { persisted, count, wake, is_dirty, .. } = &mut *self.state;
        let is_overtaken = |called: &mut u32| match *called {
            0 => self.inputs.demand.held > 0 || self.inputs.dependencies.needed_by.is_some(),
            called => {
                votes.iter().any(|vote| vote.wants > Some(called))
                    || (count.desired == 0 && *wake == Wake::Over && self.workload.scale.min == 0)
            }
        };
        *is_dirty |= persisted.manual_scale.take_if(is_overtaken).is_some();
        votes.extend(persisted.manual_scale.filter(|called| *called > 0).map(|called| Vote {
            trigger: Ident::built_in("scale-call"),
            evidence: Evidence::ManualScale,
            wants: Some(called),
            // One that may sleep does so after its idle time, as after any other wake.
            active: self.workload.scale.min > 0,
        }));
    }

    fn plan_instances(&mut self, votes: &Votes, changes: &Changes) -> ScaleDecision {
        let Self { workload, inputs, .. } = *self;
        let mut decision = self.scale_and_record(votes);
        let desired = decision.desired;
        decision.rollout = self.evaluate_rollout(desired, changes, None);
        self.reset_backoff_if_it_served(desired);

        let WorkloadState { instances, backoff, persisted, rollout, is_dirty, .. } =
            &mut *self.state;
        let target = persisted.target().number;
        let rollout_from_zero = rollout.began_from_zero();
        Placement { workload, persisted, inputs, backoff, desired, rollout_from_zero }
            .reconcile(instances, &mut self.now);

        // Only while the instances would not tell a restarted Wakeline the count. A wake has none yet,
        // so it is not kept waiting by this save.
        let overlapping =
            desired > 0 && instances.members().any(|member| member.revision != target);
        let finishing = instances.members().any(|member| !member.is_active() && member.is_busy());
        let count = (overlapping || finishing).then_some(desired);
        *is_dirty |= std::mem::replace(&mut persisted.count, count) != count;
        decision
    }

    /// No instance of its own will ever end a wake or prove a revision.
    fn plan_shadow(&mut self, votes: &Votes) -> ScaleDecision {
        self.state.persisted.set_verdict(Verdict::Good);
        let decision = self.desired_count(votes);
        self.state.wake = Wake::Over;
        decision
    }

    fn compare(&mut self, decision: &ScaleDecision) {
        let running = || count_u32(self.state.instances.active());
        let actual = self.counted().map_or_else(running, |target| target.current);
        let desired = decision.desired;
        let before = self.state.compared.replace((actual, desired));
        if before != Some((actual, desired)) && (before.is_some() || actual != desired) {
            self.events.push(Event::Compared { actual, desired, reason: decision.reason.clone() });
        }
    }

    /// Counts, and tells of a change.
    fn scale_and_record(&mut self, votes: &Votes) -> ScaleDecision {
        let from = self.state.count.desired;
        let decision = self.desired_count(votes);
        if decision.desired != from {
            self.events.push(Event::Scaled {
                from,
                to: decision.desired,
                reason: decision.reason.clone(),
            });
        }
        decision
    }

    /// A service that serves until it sleeps has got over its failures.
    fn reset_backoff_if_it_served(&mut self, desired: u32) {
        let WorkloadState { instances, backoff, persisted, .. } = &mut *self.state;
        let target = persisted.target().number;
        if desired == 0 && instances.active_of(target).any(TrackedInstance::is_ready) {
            backoff.clear(target);
        }
    }

    fn desired_count(&mut self, votes: &Votes) -> ScaleDecision {
        let scale = &self.workload.scale;
        let demand = &self.inputs.demand;
        let decree = match self.state.paused_at {
            _ if self.state.is_forced => Some((0, Reason::Terminating)),
            _ if self.state.closing && demand.held == 0 => {
                // What needs it stops first.
                let is_needed = self.inputs.dependencies.needed_by.is_some();
                Some((if is_needed { self.state.count.desired } else { 0 }, Reason::Terminating))
            }
            Some(count) => Some((count.min(scale.max), Reason::Paused(count.min(scale.max)))),
            None if self.state.persisted.manual_scale == Some(0) => Some((0, Reason::ScaledToZero)),
            None => None,
        };
        if let Some((count, reason)) = decree {
            self.state.count.fix(count);
            self.state.wake = Wake::Over;
            return ScaleDecision::new(count, reason);
        }

        let uses = self.uses(&votes.all);
        let current = self.counted().map_or(0, |target| target.current);
        let WorkloadState { count, wake, followers, .. } = &mut *self.state;
        let before = count.desired;
        if votes.outage_ended
            | followers
                .as_mut()
                .is_some_and(|followers| std::mem::take(&mut followers.has_lost_one))
        {
            count.reset(before, scale, self.now.time);
        }
        if let Some(at) = demand.last_use {
            count.note_use(at, AwakeCause::Requests { held: 0, in_flight: 0 });
        }
        let DependencyState { needed_by, awake_group, .. } = &self.inputs.dependencies;
        let tie = awake_group
            .clone()
            .map(AwakeCause::Group)
            .or(needed_by.clone().map(AwakeCause::NeededBy));
        let is_tied = tie.is_some();
        let silent = self.inputs.role.silent_follower().filter(|_| followers.is_some());
        let position = silent.map(|replica| (replica.clone(), count.position()));
        let (mut reason, mut sleeps_at) =
            count.decide(scale, &votes.all, &uses, tie, &mut self.now);
        // A fall that was decided just before the silence is taken back too.
        let kept = before.max(current).min(scale.max);
        if let Some((replica, position)) = position.filter(|_| count.desired < kept) {
            count.go_back(position);
            count.desired = kept;
            reason = Reason::PeerSilent { peer: replica, count: kept };
            sleeps_at = None;
        }
        let is_own_wake = before == 0
            && count.desired > scale.min
            && !matches!(reason, Reason::PeerSilent { .. })
            && (count.is_awake_itself || !is_tied);
        if *wake == Wake::Requested || is_own_wake {
            *wake = if *wake == Wake::Requested { Wake::Proving } else { Wake::UnderWay };
            // The next look finds the wake in use or over, and so starts the idle clock.
            self.now.requeue_after(Duration::from_millis(250));
        }
        ScaleDecision { uses, sleeps_at, ..ScaleDecision::new(count.desired, reason) }
    }

    fn uses(&mut self, votes: &[Vote]) -> Vec<AwakeCause> {
        let is_stuck = self
            .inputs
            .dependencies
            .unmet
            .as_ref()
            .is_some_and(|(_, why)| *why != Unavailable::Waking);
        let failing = self.is_failing() || is_stuck;
        let is_verifying = self.counted().is_some_and(|target| target.is_verifying);
        let WorkloadState { instances, persisted, rollout, count, wake, .. } = &mut *self.state;
        let is_ready = instances.active().any(TrackedInstance::is_ready);
        match *wake {
            Wake::Proving if is_verifying && !failing => {}
            Wake::UnderWay | Wake::Proving if failing || is_ready => *wake = Wake::Over,
            _ => {}
        }
        let held = self.inputs.demand.held;
        let in_flight = self.inputs.demand.in_flight();
        let mut uses = Vec::new();
        uses.extend((held + in_flight > 0).then_some(AwakeCause::Requests { held, in_flight }));
        uses.extend(
            votes.iter().filter(|v| v.active).map(|v| AwakeCause::Trigger(v.trigger.clone())),
        );
        uses.extend(instances.active().filter(|m| m.is_busy()).map(|m| AwakeCause::Busy(m.id)));
        // In a group it is only a tie, since what needs it may be awake on its account.
        let needed_by =
            self.inputs.dependencies.needed_by.clone().filter(|_| self.workload.groups.is_empty());
        uses.extend(needed_by.map(AwakeCause::NeededBy));
        if self.workload.scale.min == 0 {
            uses.extend(rollout.keeps_awake(persisted, count.desired).map(AwakeCause::Rollout));
        }
        uses.extend(match wake {
            Wake::Over => None,
            Wake::Requested => Some(AwakeCause::Command),
            Wake::UnderWay | Wake::Proving => Some(AwakeCause::Waking),
        });
        uses
    }

    fn plan_jobs(&mut self, votes: &[Vote], changes: &Changes) -> ScaleDecision {
        let Self { workload, inputs, .. } = *self;
        if self.state.closing {
            jobs::wind_down(&mut self.state.instances, &mut self.now);
            let running = count_u32(self.state.instances.members());
            return ScaleDecision::new(
                0,
                if running > 0 { Reason::Finishing(running) } else { Reason::Terminating },
            );
        }
        // One job proves a revision, and there is nothing to prove until one is to run.
        let WorkloadState { instances, persisted, jobs, .. } = &*self.state;
        let newest = persisted.newest().number;
        let under_way = jobs.are_missing
            || instances.members().any(|job| job.revision == newest || jobs::is_idle(job));
        let rollout =
            self.evaluate_rollout(u32::from(under_way && !inputs.is_shadow), changes, None);

        let WorkloadState { jobs, instances, persisted, backoff, paused_at, .. } = &mut *self.state;
        let dispatch =
            JobContext { workload, persisted, inputs, backoff, votes, pause: *paused_at };
        jobs.account(&dispatch, instances, changes, &mut self.now);
        let (desired, reason) =
            jobs.dispatch(&dispatch, instances, &mut self.now, &mut self.events);
        ScaleDecision { rollout, ..ScaleDecision::new(desired, reason) }
    }

    fn evaluate_rollout(
        &mut self,
        wanted: u32,
        changes: &Changes,
        platform_verdict: Option<RolloutFailure>,
    ) -> Option<Progress> {
        let WorkloadState { rollout, persisted, instances, backoff, .. } = &mut *self.state;
        let case = RolloutContext {
            workload: self.workload,
            inputs: self.inputs,
            instances,
            backoff,
            changes,
            wanted,
            platform_verdict,
        };
        rollout.evaluate(&case, persisted, &mut self.now, &mut self.events)
    }
}

/// The oldest ended instances beyond the bound. Failures have a bound of their own, so that a run
/// of successes cannot push them out.
fn discards(workload: &Workload, observed: &Observed) -> Vec<Action> {
    let kept = if workload.kind == Kind::Job { ENDED_JOBS_KEPT } else { ENDED_SERVICES_KEPT };
    let mut failed = Vec::new();
    let mut others = Vec::new();
    for instance in &observed.instances {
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
