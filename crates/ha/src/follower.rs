//! A follower's end of its link.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use wakeline_model::LeaderUpdate;

use crate::Replicas;
use crate::listener::Hello;
use crate::protocol::{self, Message};

/// After this long without a message, it wakes workloads by itself.
const UNLED_AFTER: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);
/// With no link, nobody says when the store has changed.
const UNLINKED_CATCH_UP: Duration = Duration::from_secs(10);
/// So that a run of changes costs few readings of the store.
const CATCH_UP_GAP: Duration = Duration::from_millis(50);

impl Replicas {
    pub(crate) async fn run_follower(self: Arc<Self>) {
        let mut answers = self.election.holder.subscribe();
        let mut caught_up = Instant::now();
        let mut complaint = String::new();
        loop {
            if let Some(leader) = self.leader() {
                let ended = self.follow(leader).await;
                self.controller.set_has_leader(false);
                if self.is_linked.send_replace(false) {
                    self.election.ask_now.notify_one();
                    complaint.clear();
                }
                if let Err(error) = ended
                    && std::mem::replace(&mut complaint, format!("{leader}: {error}")) != complaint
                {
                    tracing::warn!("there is no link to the leader at {complaint}");
                }
            }
            if caught_up.elapsed() > UNLINKED_CATCH_UP && !self.controller.leads() {
                self.catch_up().await;
                caught_up = Instant::now();
            }
            let _ = timeout(RETRY, answers.changed()).await;
        }
    }

    async fn follow(&self, leader: SocketAddr) -> io::Result<()> {
        let link = self.call(leader, &Hello::Follow(self.election.me.id.clone())).await?;
        // What it has to report may be from before it led.
        self.controller.step_down();
        let ((incoming, outgoing), wanted, taken_in) =
            (tokio::io::split(link), watch::Sender::new(0), watch::Sender::new(0));
        let goes_on = || self.leader() == Some(leader);
        tracing::info!("this replica, {}, follows the one at {leader}", self.election.me.id);
        tokio::select! {
            ended = protocol::send_updates(outgoing, &self.controller.peers.reports, taken_in.subscribe(), goes_on) => ended,
            ended = self.follow_updates(incoming, &wanted) => ended,
            () = self.sync_store(wanted.subscribe(), &taken_in) => Ok(()),
        }
    }

    async fn follow_updates(
        &self,
        mut link: impl AsyncRead + Unpin,
        wanted: &watch::Sender<u64>,
    ) -> io::Result<()> {
        loop {
            let mut next = std::pin::pin!(protocol::receive::<Message<LeaderUpdate>>(&mut link));
            let message = match timeout(UNLED_AFTER, &mut next).await {
                Ok(message) => message?,
                Err(_) => {
                    self.controller.set_has_leader(false);
                    next.await?
                }
            };
            self.controller.receive_updates(message.entries, !self.is_linked.send_replace(true));
            self.controller.set_has_leader(true);
            wanted.send_if_modified(|edition| {
                std::mem::replace(edition, message.edition) != message.edition
            });
        }
    }

    async fn sync_store(&self, mut wanted: watch::Receiver<u64>, taken_in: &watch::Sender<u64>) {
        while let Ok(edition) =
            wanted.wait_for(|edition| *edition != *taken_in.borrow()).await.map(|edition| *edition)
        {
            if self.catch_up().await {
                taken_in.send_replace(edition);
            } else {
                sleep(Duration::from_secs(1)).await;
            }
            sleep(CATCH_UP_GAP).await;
        }
    }

    /// Says whether it could. The engine tells of an outage.
    async fn catch_up(&self) -> bool {
        let controller = Arc::clone(&self.controller);
        // In a task of its own, so that a link which breaks cannot leave it half done.
        matches!(tokio::spawn(async move { controller.catch_up().await }).await, Ok(Ok(())))
    }
}
