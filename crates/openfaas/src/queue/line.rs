//! One function's waiting calls and callbacks, and the task that sends them out in turn.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use wakeline_core::{Standing, State, Time, WorkloadId};
use wakeline_io::clock;

use super::Queue;
use super::budget::Charge;
use super::records::{Row, Slip, Stage};
use crate::directory::Callable;

const MOST_CALLS_OUT: usize = 256;
const MOST_CALLBACKS_OUT: usize = 32;
/// While calls wait for room, which grows with the instances that are ready.
const LOOK_FOR_ROOM: Duration = Duration::from_millis(100);
/// The calendar can jump. An empty line is given up after this long, too.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Each post is for a row, and the budget bounds those.
pub(super) type Inbox = mpsc::UnboundedSender<Post>;

pub(super) enum Post {
    Add(Slip, Charge),
    Cancel(Row),
}

struct Line {
    queue: Arc<Queue>,
    id: WorkloadId,
    calls: Track,
    callbacks: Track,
    /// Each ends with the slip that it began with, and what is left to do.
    tries: JoinSet<(Slip, Option<(Slip, Charge)>)>,
}

#[derive(Default)]
struct Track {
    later: BTreeMap<(Time, Row), (Slip, Charge)>,
    due: VecDeque<(Slip, Charge)>,
    out: HashMap<Row, CancellationToken>,
}

pub(super) fn start(queue: &Arc<Queue>, id: WorkloadId) -> Inbox {
    let (inbox, posts) = mpsc::unbounded_channel();
    let line = Line {
        queue: Arc::clone(queue),
        id,
        calls: Track::default(),
        callbacks: Track::default(),
        tries: JoinSet::new(),
    };
    queue.directory.background.spawn(line.run(posts));
    inbox
}

impl Line {
    async fn run(mut self, mut posts: mpsc::UnboundedReceiver<Post>) {
        let closing = self.queue.directory.background.closing.clone();
        while !closing.is_cancelled() {
            let function = self.queue.directory.get(&self.id);
            let room = self.room_for_calls(function.as_deref()).await;
            self.send_out(Stage::Call, room);
            self.send_out(Stage::Callback, MOST_CALLBACKS_OUT);
            function.inspect(|it| {
                it.worker.lane.set_queued(self.calls.due.len().try_into().unwrap_or(u32::MAX))
            });

            let pause = self.until_next_look();
            tokio::select! {
                Some(post) = posts.recv() => self.take(post),
                Some(Ok((slip, rest))) = self.tries.join_next() => {
                    self.track(slip.stage).out.remove(&slip.row);
                    if let Some((slip, charge)) = rest {
                        self.take(Post::Add(slip, charge));
                    }
                }
                () = tokio::time::sleep(pause) => if self.queue.give_up_line(&self.id) {
                    return;
                },
                () = closing.cancelled() => {}
            }
        }
        self.queue.directory.get(&self.id).inspect(|it| it.worker.lane.set_queued(0));
        // Each of these that is cut short would be made again by the next run.
        while self.tries.join_next().await.is_some() {}
    }

    fn track(&mut self, stage: Stage) -> &mut Track {
        match stage {
            Stage::Call => &mut self.calls,
            Stage::Callback => &mut self.callbacks,
        }
    }

    fn take(&mut self, post: Post) {
        match post {
            Post::Add(slip, mut charge) => {
                charge.resize(slip.size);
                self.track(slip.stage).later.insert((slip.due, slip.row), (slip, charge));
            }
            Post::Cancel(row) => {
                for track in [&mut self.calls, &mut self.callbacks] {
                    track.later.retain(|(_, other), _| *other != row);
                    track.due.retain(|(slip, _)| slip.row != row);
                    track.out.get(&row).inspect(|token| token.cancel());
                }
            }
        }
    }

    /// Calls use up no tries while their function is paused, or its file has not been given.
    async fn room_for_calls(&self, function: Option<&Callable>) -> usize {
        match function.map(|it| it.worker.view()) {
            Some(view) if view.status.state == State::Paused && view.status.desired == 0 => 0,
            Some(view) => {
                let ready = view.status.count(Standing::Ready).try_into().unwrap_or(u32::MAX);
                MOST_CALLS_OUT.min(view.definition.workload.call_window(ready) as usize)
            }
            None if self.queue.controller.is_dormant(&self.id).await => 0,
            None => MOST_CALLS_OUT,
        }
    }

    fn send_out(&mut self, stage: Stage, room: usize) {
        let (track, now) = (self.track(stage), clock::wall());
        while let Some(first) = track.later.first_entry().filter(|it| it.key().0 <= now) {
            track.due.push_back(first.remove());
        }
        while self.track(stage).out.len() < room
            && let Some((slip, charge)) = self.track(stage).due.pop_front()
        {
            let cancelled = self.track(stage).out.entry(slip.row).or_default().clone();
            let (queue, id) = (Arc::clone(&self.queue), self.id.clone());
            self.tries.spawn(async move {
                let rest = cancelled.run_until_cancelled(queue.carry(&id, slip)).await.flatten();
                (slip, rest.map(|rest| (rest, charge)))
            });
        }
    }

    fn until_next_look(&self) -> Duration {
        let firsts =
            [&self.calls, &self.callbacks].into_iter().filter_map(|it| it.later.keys().next());
        let longest = if self.calls.due.is_empty() { LONGEST_SLEEP } else { LOOK_FOR_ROOM };
        firsts.map(|(due, _)| due.since(clock::wall())).fold(longest, Duration::min)
    }
}
