//! Reads and follows the log of each instance's main container.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use wakeline_model::{InstanceId, WorkloadId};
use wakeline_platform::LogLine;

use crate::cache::{InstanceRecord, LogSource, SavedLog};
use crate::client::{Api, Error, Lines};
use crate::state::SharedState;

const TAIL_LINES: usize = 1000;
const MAX_LINE: u64 = 16 << 10;
/// How much is saved of the log of a pod that is deleted.
const MAX_SAVED_BYTES: usize = 32 << 10;
/// How many of the newest instances are read.
const MAX_INSTANCES: usize = 50;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a followed log looks for new instances, and opens a stream again that has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHANNEL_CAPACITY: usize = 256;

type Line = (Timestamp, String);

#[derive(Clone)]
pub(crate) struct LogReader {
    api: Arc<Api>,
    state: Arc<SharedState>,
    runtime: Handle,
}

struct LineStream {
    lines: Lines,
    last: Timestamp,
}

impl LineStream {
    /// Returns the next line. The later pieces of a long line have the time of its first.
    async fn next(&mut self) -> Option<Line> {
        let line = self.lines.next(MAX_LINE).await.ok()??;
        let (stamp, text) = line.split_once(' ').unwrap_or((&line, ""));
        match stamp.parse() {
            Ok(at) => {
                self.last = at;
                Some((at, text.to_owned()))
            }
            Err(_) => Some((self.last, line)),
        }
    }
}

impl LogReader {
    pub(crate) fn new(api: &Arc<Api>, state: &Arc<SharedState>) -> Self {
        Self { api: Arc::clone(api), state: Arc::clone(state), runtime: Handle::current() }
    }

    /// Returns the lines of all instances, oldest first, and with `follow` those that they write
    /// later.
    pub(crate) fn stream(&self, id: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine> {
        let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
        self.runtime.spawn(self.clone().send_logs(id.clone(), follow, sender));
        receiver
    }

    async fn open_log(&self, source: &LogSource, follow: bool) -> Result<LineStream, Error> {
        let LogSource { pod, container, is_previous } = source;
        let query = format!(
            "container={container}&previous={is_previous}&follow={follow}&timestamps=true&tailLines={TAIL_LINES}"
        );
        let lines = self.api.stream(&format!("{}/log?{query}", pod.path()), "*/*").await?;
        Ok(LineStream { lines, last: Timestamp::UNIX_EPOCH })
    }

    /// Copies the end of an instance's log into memory, until its container has ended.
    pub(crate) async fn save(&self, id: &WorkloadId, instance: InstanceId) {
        let found = self.state.with_entry(id, |entry| {
            let record = entry.instances.get_mut(&instance)?;
            Some((record.log.clone()?, Arc::clone(record.saved_log.insert(SavedLog::default()))))
        });
        let Some((source, saved)) = found.flatten() else { return };
        let Ok(mut stream) = self.open_log(&source, true).await else { return };
        let mut size = 0;
        while let Some(line) = stream.next().await {
            let mut saved = saved.lock();
            size += saved.push_back_mut(line).1.len() + size_of::<Line>();
            while size > MAX_SAVED_BYTES
                && let Some((_, oldest)) = saved.pop_front()
            {
                size -= oldest.len() + size_of::<Line>();
            }
        }
    }

    /// Returns as much of an instance's log as can be read now.
    async fn read_log(&self, record: &InstanceRecord) -> Vec<Line> {
        let mut lines = Vec::new();
        let read = async {
            let mut stream = self.open_log(record.log.as_ref()?, false).await.ok()?;
            while let Some(line) = stream.next().await
                && lines.len() < 2 * TAIL_LINES
            {
                lines.push(line);
            }
            Some(())
        };
        let _ = tokio::time::timeout(READ_TIMEOUT, read).await;
        // For a container that it has removed, the kubelet sends an error message with no
        // timestamp.
        lines.retain(|(at, _)| *at != Timestamp::UNIX_EPOCH);
        match &record.saved_log {
            Some(saved) if lines.is_empty() => saved.lock().iter().cloned().collect(),
            _ => lines,
        }
    }

    fn newest_instances(&self, id: &WorkloadId) -> Option<Vec<InstanceRecord>> {
        self.state.with_entry(id, |entry| {
            let launched =
                entry.instances.values().rev().filter(|record| record.instance.launched.is_some());
            launched.take(MAX_INSTANCES).cloned().collect()
        })
    }

    async fn send_logs(self, id: WorkloadId, follow: bool, sender: mpsc::Sender<LogLine>) {
        let mut last_sent = BTreeMap::new();
        let mut complete = BTreeSet::new();
        let mut backlog = Vec::new();
        for record in self.newest_instances(&id).unwrap_or_default() {
            let instance = record.instance.id;
            let lines = self.read_log(&record).await;
            last_sent.extend(lines.last().map(|(at, _)| (instance, *at)));
            if record.has_ended() {
                complete.insert(instance);
            }
            backlog.extend(lines.into_iter().map(|line| (instance, line)));
        }
        backlog.sort_by_key(|(_, (at, _))| *at);
        for (instance, line) in backlog {
            send(&sender, instance, line).await;
        }
        if follow {
            self.follow(&id, last_sent, complete, &sender).await;
        }
    }

    /// Sends the lines of each instance that are later than `last_sent`, until the receiver or the
    /// workload is gone. The instances in `complete` have ended, and all of their lines are sent.
    async fn follow(
        &self,
        id: &WorkloadId,
        mut last_sent: BTreeMap<InstanceId, Timestamp>,
        mut complete: BTreeSet<InstanceId>,
        sender: &mpsc::Sender<LogLine>,
    ) {
        let mut tails = JoinSet::new();
        let mut tailed = BTreeSet::new();
        while !sender.is_closed()
            && let Some(records) = self.newest_instances(id)
        {
            while let Some(Ok((instance, last))) = tails.try_join_next() {
                tailed.remove(&instance);
                last_sent.insert(instance, last);
            }
            let listed: BTreeSet<_> = records.iter().map(|record| record.instance.id).collect();
            last_sent.retain(|instance, _| listed.contains(instance));
            complete.retain(|instance| listed.contains(instance));
            for record in records {
                let instance = record.instance.id;
                if !complete.contains(&instance) && tailed.insert(instance) {
                    if record.has_ended() {
                        complete.insert(instance);
                    }
                    let after = last_sent.get(&instance).copied().unwrap_or_default();
                    tails.spawn(self.clone().tail(record, after, sender.clone()));
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Sends what is later than `after`, until the stream ends. Returns the instance, and the time
    /// of its last line.
    async fn tail(
        self,
        record: InstanceRecord,
        after: Timestamp,
        sender: mpsc::Sender<LogLine>,
    ) -> (InstanceId, Timestamp) {
        let instance = record.instance.id;
        let mut last = after;
        let mut forward = async |line: Line| {
            if line.0 > after {
                last = line.0;
                send(&sender, instance, line).await;
            }
        };
        if record.has_ended() {
            for line in self.read_log(&record).await {
                forward(line).await;
            }
        } else if let Some(source) = &record.log
            && let Ok(mut stream) = self.open_log(source, true).await
        {
            while let Some(line) = stream.next().await {
                forward(line).await;
            }
        }
        (instance, last)
    }
}

async fn send(sender: &mpsc::Sender<LogLine>, instance: InstanceId, (at, text): Line) {
    let _ = sender.send(LogLine { at: at.into(), instance, text }).await;
}
