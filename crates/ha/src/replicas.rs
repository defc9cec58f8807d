//! The front of the crate: starts this peer's tasks, and passes API calls to the leader.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::SecretString;
use serde::Serialize;
use tokio::net::TcpListener;
use wakeline_controller::Controller;
use wakeline_platform::EngineError;
use wakeline_platform::supervise::spawn_essential;

use crate::client::LeaderClient;
use crate::election::Election;
use crate::follower::Follower;
use crate::forward::{Forwarder, Routers};
use crate::leader::Leader;
use crate::listener::PeerListener;
use crate::protocol::Service;
use crate::tls::PeerTls;

/// How long a new follower waits for its leader before it serves without one.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Replicas {
    election: Arc<Election>,
    controller: Arc<Controller>,
    client: Arc<LeaderClient>,
    listener: Arc<PeerListener>,
    forwarder: Forwarder,
}

impl Replicas {
    pub fn new(
        election: Arc<Election>,
        controller: &Arc<Controller>,
        key: &SecretString,
    ) -> Result<Arc<Self>, EngineError> {
        let PeerTls { acceptor, connector } = PeerTls::new(key).map_err(|error| {
            EngineError::permanent(format!("the replicas' key cannot be used: {error}"))
        })?;
        // The first decision would otherwise take it that there is nobody else.
        controller.peers.set_listed(election.present.borrow().clone());
        let client = Arc::new(LeaderClient::new(Arc::clone(&election), connector));
        let leader = Arc::new(Leader::new(Arc::clone(&election), Arc::clone(controller)));
        Ok(Arc::new(Self {
            election,
            controller: Arc::clone(controller),
            forwarder: Forwarder { client: Arc::clone(&client), leader: Arc::clone(&leader) },
            listener: Arc::new(PeerListener { acceptor, leader, routers: Routers::default() }),
            client,
        }))
    }

    /// Starts the tasks, once all workloads are defined. Returns when this peer knows its role.
    pub async fn start(self: &Arc<Self>, listener: TcpListener) {
        let follower = Follower {
            election: Arc::clone(&self.election),
            controller: Arc::clone(&self.controller),
            client: Arc::clone(&self.client),
        };
        spawn_essential("accepts peers", Arc::clone(&self.listener).accept_loop(listener));
        spawn_essential("lists peers", Arc::clone(self).publish_peers());
        spawn_essential("leads", Arc::clone(&self.listener.leader).run());
        spawn_essential("follows the leader", follower.run());
        if !self.controller.leads() {
            let mut is_connected = self.client.is_connected.subscribe();
            let connected = is_connected.wait_for(|is_connected| *is_connected);
            let _ = tokio::time::timeout(FIRST_CONNECT_TIMEOUT, connected).await;
        }
    }

    /// Gives up the lock for good. This peer goes on serving, as a follower.
    pub async fn resign(&self) {
        self.election.resign(self.controller.resign()).await;
    }

    /// Takes this peer off the cluster's list, once it has no requests left.
    pub async fn leave(&self) {
        self.election.leave().await;
    }

    /// Returns what is wrong among the peers.
    pub fn warnings(&self) -> Vec<String> {
        if !self.controller.leads() {
            return vec!["no leader answers, so this is only what one replica sees, and nothing scales but a wake from zero".into()];
        }
        let silent = self.controller.peers.silent().into_iter();
        silent
            .map(|peer| format!("the replica {peer} is silent, so no routed workload scales down"))
            .collect()
    }

    /// Has `router` answer the requests that followers forward to `service`.
    pub fn offer(&self, service: Service, router: &Router) {
        self.listener.routers.set(service, router);
    }

    /// Sends `message` to the leader's `service`, and succeeds if that does.
    pub async fn post(&self, service: Service, message: &impl Serialize) -> Result<(), String> {
        self.forwarder.post(service, message).await
    }

    async fn publish_peers(self: Arc<Self>) {
        let mut present = self.election.present.subscribe();
        loop {
            let listed = present.borrow_and_update().clone();
            self.controller.peers.set_listed(listed);
            let _ = present.changed().await;
        }
    }
}

/// A middleware that has the leader answer, for use inside the check of credentials. With no leader,
/// a request that only reads is answered here.
pub async fn forward(
    State((replicas, service)): State<(Option<Arc<Replicas>>, Service)>,
    request: Request,
    next: Next,
) -> Response {
    match replicas {
        Some(replicas) => replicas.forwarder.handle(service, request, next).await,
        None => next.run(request).await,
    }
}
