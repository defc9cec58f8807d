//! Three replicas on the fake cluster. Each seed draws load, lagging links, partitions and changes of leader.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;

use fastrand::Rng;
use wakeline_core::*;
use wakeline_model::*;

use crate::engine::Engine;
use crate::simulation::for_each_seed;
use crate::workloads::{seconds, service, time};
use crate::world::TICK;

const SIZE: NonZeroU32 = NonZeroU32::new(3).unwrap();

struct Replica {
    id: PeerId,
    state: WorkloadState,
    demand: Demand,
    routes: RoutingUpdate,
    next: Option<Time>,
    /// What it last decided on, less the demand.
    known: Option<Known>,
    /// How long each will take.
    held: VecDeque<std::time::Duration>,
    in_flight: Vec<(InstanceId, Time)>,
    said: Option<PeerUpdate>,
    is_cut_off: bool,
    /// Until then its link delivers nothing, and neither end knows.
    lags_until: Time,
    /// As they have arrived at the other end.
    report: Option<FollowerReport>,
    update: LeaderUpdate,
}

#[derive(PartialEq)]
struct Known(Observed, BTreeMap<InstanceId, Probe>, HaRole);

struct Cluster {
    now: Time,
    workload: Workload,
    engine: Engine,
    saved: PersistedState,
    replicas: Vec<Replica>,
    leader: Option<usize>,
}

#[test]
fn drawn_partitions_and_changes_of_leader_lose_no_request() {
    for_each_seed(|rng| {
        let mut cluster = Cluster::new(rng);
        let [load, cuts, lags, elections] = [0.1, 0.01, 0.05, 0.01].map(|most| most * rng.f64());
        for _ in 0..600 {
            let (now, index) = (cluster.now, rng.usize(..3));
            let replica = &mut cluster.replicas[index];
            if rng.f64() < load {
                (0..rng.u8(1..8)).for_each(|_| replica.request(rng.f64() * rng.f64() * 6.0));
            }
            replica.is_cut_off ^= rng.f64() < cuts;
            if rng.f64() < lags {
                replica.lags_until = now + seconds(rng.f64() * 0.5);
            }
            if rng.f64() < elections {
                cluster.elect(cluster.leader.is_none().then_some(index));
            }
            cluster.tick();
        }

        // Requests are served with no leader too.
        let is_served = |cluster: &Cluster| {
            cluster.replicas.iter().all(|replica| replica.held.len() + replica.in_flight.len() == 0)
        };
        cluster.elect(None);
        cluster.settle(is_served);
        cluster.replicas.iter_mut().for_each(|replica| replica.is_cut_off = false);
        cluster.elect(Some(0));
        cluster.settle(|cluster| cluster.engine.alive().count() == 0);
        cluster.replicas[2].request(0.1);
        cluster.settle(is_served);
    });
}

#[test]
fn the_demand_of_all_replicas_makes_one_count() {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0));
    cluster.workload.scale.max = 8;
    for replica in &mut cluster.replicas {
        (0..4).for_each(|_| replica.request(60.0));
    }
    (0..200).for_each(|_| cluster.tick());
    for _ in 0..100 {
        cluster.tick();
        assert_eq!(cluster.engine.cluster().count, 6);
    }
}

#[test]
fn a_fall_that_a_follower_never_heard_of_is_taken_back() {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0));
    cluster.replicas[0].request(0.1);
    cluster.settle(|cluster| cluster.replicas[0].held.is_empty());
    cluster.replicas[1].lags_until = cluster.now + seconds(1000.0);
    cluster.settle(|cluster| cluster.replicas[0].routes.groups.is_empty());
    (cluster.replicas[1].is_cut_off, cluster.replicas[1].report) = (true, None);
    cluster.replicas[1].request(600.0);
    (0..5000).for_each(|_| cluster.tick());
    assert_eq!((cluster.engine.cluster().count, cluster.replicas[1].in_flight.len()), (1, 1));
}

