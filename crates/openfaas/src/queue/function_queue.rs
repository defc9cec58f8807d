//! One function's waiting calls and callbacks, and the task that sends them out in turn.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{self, JoinSet};
use tokio_util::sync::CancellationToken;
use wakeline_model::{InstanceState, State, Time, WorkloadId};
use wakeline_platform::clock;

use super::Queue;
use super::budget::{Budget, BudgetPermit};
use super::records::{Row, RowMeta, Stage};
use crate::function_index::IndexedFunction;

const MAX_CALLS_OUT: usize = 256;
const MAX_CALLBACKS_OUT: usize = 32;
/// While calls wait for room, which grows with the instances that are ready.
const LOOK_FOR_ROOM: Duration = Duration::from_millis(100);
/// While no call may go at all.
const LOOK_FOR_LEAVE: Duration = Duration::from_secs(1);
/// The calendar can jump. An empty line is given up after this long, too.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// Each post is for a row, and the budget bounds those.
pub(super) type Inbox = mpsc::UnboundedSender<QueueCommand>;

pub(super) enum QueueCommand {
    Add(RowMeta, BudgetPermit),
    Cancel(Row),
}

struct FunctionQueue {
    queue: Arc<Queue>,
    id: WorkloadId,
    calls: DelayQueue,
    callbacks: DelayQueue,
    /// Each ends with what is left to do.
    tries: JoinSet<Option<(RowMeta, BudgetPermit)>>,
    budget: Arc<Budget>,
    /// Whose service has been told how many calls wait.
    told: Option<Arc<IndexedFunction>>,
}

#[derive(Default)]
struct DelayQueue {
    later: BTreeMap<(Time, Row), (RowMeta, BudgetPermit)>,
    due: VecDeque<(RowMeta, BudgetPermit)>,
    out: HashMap<task::Id, (Row, CancellationToken)>,
}

pub(super) fn start(queue: &Arc<Queue>, id: WorkloadId, budget: Arc<Budget>) -> Inbox {
    let (inbox, posts) = mpsc::unbounded_channel();
    let line = FunctionQueue {
        queue: Arc::clone(queue),
        id,
        calls: DelayQueue::default(),
        callbacks: DelayQueue::default(),
        tries: JoinSet::new(),
        budget,
        told: None,
    };
    queue.function_index.background.spawn(line.run(posts));
    inbox
}

impl FunctionQueue {
    async fn run(mut self, mut posts: mpsc::UnboundedReceiver<QueueCommand>) {
        let closing = self.queue.function_index.background.closing.clone();
        while !closing.is_cancelled() {
            let function = self.queue.function_index.get(&self.id);
            let room = self.room_for_calls(function.as_deref()).await;
            self.send_out(Stage::Call, room);
            self.send_out(Stage::Callback, MAX_CALLBACKS_OUT);
            self.tell(function);

            let pause = self.until_next_look(room);
            tokio::select! {
                Some(post) = posts.recv() => self.take(post),
                Some(ended) = self.tries.join_next_with_id() => {
                    let (task, rest) = ended.unwrap_or_else(|error| (error.id(), None));
                    self.calls.out.remove(&task);
                    self.callbacks.out.remove(&task);
                    if let Some((meta, charge)) = rest {
                        self.take(QueueCommand::Add(meta, charge));
                    }
                }
                () = tokio::time::sleep(pause) => if self.queue.give_up_line(&self.id) {
                    return;
                },
                () = closing.cancelled() => {}
            }
        }
        self.tell(None);
        // Each of these that is cut short would be made again by the next run.
        while self.tries.join_next().await.is_some() {}
    }

    /// A workload that has stopped being a function is told that nothing waits for it.
    fn tell(&mut self, function: Option<Arc<IndexedFunction>>) {
        let is_same = self.told.as_ref().map(Arc::as_ptr) == function.as_ref().map(Arc::as_ptr);
        if let Some(former) = std::mem::replace(&mut self.told, function).filter(|_| !is_same) {
            former.reconciler.service.set_queued(0);
        }
        if let Some(function) = &self.told {
            let waiting = if self.budget.has_room_for_answers() { self.calls.due.len() } else { 0 };
            function.reconciler.service.set_queued(waiting.try_into().unwrap_or(u32::MAX));
        }
    }

    fn track(&mut self, stage: Stage) -> &mut DelayQueue {
        match stage {
            Stage::Call => &mut self.calls,
            Stage::Callback => &mut self.callbacks,
        }
    }

    fn take(&mut self, post: QueueCommand) {
        match post {
            QueueCommand::Add(meta, mut charge) => {
                charge.set(meta.stage, meta.size);
                self.track(meta.stage).later.insert((meta.due, meta.row), (meta, charge));
            }
            QueueCommand::Cancel(row) => {
                for track in [&mut self.calls, &mut self.callbacks] {
                    track.later.retain(|(_, other), _| *other != row);
                    track.due.retain(|(meta, _)| meta.row != row);
                    for (_, token) in track.out.values().filter(|(other, _)| *other == row) {
                        token.cancel();
                    }
                }
            }
        }
    }

    /// Calls use up no tries while their function is paused, or its file has not been given.
    async fn room_for_calls(&self, function: Option<&IndexedFunction>) -> usize {
        match function.map(|function| (function.reconciler.view(), &function.reconciler.service)) {
            _ if !self.budget.has_room_for_answers() => 0,
            Some((view, _)) if view.status.state == State::Paused && view.status.desired == 0 => 0,
            Some((view, service)) => {
                let ready = view.status.count(InstanceState::Ready).try_into().unwrap_or(u32::MAX);
                // A long call at an instance that is leaving takes no room at the others.
                let window = wakeline_core::call_window(&view.definition.workload, ready)
                    .saturating_add(service.draining_in_flight());
                MAX_CALLS_OUT.min(window as usize)
            }
            None if self.queue.controller.is_dormant(&self.id).await => 0,
            None => MAX_CALLS_OUT,
        }
    }

    fn send_out(&mut self, stage: Stage, room: usize) {
        let track = self.track(stage);
        let now = clock::wall();
        while let Some(first) = track.later.first_entry().filter(|entry| entry.key().0 <= now) {
            track.due.push_back(first.remove());
        }
        while self.track(stage).out.len() < room {
            let turn = Arc::clone(&self.queue.out).try_acquire_owned().ok();
            // One may always be out, so that other functions' long calls cannot stop this line.
            let may_go = turn.is_some() || self.track(stage).out.is_empty();
            let Some((meta, charge)) = self.track(stage).due.pop_front_if(|_| may_go) else {
                break;
            };
            let queue = Arc::clone(&self.queue);
            let id = self.id.clone();
            let token = CancellationToken::new();
            let carry = token.clone().run_until_cancelled_owned(async move {
                let _turn = turn;
                Some((queue.carry(&id, meta).await?, charge))
            });
            let task = self.tries.spawn(async { carry.await.flatten() }).id();
            self.track(stage).out.insert(task, (meta.row, token));
        }
    }

    fn until_next_look(&self, room: usize) -> Duration {
        let firsts = [&self.calls, &self.callbacks]
            .into_iter()
            .filter_map(|queue| queue.later.keys().next());
        let longest = match room {
            _ if self.calls.due.is_empty() => MAX_SLEEP,
            0 => LOOK_FOR_LEAVE,
            _ => LOOK_FOR_ROOM,
        };
        firsts.map(|(due, _)| due.since(clock::wall())).fold(longest, Duration::min)
    }
}
