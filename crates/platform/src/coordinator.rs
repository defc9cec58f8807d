//! What a cluster offers to several replicas: a lock, a list of peers, and a place for their keys.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use secrecy::SecretString;
use wakeline_model::{PeerId, Time};

use crate::{EngineError, clock};

#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Those that are stored, which are `fresh` if there were none. `None` if Wakeline may store nothing.
    async fn keys(&self, fresh: ClusterKeys) -> Result<Option<ClusterKeys>, EngineError>;

    /// Takes the lock if it is free, or renews it, and says who has it. If that is `me`, nobody else gets it
    /// for [`LeaderLease::LASTS`] from the call.
    async fn campaign(&self, me: &Candidate) -> Result<Option<Candidate>, EngineError>;

    /// Who has the lock, or had it last.
    async fn holder(&self) -> Result<Option<Candidate>, EngineError>;

    async fn resign(&self, me: &Candidate) -> Result<(), EngineError>;

    /// Stores a new heartbeat value for this peer.
    async fn heartbeat(&self, me: &PeerId) -> Result<(), EngineError>;

    async fn heartbeats(&self) -> Result<Vec<(PeerId, String)>, EngineError>;

    async fn remove_peer(&self, peer: &PeerId) -> Result<(), EngineError>;
}

pub struct ClusterKeys {
    /// The admin token, unless one is given.
    pub token: SecretString,
    /// By which replicas know each other.
    pub link: SecretString,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// It belongs to a data folder, and so to one process at a time.
    pub id: PeerId,
    pub address: std::net::SocketAddr,
}

impl Candidate {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        Some(Self { id: id.parse().ok()?, address: address.parse().ok()? })
    }
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.id, self.address)
    }
}

/// The right to write. It runs out by itself, so a leader that was frozen finds it gone before it has heard anything.
#[derive(Default)]
pub struct LeaderLease(Mutex<(Term, Time)>);

/// One unbroken stretch of a leader lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term(u64);

impl LeaderLease {
    pub const LASTS: Duration = Duration::from_secs(10);

    pub fn term(&self) -> Option<Term> {
        let (term, until) = *self.0.lock();
        (clock::now() < until).then_some(term)
    }

    pub fn holds(&self) -> bool {
        self.term().is_some()
    }

    pub fn extend(&self, to: Time) {
        let (Term(term), until) = &mut *self.0.lock();
        *term += u64::from(clock::now() >= *until);
        *until = to;
    }

    /// For a Wakeline that can have no rival.
    pub fn make_permanent(&self) {
        self.extend(Time::from_micros(i64::MAX));
    }

    pub fn revoke(&self) {
        self.0.lock().1 = Time::default();
    }
}