#[test]
fn the_shares_of_a_limit_add_up_to_it_unless_a_replica_would_have_none() {
    let shares = |limit: u32| {
        [0, 1, 2].map(|index| PeerIndex { index, of: SIZE }.share(limit.try_into().unwrap()))
    };
    assert_eq!([1, 3, 8].map(shares), [[1, 1, 1], [1, 1, 1], [3, 3, 2]]);
}

#[test]
fn a_replica_is_gone_only_after_it_was_seen_to_be_still_for_long_enough() {
    let (mut membership, start) = (Membership::default(), time("2026-01-05T08:00:00Z"));
    let mut gone_at = |second: u32| {
        let heartbeats = vec![
            ("live".parse().unwrap(), second.to_string()),
            ("dead".parse().unwrap(), String::new()),
        ];
        let (_, gone) = membership.update(heartbeats, start + seconds(second.into()));
        gone.first().map(|id| (second, id.to_string()))
    };
    // The store is away from the 15th second to the 40th.
    assert_eq!((0..15).chain(40..100).find_map(&mut gone_at), Some((60, "dead".into())));
}

impl Cluster {
    fn new(rng: &mut Rng) -> Self {
        let (now, mut engine) = (time("2026-01-05T08:00:00Z"), Engine::default());
        let mut workload =
            service(rng.u32(1..6), [Signal::Http { concurrency: Some(2.0), rate: None }]);
        (workload.scale.idle, workload.scale.down_window) =
            (seconds(rng.f64() * 3.0), seconds(rng.f64() * 2.0));
        engine.become_cluster(Some(&workload.run), 0);
        (engine.start_time, engine.cluster().victim_order) =
            (seconds(rng.f64()), VictimOrder::Hinted(rng.usize(..6)));
        let saved = PersistedState::new(Arc::clone(&workload.run), Cause::File, now);
        let replica = |id: &str| Replica {
            id: id.parse().unwrap(),
            state: WorkloadState::new(saved.clone()),
            demand: Demand::default(),
            routes: RoutingUpdate::default(),
            next: None,
            known: None,
            held: VecDeque::new(),
            in_flight: Vec::new(),
            said: None,
            is_cut_off: false,
            lags_until: now,
            report: None,
            update: LeaderUpdate::default(),
        };
        Self {
            replicas: ["a", "b", "c"].map(replica).into(),
            now,
            workload,
            engine,
            saved,
            leader: Some(0),
        }
    }

    fn elect(&mut self, leader: Option<usize>) {
        self.replicas.iter_mut().for_each(|replica| replica.report = None);
        if let Some(replica) = leader.map(|index| &mut self.replicas[index]) {
            replica.state.restore(&self.workload, self.saved.clone(), &replica.demand);
            (replica.known, replica.said, replica.update) = Default::default();
        }
        self.leader = leader;
    }

    #[track_caller]
    fn settle(&mut self, is_settled: impl Fn(&Self) -> bool) {
        let deadline = self.now + seconds(120.0);
        while !is_settled(self) {
            assert!(self.now < deadline, "it never settled");
            self.tick();
        }
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        self.engine.advance(Kind::Service, self.now, TICK);
        for index in 0..3 {
            self.carry_letters();
            let replica = &mut self.replicas[index];
            replica.demand.request_micros +=
                replica.in_flight.len() as u64 * TICK.as_micros() as u64;
            // As with the real one, only a ring or a deadline brings a decision.
            for round in 0.. {
                assert!(round < 100, "it never goes quiet");
                if !self.decide_if_due(index) {
                    break;
                }
            }
        }
    }

    fn carry_letters(&mut self) {
        let Some(leader) = self.leader else { return };
        let said = self.replicas[leader].said.clone();
        for replica in self.replicas.iter_mut().filter(|replica| replica.lags_until <= self.now) {
            replica.report = match &replica.said {
                _ if replica.is_cut_off => None,
                Some(PeerUpdate::Report(report)) => Some(report.clone()),
                _ => Some(FollowerReport::default()),
            };
            if let (Some(PeerUpdate::Update(update)), false) = (&said, replica.is_cut_off) {
                replica.update = update.clone();
            }
        }
    }

