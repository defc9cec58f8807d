//! A follower's end of its connection to the leader.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use wakeline_controller::{Controller, StoreChanges};
use wakeline_model::LeaderUpdate;
use wakeline_platform::clock;

use crate::client::LeaderClient;
use crate::election::Election;
use crate::protocol::{self, Hello, Message};

/// After this long without a message, a follower wakes workloads by itself.
const NO_LEADER_AFTER: Duration = Duration::from_millis(500);
const CONNECT_RETRY: Duration = Duration::from_millis(200);
/// With no leader to say when the store has changed, it is read this often.
const DISCONNECTED_SYNC_INTERVAL: Duration = Duration::from_secs(10);
/// This pause makes a run of changes cost few readings of the store.
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(50);
const SYNC_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Follower {
    pub(crate) election: Arc<Election>,
    pub(crate) controller: Arc<Controller>,
    pub(crate) client: Arc<LeaderClient>,
}

/// The leader's version of the store, and what has to be read to get there.
struct Unread {
    version: u64,
    changes: StoreChanges,
}

impl Follower {
    /// Follows whichever other peer holds the lock, for ever.
    pub(crate) async fn run(self) {
        let mut holder = self.election.holder.subscribe();
        let mut last_sync = Instant::now();
        let mut last_warning = None;
        loop {
            if let Some(leader) = self.client.leader() {
                let result = self.follow(leader).await;
                self.controller.peers.set_has_leader(false);
                if self.client.is_connected.send_replace(false) {
                    self.election.campaign_now.notify_one();
                    last_warning = None;
                }
                if let Err(error) = result {
                    let warning = format!("there is no link to the leader at {leader}: {error}");
                    if last_warning.as_ref() != Some(&warning) {
                        tracing::warn!("{warning}");
                        last_warning = Some(warning);
                    }
                }
            }
            if last_sync.elapsed() > DISCONNECTED_SYNC_INTERVAL && !self.controller.leads() {
                self.catch_up(StoreChanges::All).await;
                last_sync = Instant::now();
            }
            let _ = timeout(CONNECT_RETRY, holder.changed()).await;
        }
    }

    async fn follow(&self, leader: SocketAddr) -> io::Result<()> {
        let me = &self.election.me.id;
        let stream = self.client.connect(leader, &Hello::Follow(me.clone())).await?;
        // If this peer has led, the reports that it has are from before that.
        self.controller.step_down();
        tracing::info!("this replica, {me}, follows the one at {leader}");

        let (incoming, outgoing) = tokio::io::split(stream);
        let unread = watch::Sender::new(Unread { version: 0, changes: StoreChanges::All });
        let read_version = watch::Sender::new(0);
        tokio::select! {
            result = self.send_reports(outgoing, leader, read_version.subscribe()) => result,
            result = self.receive_updates(incoming, &unread) => result,
            () = self.sync_store(&unread, &read_version) => Ok(()),
        }
    }

    async fn send_reports(
        &self,
        mut stream: impl AsyncWrite + Unpin,
        leader: SocketAddr,
        mut read_version: watch::Receiver<u64>,
    ) -> io::Result<()> {
        let reports = self.controller.peers.reports.reader();
        while self.client.leader() == Some(leader) {
            let entries = reports.take();
            let store_version = *read_version.borrow_and_update();
            protocol::send(
                &mut stream,
                &Message { entries, store_version, changed: None, sent: clock::now() },
            )
            .await?;
            protocol::next_message_due(&reports, &mut read_version).await;
        }
        Ok(())
    }

    async fn receive_updates(
        &self,
        mut stream: impl AsyncRead + Unpin,
        unread: &watch::Sender<Unread>,
    ) -> io::Result<()> {
        let peers = &self.controller.peers;
        loop {
            let mut next = std::pin::pin!(protocol::receive::<Message<LeaderUpdate>>(&mut stream));
            let mut message = match timeout(NO_LEADER_AFTER, &mut next).await {
                Ok(message) => message?,
                Err(_) => {
                    peers.set_has_leader(false);
                    next.await?
                }
            };
            if message.store_version != unread.borrow().version {
                unread.send_modify(|unread| {
                    unread.version = message.store_version;
                    unread.changes.merge(message.store_changes());
                });
            }
            let is_first = !self.client.is_connected.send_replace(true);
            peers.receive_updates(message.entries, is_first);
            peers.set_has_leader(true);
        }
    }

    /// Reads what the leader has changed, and publishes the version that has been reached.
    async fn sync_store(&self, unread: &watch::Sender<Unread>, read_version: &watch::Sender<u64>) {
        let mut updates = unread.subscribe();
        while updates.wait_for(|unread| unread.version != *read_version.borrow()).await.is_ok() {
            let version = unread.borrow().version;
            let Unread { changes, .. } =
                unread.send_replace(Unread { version, changes: StoreChanges::none() });
            if self.catch_up(changes.clone()).await {
                read_version.send_replace(version);
            } else {
                unread.send_modify(|unread| unread.changes.merge(changes));
                sleep(SYNC_RETRY).await;
            }
            sleep(MIN_SYNC_INTERVAL).await;
        }
    }

    /// Returns whether the store could be read. It is the engine that reports an outage.
    async fn catch_up(&self, changes: StoreChanges) -> bool {
        let controller = Arc::clone(&self.controller);
        // It has a task of its own, so that a connection which breaks cannot leave it half done.
        let task = tokio::spawn(async move { controller.catch_up(&changes).await });
        matches!(task.await, Ok(Ok(())))
    }
}
