//! The scheduler, which runs one task for each function that has calls or callbacks waiting. That
//! task starts their deliveries when they are due and the function has capacity.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{self, JoinSet};
use tokio_util::sync::CancellationToken;
use wakeline_controller::Controller;
use wakeline_model::{InstanceState, State, Time, WorkloadId};
use wakeline_platform::clock;

use super::backlog::{NewQueue, QueueCommand};
use super::budget::{Budget, BudgetPermit};
use super::delivery::Delivery;
use super::record::{Row, RowMeta, Stage};
use super::store::CallStore;
use crate::function::IndexedFunction;

/// The most deliveries in flight over all functions, besides the first of each queue. Each has its
/// message in memory.
const MAX_IN_FLIGHT: usize = 512;
const MAX_CALLS_IN_FLIGHT: usize = 256;
const MAX_CALLBACKS_IN_FLIGHT: usize = 32;
/// The interval of checks while calls wait for capacity, which grows with the ready instances.
const CAPACITY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The interval of checks while no call may be delivered at all.
const BLOCKED_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The longest sleep, since the wall clock can jump. An empty queue is removed after this long,
/// too.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub(super) struct Scheduler {
    controller: Arc<Controller>,
    store: Arc<CallStore>,
    delivery: Delivery,
    in_flight: Arc<Semaphore>,
}

/// The waiting calls and callbacks of one function.
struct FunctionQueue {
    scheduler: Arc<Scheduler>,
    id: WorkloadId,
    calls: DelayQueue,
    callbacks: DelayQueue,
    /// The deliveries in flight. Each ends with what is left of its row.
    attempts: JoinSet<Option<(RowMeta, BudgetPermit)>>,
    budget: Arc<Budget>,
    /// The function whose service has last been given the number of waiting calls.
    reported_to: Option<Arc<IndexedFunction>>,
}

#[derive(Default)]
struct DelayQueue {
    delayed: BTreeMap<(Time, Row), (RowMeta, BudgetPermit)>,
    due: VecDeque<(RowMeta, BudgetPermit)>,
    in_flight: HashMap<task::Id, (Row, CancellationToken)>,
}

impl Scheduler {
    pub(super) fn new(
        controller: &Arc<Controller>,
        store: &Arc<CallStore>,
        delivery: Delivery,
    ) -> Arc<Self> {
        Arc::new(Self {
            controller: Arc::clone(controller),
            store: Arc::clone(store),
            delivery,
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
        })
    }

    /// Spawns a task for each queue that the backlog creates, until the shutdown.
    pub(super) async fn run(self: Arc<Self>, mut new_queues: UnboundedReceiver<NewQueue>) {
        let background = self.store.background();
        while let Some(NewQueue { id, budget, commands }) =
            background.closing.run_until_cancelled(new_queues.recv()).await.flatten()
        {
            let queue = FunctionQueue {
                scheduler: Arc::clone(&self),
                id,
                calls: DelayQueue::default(),
                callbacks: DelayQueue::default(),
                attempts: JoinSet::new(),
                budget,
                reported_to: None,
            };
            background.spawn(queue.run(commands));
        }
    }
}

impl FunctionQueue {
    async fn run(mut self, mut commands: UnboundedReceiver<QueueCommand>) {
        let store = Arc::clone(&self.scheduler.store);
        let closing = &store.background().closing;
        while !closing.is_cancelled() {
            let function = store.function_index.get(&self.id);
            let capacity = self.call_capacity(function.as_deref()).await;
            self.start_attempts(Stage::Call, capacity);
            self.start_attempts(Stage::Callback, MAX_CALLBACKS_IN_FLIGHT);
            self.report_queued(function);

            let delay = self.until_next_check(capacity);
            tokio::select! {
                Some(command) = commands.recv() => match command {
                    QueueCommand::Add(meta, permit) => self.add(meta, permit),
                    QueueCommand::Cancel(row) => {
                        self.calls.cancel(row);
                        self.callbacks.cancel(row);
                    }
                },
                Some(ended) = self.attempts.join_next_with_id() => {
                    let (task, rest) = ended.unwrap_or_else(|error| (error.id(), None));
                    self.calls.in_flight.remove(&task);
                    self.callbacks.in_flight.remove(&task);
                    if let Some((meta, permit)) = rest {
                        self.add(meta, permit);
                    }
                }
                () = tokio::time::sleep(delay) => if store.backlog.remove_if_unused(&self.id) {
                    return;
                },
                () = closing.cancelled() => {}
            }
        }
        self.report_queued(None);
        // The next run would repeat any attempt that was cut short.
        while self.attempts.join_next().await.is_some() {}
    }

