//! Keeps this replica on the cluster's roll, and has it stand for the lock.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wakeline_core::Membership;
use wakeline_model::PeerId;
use wakeline_platform::supervise::spawn_essential;
use wakeline_platform::{Candidate, Coordinator, EngineError, LeaderLease, clock};

const CAMPAIGN_EVERY: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For one call, so that a renewal which hangs is tried again within the leader lease.
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Election {
    coordinator: Arc<dyn Coordinator>,
    pub(crate) me: Candidate,
    pub(crate) leader_lease: Arc<LeaderLease>,
    /// As of the last answer. It is sent after each, changed or not.
    pub(crate) holder: watch::Sender<Option<Candidate>>,
    pub(crate) present: watch::Sender<Vec<PeerId>>,
    /// The leader may just have given up the lock.
    pub(crate) ask_now: Notify,
    /// Whether this replica still stands. Held during a call, so that none lands after a resignation.
    stands: tokio::sync::Mutex<bool>,
    leaving: CancellationToken,
}

impl Election {
    /// Returns when the cluster knows of this replica, and has said who leads.
    pub async fn join(
        coordinator: Arc<dyn Coordinator>,
        me: Candidate,
        leader_lease: Arc<LeaderLease>,
    ) -> Result<Arc<Self>, EngineError> {
        coordinator.heartbeat(&me.id).await?;
        let (holder, present, ask_now, leaving) = Default::default();
        let election = Arc::new(Self {
            coordinator,
            me,
            leader_lease,
            holder,
            present,
            ask_now,
            stands: true.into(),
            leaving,
        });
        let mut roster = Membership::default();
        election.campaign().await?;
        election.update_membership(&mut roster).await?;
        spawn_essential("runs the election", Arc::clone(&election).run_election());
        spawn_essential("sends heartbeats", Arc::clone(&election).run_membership_loop(roster));
        Ok(election)
    }

    /// From now on it only follows. `last_writes` may finish what is under way, before another can lead.
    pub(crate) async fn resign(&self, last_writes: impl Future<Output = ()>) {
        let mut stands = self.stands.lock().await;
        *stands = false;
        let _ = timeout(PATIENCE, last_writes).await;
        self.leader_lease.revoke();
        if let Err(error) = in_time(self.coordinator.resign(&self.me)).await {
            tracing::warn!("the lock is left to expire: {error}");
        }
        self.holder.send_modify(|holder| drop(holder.take_if(|holder| *holder == self.me)));
    }

    pub(crate) async fn leave(&self) {
        self.leaving.cancel();
        let _ = in_time(self.coordinator.remove_peer(&self.me.id)).await;
    }

    async fn run_election(self: Arc<Self>) {
        let mut has_failed = false;
        loop {
            let pause =
                if self.leader_lease.holds() && !has_failed { RENEW_EVERY } else { CAMPAIGN_EVERY };
            let _ = timeout(pause, self.ask_now.notified()).await;
            match (in_time(self.campaign()).await, has_failed) {
                (Ok(()), _) => has_failed = false,
                (Err(_), true) => {}
                (Err(error), false) => {
                    has_failed = true;
                    tracing::warn!("cannot ask who leads: {error}");
                }
            }
        }
    }

    async fn campaign(&self) -> Result<(), EngineError> {
        let stands = self.stands.lock().await;
        let began = clock::now();
        let holder = if *stands {
            self.coordinator.campaign(&self.me).await?
        } else {
            self.coordinator.holder().await?.filter(|holder| *holder != self.me)
        };
        if holder.as_ref() == Some(&self.me) {
            self.leader_lease.extend(began + LeaderLease::LASTS)
        } else {
            self.leader_lease.revoke()
        }
        self.holder.send_replace(holder);
        Ok(())
    }

    async fn run_membership_loop(self: Arc<Self>, mut roster: Membership) {
        let mut renewed = clock::now();
        while self.leaving.run_until_cancelled(sleep(LOOK_EVERY)).await.is_some() {
            let began = clock::now();
            if began.since(renewed) >= Membership::RENEW_EVERY
                && in_time(self.coordinator.heartbeat(&self.me.id)).await.is_ok()
            {
                renewed = began;
            }
            // The campaign tells of an outage.
            let _ = in_time(self.update_membership(&mut roster)).await;
        }
    }

    async fn update_membership(&self, roster: &mut Membership) -> Result<(), EngineError> {
        let (present, gone) = roster.look(self.coordinator.heartbeats().await?, clock::now());
        self.present.send_if_modified(|before| std::mem::replace(before, present) != *before);
        for replica in gone.iter().filter(|_| self.leader_lease.holds()) {
            self.coordinator.remove_peer(replica).await?;
            tracing::info!("the replica {replica} is gone");
        }
        Ok(())
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, EngineError>>) -> Result<T, EngineError> {
    timeout(PATIENCE, call)
        .await
        .unwrap_or_else(|_| Err(EngineError::permanent("the cluster does not answer")))
}
