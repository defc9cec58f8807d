//! Async calls, which are accepted once they are stored, and delivered at least once.
//!
//! `intake` accepts a call and `store` writes it down. The `backlog` passes it to its function's
//! queue in the `scheduler`, which hands it to `delivery` when it is due. With NATS, a call is
//! published to `jetstream`, and reaches the store of some peer through the `consumer`.

mod backlog;
mod budget;
mod claims;
mod codec;
mod consumer;
mod delivery;
mod handover;
mod intake;
mod jetstream;
mod record;
mod scheduler;
mod store;
mod succession;
mod table;

use std::sync::Arc;

use tokio::time::Instant;
use wakeline_controller::Controller;
use wakeline_ha::Replicas;
use wakeline_platform::StoreError;
use wakeline_platform::supervise::spawn_essential;
use wakeline_sqlite::Database;

use self::backlog::Backlog;
use self::claims::Claims;
use self::delivery::Delivery;
use self::intake::Intake;
use self::jetstream::JetStream;
pub use self::jetstream::Nats;
use self::scheduler::Scheduler;
use self::store::CallStore;
use self::table::CallTable;
use crate::call_report::CallReport;
use crate::callback::Guard;
use crate::function_index::FunctionIndex;
use crate::settings::Settings;

pub(crate) struct Queue {
    pub(crate) intake: Intake,
    store: Arc<CallStore>,
}

impl Queue {
    /// Starts the queue's tasks, and takes up the calls that the last run left on disk.
    pub(crate) fn start(
        controller: &Arc<Controller>,
        function_index: &Arc<FunctionIndex>,
        database: Arc<Database>,
        settings: &Settings,
    ) -> Result<Self, StoreError> {
        let (backlog, new_queues) = Backlog::new(settings.backlog);
        let store = Arc::new(CallStore {
            function_index: Arc::clone(function_index),
            table: CallTable(database),
            jetstream: settings.nats.clone().map(|nats| JetStream::new(nats, settings.backlog)),
            backlog,
            claims: Claims::default(),
            awaited: Default::default(),
            undelivered: Default::default(),
        });
        succession::resume(&store, settings.predecessor.clone())?;

        let guard =
            Arc::new(Guard { listed: settings.callback_hosts.clone(), listen: settings.listen });
        let delivery = Delivery { store: Arc::clone(&store), guard: Arc::clone(&guard) };
        let scheduler = Scheduler::new(controller, &store, delivery);
        store.background().spawn(scheduler.run(new_queues));
        if let Some(replicas) = &settings.replicas {
            handover::serve(&store, replicas);
        }
        spawn_essential("takes calls from NATS", consumer::run(Arc::clone(&store)));

        let intake = Intake { store: Arc::clone(&store), guard, logins: settings.logins.clone() };
        Ok(Self { intake, store })
    }

    pub(crate) fn report(&self) -> CallReport {
        succession::report(&self.store)
    }

    pub(crate) async fn hand_over(
        &self,
        replicas: &Replicas,
        drained: impl Future<Output = ()>,
        deadline: Instant,
    ) {
        handover::hand_over(&self.store, replicas, drained, deadline).await;
    }
}
