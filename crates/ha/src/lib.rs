//! Several Wakelines on one cluster. The cluster's lock says who leads, and its store who else there is.
//!
//! Each follower keeps one link to the leader, with reports going up and updates coming down. Definitions
//! do not travel on it: the leader only says that the store has changed.
//!
//! This API is internal to Wakeline and may change in any release.

mod election;
mod follower;
mod forward;
mod leader;
mod listener;
mod protocol;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use tokio::net::TcpListener;
use tokio::sync::watch;
use wakeline_controller::Controller;
use wakeline_platform::EngineError;
use wakeline_platform::supervise::spawn_essential;

pub use self::election::Election;
pub use self::forward::{Service, relay};
use self::tls::PeerTls;

/// How long a new follower waits for its leader before it serves without one.
const FIRST_LINK: Duration = Duration::from_secs(2);

pub struct Replicas {
    election: Arc<Election>,
    controller: Arc<Controller>,
    tls: PeerTls,
    links: leader::Links,
    /// Whether this one has a link to a leader.
    is_linked: watch::Sender<bool>,
    services: forward::Services,
}

impl Replicas {
    pub fn new(
        election: Arc<Election>,
        controller: &Arc<Controller>,
        key: &SecretString,
    ) -> Result<Arc<Self>, EngineError> {
        let tls = PeerTls::new(key).map_err(|error| {
            EngineError::permanent(format!("the replicas' key cannot be used: {error}"))
        })?;
        // Before the first decision, which would otherwise take it that there is nobody else.
        controller.list_replicas(election.present.borrow().clone());
        let (links, is_linked, services) = Default::default();
        Ok(Arc::new(Self {
            election,
            controller: Arc::clone(controller),
            tls,
            links,
            is_linked,
            services,
        }))
    }

    /// For when all workloads are defined. Returns when this replica knows its part.
    pub async fn start(self: &Arc<Self>, listener: TcpListener) {
        spawn_essential("accepts peers", Arc::clone(self).accept_loop(listener));
        spawn_essential("lists peers", Arc::clone(self).keep_list());
        spawn_essential("leads", Arc::clone(self).run_leader());
        spawn_essential("follows the leader", Arc::clone(self).run_follower());
        if !self.controller.leads() {
            let _ = tokio::time::timeout(
                FIRST_LINK,
                self.is_linked.subscribe().wait_for(|is_linked| *is_linked),
            )
            .await;
        }
    }

    /// Gives up the lock for good. The replica goes on serving, as a follower.
    pub async fn resign(&self) {
        self.election.resign(self.controller.retire()).await;
    }

    /// For when it has no requests left.
    pub async fn leave(&self) {
        self.election.leave().await;
    }

    /// What is wrong among the replicas.
    pub fn warnings(&self) -> Vec<String> {
        let peers = &self.controller.peers;
        if self.controller.leads() {
            peers
                .silent()
                .iter()
                .map(|id| format!("the replica {id} is silent, so no routed workload scales down"))
                .collect()
        } else {
            vec!["no leader answers, so this is only what one replica sees, and nothing scales but a wake from zero".into()]
        }
    }

    async fn keep_list(self: Arc<Self>) {
        let mut present = self.election.present.subscribe();
        loop {
            let listed = present.borrow_and_update().clone();
            self.controller.list_replicas(listed);
            let _ = present.changed().await;
        }
    }
}
