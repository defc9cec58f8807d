//! Taking office, and the leader's end of each link.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use wakeline_model::{FollowerReport, PeerId};
use wakeline_platform::clock;

use crate::Replicas;
use crate::protocol::{self, Message};

/// A leader lease runs out with no event.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// How long a change waits for the followers to have it.
const SPREAD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Links {
    made: AtomicU64,
    open: watch::Sender<BTreeMap<PeerId, Link>>,
}

struct Link {
    /// A follower may link again before its last link is known to be broken.
    number: u64,
    edition: u64,
}

impl Replicas {
    pub(crate) async fn run_leader(self: Arc<Self>) {
        let mut answers = self.election.holder.subscribe();
        let mut has_led = false;
        let mut complaint = String::new();
        loop {
            if !self.controller.leads() {
                if std::mem::take(&mut has_led) {
                    tracing::warn!("this replica has ceased to lead");
                }
                self.controller.step_down();
                if let Some(term) = self.election.leader_lease.term()
                    && let Err(error) = self.controller.take_over(term).await
                    && std::mem::replace(&mut complaint, error.0) != complaint
                {
                    tracing::error!("this replica has the lock, and cannot take over: {complaint}");
                }
            }
            if self.controller.leads() && !std::mem::replace(&mut has_led, true) {
                tracing::info!("this replica, {}, leads", self.election.me.id);
            }
            let _ = timeout(CHECK_EVERY, answers.changed()).await;
        }
    }

    pub(crate) async fn lead(&self, follower: PeerId, link: impl AsyncRead + AsyncWrite) {
        let number = self.links.made.fetch_add(1, Ordering::Relaxed);
        let peers = &self.controller.peers;
        let ((incoming, outgoing), term) =
            (tokio::io::split(link), self.election.leader_lease.term());
        let goes_on = || self.controller.leads() && self.election.leader_lease.term() == term;
        self.links
            .open
            .send_modify(|open| _ = open.insert(follower.clone(), Link { number, edition: 0 }));
        let ended = tokio::select! {
            ended = protocol::send_updates(outgoing, &peers.directions, self.controller.secret_store.edition.subscribe(), goes_on) => ended,
            ended = self.hear(&follower, number, incoming) => ended,
        };
        self.links.open.send_modify(|open| {
            if open.get(&follower).is_some_and(|link| link.number == number) {
                open.remove(&follower);
                self.controller.lose_follower(&follower);
            }
        });
        if let Err(error) = ended {
            tracing::info!("the link from the replica {follower} has ended: {error}");
        }
    }

    async fn hear(
        &self,
        follower: &PeerId,
        number: u64,
        mut link: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let mut is_first = true;
        let mut is_current = true;
        while is_current {
            let Message::<FollowerReport> { sent, edition, entries } =
                protocol::receive(&mut link).await?;
            let reports = entries
                .into_iter()
                .map(|(id, report)| (id, report.received(sent, clock::now())))
                .collect();
            self.links.open.send_if_modified(|open| {
                let link = open.get_mut(follower).filter(|link| link.number == number);
                is_current = link.is_some();
                link.is_some_and(|link| {
                    self.controller.receive_reports(
                        follower,
                        reports,
                        std::mem::take(&mut is_first),
                    );
                    std::mem::replace(&mut link.edition, edition) != edition
                })
            });
        }
        Ok(())
    }

    /// Returns when every linked follower has what is stored now, so that a caller who goes on to one finds it.
    pub(crate) async fn spread(&self) {
        let edition = *self.controller.secret_store.edition.borrow();
        let mut open = self.links.open.subscribe();
        let _ = timeout(
            SPREAD,
            open.wait_for(|open| open.values().all(|link| link.edition >= edition)),
        )
        .await;
    }
}
