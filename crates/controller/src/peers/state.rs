//! What this replica knows of the others, and what it has to tell them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;

use parking_lot::RwLock;
use tokio::sync::watch;
use wakeline_gateway::Counters;
use wakeline_model::{
    FollowerReport, HaRole, LastRequest, LeaderUpdate, PeerId, PeerIndex, PeerUpdate, WorkloadId,
};
use wakeline_platform::Term;

use crate::Controller;
use crate::latest_map::{self, LatestMap};

pub struct Peers {
    me: PeerId,
    heard: RwLock<PeerState>,
    pub reports: LatestMap<FollowerReport>,
    pub directions: LatestMap<LeaderUpdate>,
    /// The term for which the store has been taken over.
    pub(crate) term: watch::Sender<Option<Term>>,
}

#[derive(Default)]
struct PeerState {
    /// The others that the cluster knows of.
    listed: BTreeSet<PeerId>,
    /// From those that are linked.
    reports: BTreeMap<PeerId, HashMap<WorkloadId, FollowerReport>>,
    directions: HashMap<WorkloadId, LeaderUpdate>,
    has_leader: bool,
}

impl PeerState {
    fn others(&self) -> BTreeSet<&PeerId> {
        self.listed.iter().chain(self.reports.keys()).collect()
    }
}

impl Peers {
    pub(crate) fn new(me: PeerId, term: Option<Term>) -> Self {
        let (heard, reports, directions) = Default::default();
        Self { me, heard, reports, directions, term: watch::Sender::new(term) }
    }

    /// This one too.
    pub fn size(&self) -> usize {
        self.heard.read().others().len() + 1
    }

    /// Those that the cluster knows of, and that are not linked.
    pub fn silent(&self) -> Vec<PeerId> {
        let heard = self.heard.read();
        heard.listed.iter().filter(|id| !heard.reports.contains_key(*id)).cloned().collect()
    }

    /// Changes each time that this replica begins to lead.
    pub fn terms(&self) -> watch::Receiver<Option<Term>> {
        self.term.subscribe()
    }

    pub(crate) fn place(&self, id: &WorkloadId, leads: bool) -> (HaRole, PeerIndex) {
        let heard = self.heard.read();
        let others = heard.others();
        let index = others.iter().filter(|peer| ***peer < self.me).count() as u32;
        let peer_index =
            PeerIndex { index, of: NonZeroU32::MIN.saturating_add(others.len() as u32) };
        let report = |other| Some(heard.reports.get(other)?.get(id).cloned().unwrap_or_default());
        let part = if leads {
            HaRole::Leader(others.into_iter().map(|other| (other.clone(), report(other))).collect())
        } else {
            HaRole::Follower {
                me: self.me.clone(),
                update: heard.directions.get(id).cloned().unwrap_or_default(),
                has_leader: heard.has_leader,
            }
        };
        (part, peer_index)
    }

    pub(crate) fn publish(&self, id: &WorkloadId, peer_update: PeerUpdate) {
        match peer_update {
            PeerUpdate::Report(report) => self.reports.pin(id, report),
            PeerUpdate::Update(directions) => self.directions.pin(id, directions),
        }
    }

    /// For a workload that is not here, which obeys any update by routing nowhere.
    pub(crate) fn forget(&self, id: &WorkloadId) {
        let applied =
            self.heard.read().directions.get(id).map(|update| update.issued).unwrap_or_default();
        self.reports.pin(id, FollowerReport { applied, ..FollowerReport::default() });
        self.directions.pin(id, LeaderUpdate::default());
    }

    /// The followers' traffic, without their rejections.
    pub(crate) fn traffic(&self, id: &WorkloadId) -> Counters {
        let heard = self.heard.read();
        let demands = heard.reports.values().filter_map(|all| Some(&all.get(id)?.demand));
        demands.fold(Counters::default(), |sum, demand| Counters {
            held: sum.held + demand.held,
            queued: sum.queued + demand.queued,
            in_flight: sum.in_flight + demand.in_flight(),
            arrivals: sum.arrivals + demand.arrivals,
            ..sum
        })
    }

    pub(crate) fn last_request(&self, id: &WorkloadId) -> Option<LastRequest> {
        let heard = self.heard.read();
        let each = heard.reports.values().filter_map(|all| all.get(id)?.last_request.as_deref());
        each.max_by_key(|request| request.at).cloned()
    }

    pub(crate) fn forget_leadership(&self) {
        let mut heard = self.heard.write();
        (heard.reports, heard.directions) = Default::default();
        self.reports.clear();
        self.directions.clear();
    }
}

impl Controller {
    pub fn leads(&self) -> bool {
        self.deps.leader_lease.term().is_some_and(|term| *self.peers.term.borrow() == Some(term))
    }

    pub fn list_replicas(&self, present: Vec<PeerId>) {
        let listed = present.into_iter().filter(|id| *id != self.peers.me).collect::<BTreeSet<_>>();
        if std::mem::replace(&mut self.peers.heard.write().listed, listed.clone()) != listed {
            self.notify_all();
        }
    }

    /// The first reports on a link are all that the follower has.
    pub fn receive_reports(
        &self,
        follower: &PeerId,
        reports: Vec<(WorkloadId, FollowerReport)>,
        is_first: bool,
    ) {
        let mut heard = self.peers.heard.write();
        if is_first {
            heard.reports.insert(follower.clone(), HashMap::new());
        }
        let Some(kept) = heard.reports.get_mut(follower) else { return };
        let changed: Vec<_> = reports
            .into_iter()
            .filter_map(|(id, report)| latest_map::set(kept, &id, report).then_some(id))
            .collect();
        drop(heard);
        if is_first {
            self.notify_all()
        } else {
            changed
                .iter()
                .filter_map(|id| self.reconciler(id))
                .for_each(|reconciler| reconciler.notify())
        }
    }

    pub fn lose_follower(&self, follower: &PeerId) {
        self.peers.heard.write().reports.remove(follower);
        self.notify_all();
    }

    /// The first update on a link has all that the leader has.
    pub fn receive_updates(&self, directions: Vec<(WorkloadId, LeaderUpdate)>, is_first: bool) {
        let mut heard = self.peers.heard.write();
        let mut changed = if is_first {
            Vec::from_iter(heard.directions.drain().map(|(id, _)| id))
        } else {
            Vec::new()
        };
        changed.extend(directions.into_iter().filter_map(|(id, update)| {
            latest_map::set(&mut heard.directions, &id, update).then_some(id)
        }));
        drop(heard);
        for id in &changed {
            self.reconciler(id)
                .map_or_else(|| self.peers.forget(id), |reconciler| reconciler.notify());
        }
    }

    pub fn set_has_leader(&self, has_leader: bool) {
        if std::mem::replace(&mut self.peers.heard.write().has_leader, has_leader) != has_leader {
            self.notify_all();
        }
    }

    pub(crate) fn notify_all(&self) {
        self.reconcilers.read().values().for_each(|reconciler| reconciler.notify());
    }
}
