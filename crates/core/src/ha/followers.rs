//! The leader's side: one demand from all the replicas', and what each is told in return.

use std::collections::BTreeMap;

use wakeline_model::{
    Demand, FollowerReport, Inputs, LeaderUpdate, NotifyThreshold, PeerId, Phase, RejectPolicy,
    RoutingUpdate, Time,
};

use crate::instances::InstanceSet;

type Followers = BTreeMap<PeerId, Option<FollowerReport>>;

#[derive(Debug, Default)]
pub(crate) struct FollowerAggregate {
    /// How far each follower's totals have been counted. What one had before it was first heard is history.
    counted: BTreeMap<PeerId, Totals>,
    /// By all followers, past ones too, so that the sums only grow.
    added: Totals,
    silent: Vec<PeerId>,
    /// Whether a follower has gone unheard, so that nobody knows when it was last used.
    pub(crate) has_lost_one: bool,
    directions: LeaderUpdate,
    /// The refusal as it was decided, and as it applies to the leader's own requests.
    refusal: Option<(RejectPolicy, RejectPolicy)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    arrivals: u64,
    request_micros: u64,
}

impl FollowerAggregate {
    pub(crate) fn merge(&mut self, followers: &Followers, inputs: &Inputs) -> Demand {
        let mut whole = inputs.demand.clone();
        self.has_lost_one |= self.silent.iter().any(|id| !followers.contains_key(id));
        self.silent = followers
            .iter()
            .filter(|(_, report)| report.is_none())
            .map(|(id, _)| id.clone())
            .collect();
        self.counted.retain(|id, _| followers.get(id).is_some_and(Option::is_some));
        for (id, FollowerReport { demand, .. }) in
            followers.iter().filter_map(|(id, report)| Some((id, report.as_ref()?)))
        {
            self.count(id, demand, whole.at);
            whole.held = whole.held.saturating_add(demand.held);
            whole.queued = whole.queued.saturating_add(demand.queued);
            whole.last_use = whole.last_use.max(demand.last_use);
            for (instance, load) in &demand.instances {
                whole.instances.entry(*instance).or_default().in_flight += load.in_flight;
            }
        }
        whole.arrivals += self.added.arrivals;
        whole.request_micros += self.added.request_micros;

        // A follower may route to any instance, until it says that it has been told not to.
        let LeaderUpdate { issued, draining: leaving, .. } = &self.directions;
        let is_obeyed = followers
            .values()
            .all(|heard| heard.as_ref().is_some_and(|report| report.applied == *issued));
        let instances = inputs.observed.iter().flat_map(|observed| &observed.instances);
        for instance in instances
            .filter(|instance| matches!(instance.phase, Phase::Live | Phase::MarkedForStop))
        {
            if !(followers.is_empty() || is_obeyed && leaving.contains(&instance.id)) {
                whole.instances.entry(instance.id).or_default();
            }
        }
        whole
    }

    fn count(&mut self, id: &PeerId, demand: &Demand, now: Time) {
        if demand.arrivals == 0 {
            self.counted.remove(id);
            return;
        }
        // Reports come in batches, and an average over their steps would flicker.
        let since = now.since(demand.at).as_micros() as u64;
        let request_micros =
            demand.request_micros.saturating_add(since.saturating_mul(demand.in_flight().into()));
        let totals = Totals { arrivals: demand.arrivals, request_micros };
        let counted = self.counted.entry(id.clone()).or_insert(totals);
        if totals.arrivals < counted.arrivals {
            // It has restarted.
            *counted = totals;
        }
        let micros = request_micros.saturating_sub(counted.request_micros);
        self.added.arrivals += totals.arrivals - counted.arrivals;
        self.added.request_micros += micros;
        *counted = Totals { request_micros: counted.request_micros + micros, ..totals };
    }

    /// Turns `routes`, which were decided for the `whole` demand, into the leader's own and the followers'.
    pub(crate) fn direct(
        &mut self,
        followers: &Followers,
        instances: &InstanceSet,
        [own, whole]: [&Demand; 2],
        routes: &mut RoutingUpdate,
    ) -> LeaderUpdate {
        routes.threshold = routes.threshold.map(|threshold| match threshold {
            NotifyThreshold::ArrivalsAbove(level) => {
                NotifyThreshold::ArrivalsAbove(level.saturating_sub(self.added.arrivals))
            }
            NotifyThreshold::HeldAbove(level) => NotifyThreshold::HeldAbove(
                level.saturating_sub(whole.held - own.held).max(own.held),
            ),
        });

        // Any of the arrivals since the failed try may be a replica's latest, and must wait for the next.
        let localised = |refusal, arrived: u64| match refusal {
            RejectPolicy::CannotStart { arrivals: tried } if tried < u64::MAX => {
                RejectPolicy::CannotStart {
                    arrivals: arrived.saturating_sub(whole.arrivals.saturating_sub(tried)),
                }
            }
            other => other,
        };
        let mut refusals = BTreeMap::new();
        let standing = self.refusal.filter(|(decided, _)| Some(*decided) == routes.reject_policy);
        self.refusal = standing
            .or(routes.reject_policy.map(|policy| (policy, localised(policy, own.arrivals))));
        if let Some((decided, _)) = self.refusal {
            for (id, report) in
                followers.iter().filter_map(|(id, report)| Some((id, report.as_ref()?)))
            {
                let told = standing.and(self.directions.reject_policies.get(id).copied());
                refusals
                    .insert(id.clone(), told.unwrap_or(localised(decided, report.demand.arrivals)));
            }
        }
        routes.reject_policy = self.refusal.map(|(_, own)| own);

        let leaving: Vec<_> = instances
            .members()
            .filter(|instance| !instance.is_active())
            .map(|instance| instance.id)
            .collect();
        let issued = match self.directions.issued {
            _ if leaving.is_empty() => Time::default(),
            same if leaving == self.directions.draining => same,
            last => own.at.max(Time::from_micros(last.as_micros() + 1)),
        };
        self.directions = LeaderUpdate { issued, draining: leaving, reject_policies: refusals };
        self.directions.clone()
    }
}