    /// Gives the function's service the number of waiting calls. For a workload that has stopped
    /// being a function, that is zero.
    fn report_queued(&mut self, function: Option<Arc<IndexedFunction>>) {
        let is_same =
            self.reported_to.as_ref().map(Arc::as_ptr) == function.as_ref().map(Arc::as_ptr);
        if !is_same && let Some(former) = &self.reported_to {
            former.reconciler.service.set_queued(0);
        }
        self.reported_to = function;
        if let Some(function) = &self.reported_to {
            let waiting =
                if self.budget.has_capacity_for_responses() { self.calls.due.len() } else { 0 };
            function.reconciler.service.set_queued(waiting.try_into().unwrap_or(u32::MAX));
        }
    }

    fn queue(&mut self, stage: Stage) -> &mut DelayQueue {
        match stage {
            Stage::Call => &mut self.calls,
            Stage::Callback => &mut self.callbacks,
        }
    }

    fn add(&mut self, meta: RowMeta, mut permit: BudgetPermit) {
        permit.set(meta.stage, meta.size);
        self.queue(meta.stage).delayed.insert((meta.due, meta.row), (meta, permit));
    }

    /// Returns how many calls may be in flight. It is none while the function is paused or its file
    /// has not been given, so that the calls use up no attempts.
    async fn call_capacity(&self, function: Option<&IndexedFunction>) -> usize {
        if !self.budget.has_capacity_for_responses() {
            return 0;
        }
        let Some(function) = function else {
            let is_unloaded = self.scheduler.controller.is_unloaded(&self.id).await;
            return if is_unloaded { 0 } else { MAX_CALLS_IN_FLIGHT };
        };
        let snapshot = function.reconciler.snapshot();
        if snapshot.status.state == State::Paused && snapshot.status.desired == 0 {
            return 0;
        }
        let ready = snapshot.status.count(InstanceState::Ready).try_into().unwrap_or(u32::MAX);
        // A long call at an instance that is draining takes no capacity from the others.
        let window = wakeline_core::call_window(&snapshot.definition.workload, ready)
            .saturating_add(function.reconciler.service.draining_in_flight());
        MAX_CALLS_IN_FLIGHT.min(window as usize)
    }

    /// Starts deliveries of the rows that are due, until `capacity` of them are in flight.
    fn start_attempts(&mut self, stage: Stage, capacity: usize) {
        self.queue(stage).collect_due(clock::wall());
        while self.queue(stage).in_flight.len() < capacity {
            let slot = Arc::clone(&self.scheduler.in_flight).try_acquire_owned().ok();
            // One delivery needs no slot, so that other functions' long calls cannot block this
            // queue.
            if slot.is_none() && !self.queue(stage).in_flight.is_empty() {
                return;
            }
            let Some((meta, permit)) = self.queue(stage).due.pop_front() else { return };
            let scheduler = Arc::clone(&self.scheduler);
            let id = self.id.clone();
            let token = CancellationToken::new();
            let attempt = token.clone().run_until_cancelled_owned(async move {
                let _slot = slot;
                Some((scheduler.delivery.attempt(&id, meta).await?, permit))
            });
            let task = self.attempts.spawn(async { attempt.await.flatten() }).id();
            self.queue(stage).in_flight.insert(task, (meta.row, token));
        }
    }

    fn until_next_check(&self, capacity: usize) -> Duration {
        let max_delay = if self.calls.due.is_empty() {
            MAX_SLEEP
        } else if capacity == 0 {
            BLOCKED_CHECK_INTERVAL
        } else {
            CAPACITY_CHECK_INTERVAL
        };
        let next_due = [&self.calls, &self.callbacks].into_iter().filter_map(DelayQueue::next_due);
        next_due.map(|due| due.since(clock::wall())).fold(max_delay, Duration::min)
    }
}

impl DelayQueue {
    fn next_due(&self) -> Option<Time> {
        self.delayed.keys().next().map(|(due, _)| *due)
    }

    fn collect_due(&mut self, now: Time) {
        while let Some(first) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            self.due.push_back(first.remove());
        }
    }

    fn cancel(&mut self, row: Row) {
        self.delayed.retain(|(_, other), _| *other != row);
        self.due.retain(|(meta, _)| meta.row != row);
        for (_, token) in self.in_flight.values().filter(|(other, _)| *other == row) {
            token.cancel();
        }
    }
}
