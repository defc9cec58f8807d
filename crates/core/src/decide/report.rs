//! The last step of a decision: what the gateway and the user are told.

use wakeline_model::{
    Action, Availability, ChangeKind, Condition, EndpointGroup, Evidence, Kind, MissingData, Plan,
    RejectPolicy, RoutingUpdate, ScheduledChange, State, Status, Time, Unavailable, Verdict, Vote,
};

use super::{Planner, ScaleDecision};
use crate::WorkloadState;
use crate::instances::{TrackedInstance, count_u32};
use crate::votes::{VoteContext, Votes};

impl Planner<'_> {
    /// Whether instances keep failing, with none left that is known to work.
    pub(super) fn is_failing(&mut self) -> bool {
        if self.platform_reject_policy().is_some() {
            return true;
        }
        let WorkloadState { backoff, persisted, instances, .. } = &*self.state;
        let settle = self.workload.rollout.settle;
        backoff
            .failure_streak(persisted.target().number)
            .is_some_and(|failure_streak| failure_streak.keeps_failing())
            && !instances.active().any(|member| match member.ready_check(self.workload) {
                Some(_) => member.is_ready(),
                None => member.ready_for(settle, &mut self.now),
            })
    }

    fn conditions(&self, votes: &[Vote], failing: bool, desired: u32) -> Vec<Condition> {
        let WorkloadState { backoff, persisted, instances, jobs, unavailable_at_first, .. } =
            &*self.state;
        let target = persisted.target();
        let newest = persisted.newest();
        let mut conditions: Vec<_> =
            self.inputs.engine_messages.iter().cloned().map(Condition::Engine).collect();
        match self.state.compared {
            Some((actual, desired)) => {
                conditions.extend((actual != desired).then_some(Condition::Differs {
                    actual,
                    desired,
                    is_routed: self.workload.route.is_some(),
                }))
            }
            None => conditions.extend(self.platform_conditions(desired)),
        }
        let unmet = self
            .inputs
            .dependencies
            .unmet
            .clone()
            .filter(|(_, why)| desired > 0 || *why == Unavailable::Undefined);
        conditions.extend(unmet.map(|(id, why)| Condition::Needs(id, why)));
        if let Some(failure_streak) = backoff.failure_streak(target.number) {
            let last = failure_streak.last.clone();
            let is_short = count_u32(instances.active().filter(|m| m.is_ready())) < desired;
            conditions.extend(match (self.workload.kind, failure_streak.rounds) {
                (Kind::Service, _) if failing => Some(Condition::CannotStart(last)),
                (Kind::Job, _) if failing => Some(Condition::JobsKeepFailing(last)),
                (_, 1) => is_short.then_some(Condition::Replacing(last)),
                (_, rounds) => is_short.then_some(Condition::BackingOff { rounds, last }),
            });
        }
        conditions
            .extend((jobs.is_futile() && desired > 0).then_some(Condition::JobsMakeNoProgress));
        if let Verdict::Failed(why) = &newest.verdict
            && newest.number != target.number
            && newest.run == persisted.submitted
        {
            conditions.push(Condition::RolledBack { failed: newest.number, why: why.clone() });
        }
        // A formula that is blind only repeats what one of its inputs says.
        let is_echo = |vote: &Vote| {
            self.workload.formula().is_some_and(|(name, _)| *name == vote.trigger)
                && votes.iter().any(|other| {
                    other.trigger != vote.trigger
                        && matches!(
                            other.evidence,
                            Evidence::MissingData(_) | Evidence::Fallback(_)
                        )
                })
        };
        conditions.extend(votes.iter().filter(|vote| !is_echo(vote)).filter_map(|vote| {
            match &vote.evidence {
                Evidence::MissingData(MissingData::Unread) => None,
                Evidence::MissingData(missing) | Evidence::Fallback(missing) => {
                    Some(Condition::MissingData {
                        trigger: vote.trigger.clone(),
                        missing: missing.clone(),
                    })
                }
                _ => None,
            }
        }));
        conditions.extend(self.state.trigger_states.conditions());
        if *unavailable_at_first == Some(target.number) {
            conditions.push(Condition::UnavailableAtFirst);
        }
        conditions
    }

    /// Requests that come after a failure wait for the next try, as they do for a workload's own.
    fn note_unavailable(&mut self) {
        let last = self.state.dependency_failure;
        let arrivals = self.inputs.demand.arrivals;
        self.state.dependency_failure =
            match self.inputs.dependencies.unmet.as_ref().map(|(_, why)| *why) {
                None | Some(Unavailable::Waking) => None,
                Some(why @ Unavailable::Failing(_))
                    if last.is_some_and(|(known, _)| known == why) =>
                {
                    last
                }
                Some(why) => Some((why, arrivals)),
            };
    }

    fn routes(&self, desired: u32, failing: bool) -> RoutingUpdate {
        let Self { workload, inputs, .. } = *self;
        let WorkloadState {
            instances,
            backoff,
            persisted,
            trigger_states,
            paused_at,
            dependency_failure,
            ..
        } = &*self.state;
        let ready =
            instances.active().filter(|member| member.is_ready() && workload.route.is_some());
        let cannot_wake =
            *paused_at == Some(0) || (desired == 0 && workload.scale.is_rise_paused());
        let refusal = match backoff.failure_streak(persisted.target().number) {
            // With no route, whatever is still held was let in before the route was taken away.
            _ if cannot_wake || workload.route.is_none() => Some(RejectPolicy::Paused),
            _ if let Some(refusal) = self.platform_reject_policy() => Some(refusal),
            Some(failure_streak) if failing && failure_streak.never_gets_ready() => {
                Some(RejectPolicy::CannotStart { arrivals: failure_streak.arrivals })
            }
            _ if instances.active().next().is_some() => None,
            _ => dependency_failure.map(|(_, arrivals)| RejectPolicy::CannotStart { arrivals }),
        };
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for member in ready {
            if let Some(address) = member.address {
                groups.entry(member.revision).or_default().push((member.id, address));
            }
        }
        RoutingUpdate {
            groups: groups
                .into_iter()
                .map(|(revision, endpoints)| EndpointGroup { revision, endpoints })
                .collect(),
            reject_policy: refusal,
            max_in_flight: workload
                .route
                .as_ref()
                .and_then(|route| route.max_in_flight)
                .map(|limit| inputs.peer_index.share(limit)),
            threshold: trigger_states.threshold(&VoteContext {
                workload,
                inputs,
                instances,
                count: desired,
            }),
        }
    }

    fn forecast(&mut self, votes: &[Vote], sleeps_at: Option<Time>) -> Box<[ScheduledChange]> {
        let can_fall = votes.iter().all(|vote| vote.wants.is_some());
        if let Some(at) = sleeps_at.filter(|_| can_fall) {
            self.now.announce(at, ChangeKind::FallToMin(self.workload.scale.min));
        }
        let mut forecast = std::mem::take(&mut self.now.forecast);
        let is_paused = self.state.paused_at.is_some();
        forecast.retain(|change| match change.what {
            ChangeKind::FallBelow(_) => can_fall && sleeps_at.is_none_or(|at| change.at < at),
            ChangeKind::Opens { .. } | ChangeKind::Closes(_) => !is_paused,
            _ => true,
        });
        forecast.sort_by_key(|change| change.at);
        forecast.into()
    }

    pub(super) fn finish(
        &mut self,
        decision: ScaleDecision,
        votes: Votes,
        actions: Vec<Action>,
    ) -> Plan {
        let ScaleDecision { desired, reason, uses, sleeps_at, rollout } = decision;
        // A service shows its last failed wake while it sleeps. Jobs may only have met bad messages.
        let failing = self.is_failing() && (desired > 0 || self.workload.kind == Kind::Service);
        self.note_unavailable();
        let routes = self.routes(desired, failing);
        let conditions = self.conditions(&votes.all, failing, desired);
        let forecast = self.forecast(&votes.all, sleeps_at);

        let WorkloadState {
            instances,
            persisted,
            backoff,
            is_dirty,
            paused_at,
            count,
            dependency_failure,
            compared,
            ..
        } = &mut *self.state;
        let revision = persisted.target().number;
        let state = match desired {
            _ if paused_at.is_some() => State::Paused,
            _ if failing => State::Failing,
            0 if instances.active().next().is_none() => State::Asleep,
            _ if instances.active().any(TrackedInstance::is_ready) => State::Awake,
            _ => State::Waking,
        };
        let status = Status {
            state,
            desired,
            actual: compared.map(|(actual, _)| actual),
            revision,
            reason,
            conditions,
            forecast,
            votes: votes.all.into(),
            read_at: votes.read_at.into(),
            uses,
            instances: instances.statuses().collect(),
            failed: backoff
                .failure_streak(revision)
                .map_or(0, |failure_streak| failure_streak.failures),
            rollout,
            sleeps_at,
        };
        let availability = Availability {
            is_up: desired > 0 || instances.members().next().is_some(),
            is_ready: instances.active().any(TrackedInstance::is_ready),
            unavailable: match *paused_at {
                Some(0) => Some(Unavailable::Paused),
                _ => dependency_failure
                    .map(|(why, _)| why)
                    .or(failing.then_some(Unavailable::Failing(status.failed))),
            },
            has_waiters: self.inputs.has_waiters(),
            is_awake_itself: desired > 0 && count.is_awake_itself,
        };
        Plan {
            availability,
            peer_update: None,
            save: std::mem::take(is_dirty).then(|| persisted.clone()),
            routes,
            actions,
            probes: instances
                .members()
                .filter_map(|member| member.probe_order(self.workload))
                .collect(),
            reads: Vec::new(),
            measure: votes.measure,
            status,
            events: std::mem::take(&mut self.events),
            next: self.now.next,
            next_if_quiet: self.now.next,
        }
    }
}
