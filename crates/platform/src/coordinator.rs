//! The services that a cluster offers to peers: a lock, a list of the peers, and a place for their
//! keys.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use secrecy::SecretString;
use wakeline_model::{PeerId, Time};

use crate::{EngineError, clock};

#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Returns the stored keys, after storing `fresh` if there were none. It returns `None` if
    /// Wakeline may store nothing.
    async fn keys(&self, fresh: ClusterKeys) -> Result<Option<ClusterKeys>, EngineError>;

    /// Takes the lock if it is free, or renews it, and returns its holder. If that is `me`, nobody
    /// else gets it for [`LeaderLease::LASTS`] from the call.
    async fn campaign(&self, me: &Candidate) -> Result<Option<Candidate>, EngineError>;

    /// Returns the candidate that has the lock, or had it last.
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
    /// The key by which peers authenticate each other.
    pub link: SecretString,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The id, which belongs to a data folder, and so to one process at a time.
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

/// The right to write. It expires by itself, so a leader that was frozen finds it gone before it
/// has received any message.
#[derive(Default)]
pub struct LeaderLease(Mutex<(Term, Time)>);

/// One unbroken stretch of a leader lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term(u64);

impl LeaderLease {
    pub const LASTS: Duration = Duration::from_secs(10);

    pub fn term(&self) -> Option<Term> {
        let (term, until) = *self.0.lock();
        if clock::now() < until { Some(term) } else { None }
    }

    pub fn holds(&self) -> bool {
        self.term().is_some()
    }

    pub fn extend(&self, to: Time) {
        let (Term(term), until) = &mut *self.0.lock();
        if clock::now() >= *until {
            *term += 1;
        }
        *until = to;
    }

    /// Makes the lease last for ever, for a Wakeline that has no peers.
    pub fn make_permanent(&self) {
        self.extend(Time::from_micros(i64::MAX));
    }

    pub fn revoke(&self) {
        self.0.lock().1 = Time::default();
    }
}
