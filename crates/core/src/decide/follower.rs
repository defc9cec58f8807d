//! The decision of a replica that does not lead: where to route, what to report, and whether to wake.

use std::time::Duration;

use wakeline_model::{
    Action, Event, FollowerReport, LeaderUpdate, NotifyThreshold, PeerId, PeerUpdate, Plan, Reason,
    ScaleTarget, SetCount, Time,
};

use super::{Planner, ScaleDecision, discards};
use crate::WorkloadState;
use crate::instances::count_u32;
use crate::votes::Votes;

/// While there is traffic, it is reported this often.
const BATCH: Duration = Duration::from_millis(250);
const WAKE_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Following {
    last_wake: Time,
    batch_ends: Time,
    /// Within the batch.
    most_held: u32,
    arrivals: u64,
}

impl Planner<'_> {
    pub(super) fn follow(
        &mut self,
        me: &PeerId,
        directions: &LeaderUpdate,
        has_leader: bool,
    ) -> Plan {
        let Self { workload, inputs, .. } = *self;
        let WorkloadState { instances, persisted, closing, .. } = &mut *self.state;
        // It may have led until now.
        instances.drain_only(&[], &mut self.now);
        match &inputs.observed {
            _ if *closing && inputs.demand.held + inputs.demand.in_flight() == 0 => {
                *instances = Default::default()
            }
            Some(observed) => {
                drop(instances.observe(workload, persisted, observed, inputs, &mut self.now))
            }
            None => instances.follow_probes(workload, inputs, self.now.time),
        }
        let running = count_u32(instances.active());
        self.state.count.fix(self.counted().map_or(running, |counted| counted.current));
        self.state.review_pause(workload);

        let wake = self
            .counted()
            .filter(|_| !has_leader)
            .and_then(|counted| self.wake_without_leader(counted));
        let actions = wake
            .into_iter()
            .chain(inputs.observed.iter().flat_map(|observed| discards(workload, observed)))
            .collect();
        let reason =
            if inputs.observed.is_some() { Reason::Following } else { Reason::EngineUnavailable };
        let mut plan = self.finish(
            ScaleDecision::new(self.state.count.desired, reason),
            Votes::default(),
            actions,
        );
        // For when it leads.
        self.state.is_dirty = plan.save.take().is_some();
        if workload.route.is_none() {
            let report = FollowerReport { applied: directions.issued, ..FollowerReport::default() };
            return Plan { peer_update: Some(PeerUpdate::Report(report)), ..plan };
        }

        let routes = &mut plan.routes;
        let mut applied = directions.issued;
        let is_leaving = |id| directions.draining.contains(&id);
        // A leader that is gone may have left every instance draining, and will never stop them.
        if has_leader
            || routes.groups.is_empty()
            || routes.endpoints().any(|(id, _)| !is_leaving(id))
        {
            for group in &mut routes.groups {
                group.endpoints.retain(|(id, _)| !is_leaving(*id));
            }
            routes.groups.retain(|group| !group.endpoints.is_empty());
        } else {
            applied = Time::default();
        }
        if has_leader {
            routes.reject_policy = directions.reject_policies.get(me).copied();
        }
        routes.threshold = Some(self.next_edge());

        let mut demand = inputs.demand.clone();
        demand.instances.retain(|id, load| load.in_flight > 0 || is_leaving(*id));
        if demand.in_flight() == 0 {
            // So that a report which says nothing new equals the last.
            demand.at = Time::default();
        }
        Plan {
            peer_update: Some(PeerUpdate::Report(FollowerReport {
                demand,
                applied,
                last_request: None,
            })),
            next: self.now.next,
            next_if_quiet: self.now.next,
            ..plan
        }
    }

    /// What is worth reporting before the next batch: the first request, and each doubling of those held.
    fn next_edge(&mut self) -> NotifyThreshold {
        let demand = &self.inputs.demand;
        let following = &mut self.state.following;
        if self.now.passed(following.batch_ends) {
            let is_open = demand.held + demand.queued + demand.in_flight() > 0;
            if std::mem::replace(&mut following.arrivals, demand.arrivals) == demand.arrivals
                && !is_open
            {
                return NotifyThreshold::ArrivalsAbove(demand.arrivals);
            }
            following.batch_ends = self.now.time + BATCH;
            following.most_held = 0;
            self.now.requeue_after(BATCH);
        }
        following.most_held = following.most_held.max(demand.held);
        NotifyThreshold::HeldAbove(following.most_held.saturating_mul(2))
    }

    /// The one write that needs no lease: it only adds, and the version guards it.
    fn wake_without_leader(&mut self, counted: &ScaleTarget) -> Option<Action> {
        let (Self { workload, inputs, .. }, state) = (&*self, &*self.state);
        let is_sound = state.is_adopted
            || counted.deployed.is_some_and(|revision| !state.persisted.is_abandoned(revision));
        let is_held_back = state.paused_at.is_some()
            || workload.scale.is_rise_paused()
            || inputs.dependencies.unmet.is_some();
        let to = counted.nearest_allowed(workload.scale.floor().min(workload.scale.max));
        let is_due =
            counted.current == 0 && to > 0 && counted.scalability.is_open() && inputs.has_waiters();
        if !is_due
            || !is_sound
            || is_held_back
            || !self.now.passed(state.following.last_wake + WAKE_AGAIN_AFTER)
        {
            return None;
        }
        self.state.following.last_wake = self.now.time;
        self.now.requeue_after(WAKE_AGAIN_AFTER);
        self.events.push(Event::Scaled { from: 0, to, reason: Reason::NoLeader });
        Some(Action::SetCount(SetCount {
            to,
            if_generation: counted.generation,
            victims: Vec::new(),
            has_waiters: true,
        }))
    }
}
