//! The index of the functions that have calls waiting, with each one's budget and the way to its
//! queue.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use wakeline_model::WorkloadId;

use super::budget::{Budget, BudgetPermit};
use super::record::{Row, RowMeta};

pub(super) struct Backlog {
    queues: Mutex<HashMap<WorkloadId, QueueHandle>>,
    /// The channel to the scheduler, which runs a task for each queue.
    new_queues: UnboundedSender<NewQueue>,
    /// The limit for each function.
    max_calls: u64,
    total_bytes: Arc<AtomicU64>,
}

struct QueueHandle {
    budget: Arc<Budget>,
    /// The channel needs no bound: each command is for a row, and the budget bounds those.
    commands: UnboundedSender<QueueCommand>,
}

/// The receiving end of a function's queue, for the task that is to run it.
pub(super) struct NewQueue {
    pub(super) id: WorkloadId,
    pub(super) budget: Arc<Budget>,
    pub(super) commands: UnboundedReceiver<QueueCommand>,
}

pub(super) enum QueueCommand {
    Add(RowMeta, BudgetPermit),
    Cancel(Row),
}

/// A call's place in its function's queue, before it is on disk.
pub(super) struct Reservation {
    pub(super) id: WorkloadId,
    pub(super) permit: BudgetPermit,
    commands: UnboundedSender<QueueCommand>,
}

impl Backlog {
    pub(super) fn new(max_calls: u64) -> (Self, UnboundedReceiver<NewQueue>) {
        let (new_queues, receiver) = unbounded_channel();
        let backlog =
            Self { queues: Mutex::default(), new_queues, max_calls, total_bytes: Arc::default() };
        (backlog, receiver)
    }

    /// Reserves a place, even beyond the budget, and creates the function's queue if it has none.
    pub(super) fn reserve(&self, id: WorkloadId) -> Reservation {
        let mut queues = self.queues.lock();
        let queue = queues.entry(id.clone()).or_insert_with(|| self.create_queue(id.clone()));
        Reservation { id, permit: queue.budget.acquire(), commands: queue.commands.clone() }
    }

    fn create_queue(&self, id: WorkloadId) -> QueueHandle {
        let budget = Budget::new(self.max_calls, &self.total_bytes);
        let (sender, commands) = unbounded_channel();
        // The scheduler is gone only during a shutdown, when no queue would deliver anything.
        let _ = self.new_queues.send(NewQueue { id, budget: Arc::clone(&budget), commands });
        QueueHandle { budget, commands: sender }
    }

    /// Removes a function's queue if no call has a place in it, and returns whether it did.
    pub(super) fn remove_if_unused(&self, id: &WorkloadId) -> bool {
        let mut queues = self.queues.lock();
        let is_unused = queues.get(id).is_some_and(|queue| queue.budget.is_unused());
        if is_unused {
            queues.remove(id);
        }
        is_unused
    }

    pub(super) fn cancel(&self, id: &WorkloadId, row: Row) {
        if let Some(queue) = self.queues.lock().get(id) {
            let _ = queue.commands.send(QueueCommand::Cancel(row));
        }
    }
}

impl Reservation {
    /// Adds the stored row to its queue. If that has closed for a shutdown, the next run finds the
    /// row.
    pub(super) fn enqueue(self, meta: RowMeta) {
        let _ = self.commands.send(QueueCommand::Add(meta, self.permit));
    }
}
