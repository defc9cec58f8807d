//! Taking over as the leader, and the leader's end of each follower's connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use wakeline_controller::{Controller, StoreChanges};
use wakeline_model::{FollowerReport, PeerId};
use wakeline_platform::clock;

use crate::election::Election;
use crate::protocol::{self, Message};

/// A lease runs out with no event, so it is checked this often.
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a change waits for the followers to have read it.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Leader {
    election: Arc<Election>,
    controller: Arc<Controller>,
    next_connection: AtomicU64,
    followers: watch::Sender<BTreeMap<PeerId, Connection>>,
}

struct Connection {
    /// It tells two of one follower apart, which may connect again before the last is known to be broken.
    number: u64,
    /// The version of the store that the follower has read.
    store_version: u64,
}

impl Leader {
    pub(crate) fn new(election: Arc<Election>, controller: Arc<Controller>) -> Self {
        Self {
            election,
            controller,
            next_connection: AtomicU64::new(0),
            followers: watch::Sender::default(),
        }
    }

    pub(crate) fn leads(&self) -> bool {
        self.controller.leads()
    }

    /// Takes over whenever this peer gets the lease, and steps down when that runs out.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut holder = self.election.holder.subscribe();
        let mut has_led = false;
        let mut last_error = String::new();
        loop {
            if !self.leads() {
                if has_led {
                    has_led = false;
                    tracing::warn!("this replica has ceased to lead");
                }
                self.controller.step_down();
                if let Some(term) = self.election.leader_lease.term()
                    && let Err(error) = self.controller.take_over(term).await
                    && error.0 != last_error
                {
                    tracing::error!("this replica has the lock, and cannot take over: {error}");
                    last_error = error.0;
                }
            }
            if self.leads() && !has_led {
                has_led = true;
                tracing::info!("this replica, {}, leads", self.election.me.id);
            }
            let _ = timeout(LEASE_CHECK_INTERVAL, holder.changed()).await;
        }
    }

    /// Serves one follower until its connection breaks or this peer's term ends.
    pub(crate) async fn serve(&self, follower: PeerId, stream: impl AsyncRead + AsyncWrite) {
        let number = self.next_connection.fetch_add(1, Ordering::Relaxed);
        self.followers.send_modify(|followers| {
            followers.insert(follower.clone(), Connection { number, store_version: 0 });
        });
        let (incoming, outgoing) = tokio::io::split(stream);
        let result = tokio::select! {
            result = self.send_updates(outgoing) => result,
            result = self.receive_reports(&follower, number, incoming) => result,
        };
        self.followers.send_modify(|followers| {
            if followers.get(&follower).is_some_and(|connection| connection.number == number) {
                followers.remove(&follower);
                self.controller.peers.lose_follower(&follower);
            }
        });
        if let Err(error) = result {
            tracing::info!("the link from the replica {follower} has ended: {error}");
        }
    }

    async fn send_updates(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        let lease = &self.election.leader_lease;
        let term = lease.term();
        let updates = self.controller.peers.updates.reader();
        let mut versions = self.controller.store.version();
        let mut sent_version = 0;
        while self.leads() && lease.term() == term {
            versions.mark_unchanged();
            let entries = updates.take();
            let (store_version, changes) = self.controller.store.changes_since(sent_version);
            let changed = match changes {
                StoreChanges::Workloads(ids) if !ids.is_empty() => Some(ids),
                StoreChanges::Workloads(_) | StoreChanges::All => None,
            };
            protocol::send(
                &mut stream,
                &Message { entries, store_version, changed, sent: clock::now() },
            )
            .await?;
            sent_version = store_version;
            protocol::next_message_due(&updates, &mut versions).await;
        }
        Ok(())
    }

    /// Returns when the connection breaks, or when a newer one of the same follower has replaced it.
    async fn receive_reports(
        &self,
        follower: &PeerId,
        number: u64,
        mut stream: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let mut is_first = true;
        let mut is_replaced = false;
        while !is_replaced {
            let message: Message<FollowerReport> = protocol::receive(&mut stream).await?;
            let Message { sent, store_version, entries, .. } = message;
            let reports =
                entries.into_iter().map(|(id, report)| (id, report.received(sent, clock::now())));
            // The reports are taken in under this lock, so that none comes after its connection is replaced.
            self.followers.send_if_modified(|followers| {
                let Some(connection) =
                    followers.get_mut(follower).filter(|connection| connection.number == number)
                else {
                    is_replaced = true;
                    return false;
                };
                self.controller.peers.receive_reports(follower, reports.collect(), is_first);
                std::mem::replace(&mut connection.store_version, store_version) != store_version
            });
            is_first = false;
        }
        Ok(())
    }

    /// Returns when every connected follower has read what is stored now, so that a caller who goes on
    /// to one finds the change there.
    pub(crate) async fn wait_for_followers(&self) {
        let version = *self.controller.store.version().borrow();
        let mut followers = self.followers.subscribe();
        let replicated = followers.wait_for(|followers| {
            followers.values().all(|connection| connection.store_version >= version)
        });
        let _ = timeout(REPLICATION_TIMEOUT, replicated).await;
    }
}
