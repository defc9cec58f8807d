//! Three peers on the fake cluster. Each seed draws load, lagging links, partitions and changes of
//! leader.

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

struct Peer {
    id: PeerId,
    state: WorkloadState,
    demand: Demand,
    routes: RoutingUpdate,
    next: Option<Time>,
    /// The inputs of its last decision, without the demand.
    last_inputs: Option<DecisionInputs>,
    /// The held requests, each as the time that it will take.
    held: VecDeque<std::time::Duration>,
    in_flight: Vec<(InstanceId, Time)>,
    last_sent: Option<PeerUpdate>,
    is_partitioned: bool,
    /// The time until which its link delivers nothing, without either end knowing.
    lags_until: Time,
    /// Its last report, as the leader has received it.
    report: Option<FollowerReport>,
    /// The leader's last update, as this peer has received it.
    update: LeaderUpdate,
}

#[derive(PartialEq)]
struct DecisionInputs(Observed, BTreeMap<InstanceId, Probe>, HaRole);

struct Cluster {
    now: Time,
    workload: Workload,
    engine: Engine,
    saved: PersistedState,
    peers: Vec<Peer>,
    leader: Option<usize>,
}

#[test]
fn drawn_partitions_and_changes_of_leader_lose_no_request() {
    for_each_seed(|rng| {
        let mut cluster = Cluster::new(rng);
        let [load, partitions, lags, elections] =
            [0.1, 0.01, 0.05, 0.01].map(|max| max * rng.f64());
        for _ in 0..600 {
            let now = cluster.now;
            let index = rng.usize(..3);
            let peer = &mut cluster.peers[index];
            if rng.f64() < load {
                (0..rng.u8(1..8)).for_each(|_| peer.request(rng.f64() * rng.f64() * 6.0));
            }
            peer.is_partitioned ^= rng.f64() < partitions;
            if rng.f64() < lags {
                peer.lags_until = now + seconds(rng.f64() * 0.5);
            }
            if rng.f64() < elections {
                cluster.elect(cluster.leader.is_none().then_some(index));
            }
            cluster.tick();
        }

        // Requests are served with no leader too.
        let is_served = |cluster: &Cluster| {
            cluster.peers.iter().all(|peer| peer.held.len() + peer.in_flight.len() == 0)
        };
        cluster.elect(None);
        cluster.settle(is_served);
        cluster.peers.iter_mut().for_each(|peer| peer.is_partitioned = false);
        cluster.elect(Some(0));
        cluster.settle(|cluster| cluster.engine.alive().count() == 0);
        cluster.peers[2].request(0.1);
        cluster.settle(is_served);
    });
}

#[test]
fn the_demand_of_all_peers_makes_one_count() {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0));
    cluster.workload.scale.max = 8;
    for peer in &mut cluster.peers {
        (0..4).for_each(|_| peer.request(60.0));
    }
    (0..200).for_each(|_| cluster.tick());
    for _ in 0..100 {
        cluster.tick();
        assert_eq!(cluster.engine.cluster().count, 6);
    }
}

#[test]
fn a_scale_down_that_never_reached_a_follower_is_cancelled() {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0));
    cluster.peers[0].request(0.1);
    cluster.settle(|cluster| cluster.peers[0].held.is_empty());
    cluster.peers[1].lags_until = cluster.now + seconds(1000.0);
    cluster.settle(|cluster| cluster.peers[0].routes.groups.is_empty());
    cluster.peers[1].is_partitioned = true;
    cluster.peers[1].report = None;
    cluster.peers[1].request(600.0);
    (0..5000).for_each(|_| cluster.tick());
    assert_eq!((cluster.engine.cluster().count, cluster.peers[1].in_flight.len()), (1, 1));
}

#[test]
fn the_shares_of_a_limit_add_up_to_it_unless_a_peer_would_have_none() {
    let shares = |limit: u32| {
        [0, 1, 2].map(|index| PeerIndex { index, of: SIZE }.share(limit.try_into().unwrap()))
    };
    assert_eq!([1, 3, 8].map(shares), [[1, 1, 1], [1, 1, 1], [3, 3, 2]]);
}

#[test]
fn a_peer_expires_only_after_its_heartbeat_was_observed_unchanged_for_long_enough() {
    let mut membership = Membership::default();
    let start = time("2026-01-05T08:00:00Z");
    let mut expired_at = |second: u32| {
        let heartbeats = vec![
            ("live".parse().unwrap(), second.to_string()),
            ("dead".parse().unwrap(), String::new()),
        ];
        let (_, expired) = membership.update(heartbeats, start + seconds(second.into()));
        expired.first().map(|id| (second, id.to_string()))
    };
    // The store is unavailable from the 15th second to the 40th.
    assert_eq!((0..15).chain(40..100).find_map(&mut expired_at), Some((60, "dead".into())));
}

impl Cluster {
    fn new(rng: &mut Rng) -> Self {
        let now = time("2026-01-05T08:00:00Z");
        let mut engine = Engine::default();
        let mut workload =
            service(rng.u32(1..6), [Signal::Http { concurrency: Some(2.0), rate: None }]);
        workload.scale.idle = seconds(rng.f64() * 3.0);
        workload.scale.down_window = seconds(rng.f64() * 2.0);
        engine.become_cluster(Some(&workload.run), 0);
        engine.start_time = seconds(rng.f64());
        engine.cluster().victim_order = VictimOrder::Hinted(rng.usize(..6));
        let saved = PersistedState::new(Arc::clone(&workload.run), Cause::File, now);
        let peer = |id: &str| Peer {
            id: id.parse().unwrap(),
            state: WorkloadState::new(saved.clone()),
            demand: Demand::default(),
            routes: RoutingUpdate::default(),
            next: None,
            last_inputs: None,
            held: VecDeque::new(),
            in_flight: Vec::new(),
            last_sent: None,
            is_partitioned: false,
            lags_until: now,
            report: None,
            update: LeaderUpdate::default(),
        };
        Self {
            peers: ["a", "b", "c"].map(peer).into(),
            now,
            workload,
            engine,
            saved,
            leader: Some(0),
        }
    }