    fn role(&self, index: usize) -> HaRole {
        let Replica { id, update, report, .. } = &self.replicas[index];
        if self.leader != Some(index) {
            return HaRole::Follower {
                me: id.clone(),
                update: update.clone(),
                has_leader: report.is_some(),
            };
        }
        HaRole::Leader(
            self.replicas
                .iter()
                .filter(|replica| replica.id != *id)
                .map(|replica| (replica.id.clone(), replica.report.clone()))
                .collect(),
        )
    }

    fn decide_if_due(&mut self, index: usize) -> bool {
        let (now, role) = (self.now, self.role(index));
        let probe = |(id, process): (&InstanceId, &crate::engine::Process)| {
            (*id, Probe { ready: Some(process.is_listening(now)), ..Probe::default() })
        };
        let known =
            Known(self.engine.observed(), self.engine.processes.iter().map(probe).collect(), role);
        let replica = &mut self.replicas[index];
        let is_rung = replica.serve(&self.engine, now);
        if !is_rung
            && replica.known.as_ref() == Some(&known)
            && replica.next.is_none_or(|next| next > now)
        {
            return false;
        }
        let Known(observed, probes, role) = replica.known.insert(known);
        let (observed, probes, role, demand) =
            (Some(observed.clone()), probes.clone(), role.clone(), replica.demand.clone());
        let inputs = Inputs {
            wall: now,
            observed: observed,
            probes,
            role: role,
            demand,
            ..Inputs::default()
        };
        let plan = decide(&self.workload, &mut replica.state, &inputs, now);
        (replica.routes, replica.next, replica.said) = (plan.routes, plan.next, plan.peer_update);
        self.saved = plan.save.unwrap_or(self.saved.clone());

        for action in &plan.actions {
            if let Action::SetCount(action) = action {
                let count = self.engine.cluster().count;
                let hears_all = matches!(&inputs.role, HaRole::Leader(all) if all.values().all(Option::is_some));
                assert!(
                    action.to >= count || hears_all,
                    "it lowers the count without hearing everyone"
                );
                assert!(self.leader == Some(index) || count == 0, "a follower does more than wake");
                assert!(action.to <= self.workload.scale.max);
            }
            self.engine.apply(action, now);
        }
        true
    }
}

impl Replica {
    fn request(&mut self, lasting: f64) {
        self.demand.arrivals += 1;
        self.held.push_back(seconds(lasting));
    }

    /// Says whether the gateway would ring.
    fn serve(&mut self, engine: &Engine, now: Time) -> bool {
        let listens = |id: &InstanceId| {
            engine.processes.get(id).is_some_and(|process| process.is_listening(now))
        };
        let was_used = self.held.len() + self.in_flight.len() > 0;
        self.in_flight.retain(|(_, ends)| *ends > now);
        assert!(
            self.in_flight.iter().all(|(id, _)| listens(id)),
            "an instance was stopped with a request of {}",
            self.id
        );
        assert_eq!(self.routes.reject_policy, None);

        let mut loads: BTreeMap<_, _> =
            self.routes.endpoints().map(|(id, _)| (id, InstanceLoad::default())).collect();
        self.in_flight.iter().for_each(|(id, _)| loads.entry(*id).or_default().in_flight += 1);
        let open = Vec::from_iter(self.routes.endpoints().map(|(id, _)| id).filter(listens));
        while let Some(id) = open.iter().copied().min_by_key(|id| loads[id].in_flight)
            && let Some(lasting) = self.held.pop_front()
        {
            loads.entry(id).or_default().in_flight += 1;
            self.in_flight.push((id, now + lasting));
        }
        let demand = &mut self.demand;
        let has_drained = demand.instances.keys().any(|id| !loads.contains_key(id));
        (demand.at, demand.held, demand.instances) = (now, self.held.len() as u32, loads);
        demand.last_use = if was_used { Some(now) } else { demand.last_use };
        let is_crossed = |threshold: &mut NotifyThreshold| match *threshold {
            NotifyThreshold::ArrivalsAbove(level) => demand.arrivals > level,
            NotifyThreshold::HeldAbove(level) => demand.held > level,
        };
        self.routes.threshold.take_if(is_crossed).is_some() || has_drained
    }
}