    fn elect(&mut self, leader: Option<usize>) {
        self.peers.iter_mut().for_each(|peer| peer.report = None);
        if let Some(peer) = leader.map(|index| &mut self.peers[index]) {
            peer.state.restore(&self.workload, self.saved.clone(), &peer.demand);
            peer.last_inputs = None;
            peer.last_sent = None;
            peer.update = LeaderUpdate::default();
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
            self.deliver_messages();
            let peer = &mut self.peers[index];
            peer.demand.request_micros += peer.in_flight.len() as u64 * TICK.as_micros() as u64;
            // As in the controller, only a notification or a deadline causes a decision.
            for round in 0.. {
                assert!(round < 100, "it never goes quiet");
                if !self.decide_if_due(index) {
                    break;
                }
            }
        }
    }

    fn deliver_messages(&mut self) {
        let Some(leader) = self.leader else { return };
        let last_sent = self.peers[leader].last_sent.clone();
        for peer in self.peers.iter_mut().filter(|peer| peer.lags_until <= self.now) {
            peer.report = match &peer.last_sent {
                _ if peer.is_partitioned => None,
                Some(PeerUpdate::Report(report)) => Some(report.clone()),
                _ => Some(FollowerReport::default()),
            };
            if let (Some(PeerUpdate::Update(update)), false) = (&last_sent, peer.is_partitioned) {
                peer.update = update.clone();
            }
        }
    }

    fn role(&self, index: usize) -> HaRole {
        let Peer { id, update, report, .. } = &self.peers[index];
        if self.leader != Some(index) {
            return HaRole::Follower {
                me: id.clone(),
                update: update.clone(),
                has_leader: report.is_some(),
            };
        }
        HaRole::Leader(
            self.peers
                .iter()
                .filter(|peer| peer.id != *id)
                .map(|peer| (peer.id.clone(), peer.report.clone()))
                .collect(),
        )
    }

    fn decide_if_due(&mut self, index: usize) -> bool {
        let now = self.now;
        let role = self.role(index);
        let probe = |(id, process): (&InstanceId, &crate::engine::Process)| {
            (*id, Probe { ready: Some(process.is_listening(now)), ..Probe::default() })
        };
        let current = DecisionInputs(
            self.engine.observed(),
            self.engine.processes.iter().map(probe).collect(),
            role,
        );
        let peer = &mut self.peers[index];
        let is_notified = peer.serve(&self.engine, now);
        if !is_notified
            && peer.last_inputs.as_ref() == Some(&current)
            && peer.next.is_none_or(|next| next > now)
        {
            return false;
        }
        let DecisionInputs(observed, probes, role) = peer.last_inputs.insert(current);
        let inputs = Inputs {
            wall: now,
            observed: Some(observed.clone()),
            probes: probes.clone(),
            role: role.clone(),
            demand: peer.demand.clone(),
            ..Inputs::default()
        };
        let plan = decide(&self.workload, &mut peer.state, &inputs, now);
        peer.routes = plan.routes;
        peer.next = plan.next;
        peer.last_sent = plan.peer_update;
        self.saved = plan.save.unwrap_or(self.saved.clone());

        for action in &plan.actions {
            if let Action::SetCount(action) = action {
                let count = self.engine.cluster().count;
                let has_all_reports = matches!(&inputs.role, HaRole::Leader(all) if all.values().all(Option::is_some));
                assert!(
                    action.to >= count || has_all_reports,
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

impl Peer {
    fn request(&mut self, duration: f64) {
        self.demand.arrivals += 1;
        self.held.push_back(seconds(duration));
    }

    /// Serves requests, and returns whether the gateway would notify the controller.
    fn serve(&mut self, engine: &Engine, now: Time) -> bool {
        let is_listening = |id: &InstanceId| {
            engine.processes.get(id).is_some_and(|process| process.is_listening(now))
        };
        let was_used = self.held.len() + self.in_flight.len() > 0;
        self.in_flight.retain(|(_, ends)| *ends > now);
        assert!(
            self.in_flight.iter().all(|(id, _)| is_listening(id)),
            "an instance was stopped with a request of {}",
            self.id
        );
        assert_eq!(self.routes.reject_policy, None);

        let mut loads: BTreeMap<_, _> =
            self.routes.endpoints().map(|(id, _)| (id, InstanceLoad::default())).collect();
        self.in_flight.iter().for_each(|(id, _)| loads.entry(*id).or_default().in_flight += 1);
        let open = Vec::from_iter(self.routes.endpoints().map(|(id, _)| id).filter(is_listening));
        while let Some(id) = open.iter().copied().min_by_key(|id| loads[id].in_flight)
            && let Some(duration) = self.held.pop_front()
        {
            loads.entry(id).or_default().in_flight += 1;
            self.in_flight.push((id, now + duration));
        }
        let demand = &mut self.demand;
        let has_drained = demand.instances.keys().any(|id| !loads.contains_key(id));
        demand.at = now;
        demand.held = self.held.len() as u32;
        demand.instances = loads;
        demand.last_use = if was_used { Some(now) } else { demand.last_use };
        let is_crossed = |threshold: &mut NotifyThreshold| match *threshold {
            NotifyThreshold::ArrivalsAbove(level) => demand.arrivals > level,
            NotifyThreshold::HeldAbove(level) => demand.held > level,
        };
        self.routes.threshold.take_if(is_crossed).is_some() || has_drained
    }
}
