//! What the main container of each instance has written.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use wakeline_model::{InstanceId, WorkloadId};
use wakeline_platform::LogLine;

use crate::KubernetesEngine;
use crate::api::{Error, Lines};
use crate::key::Key;
use crate::workload_entry::InstanceRecord;

const LAST_LINES: usize = 1000;
const MAX_LINE: u64 = 16 << 10;
/// Of a pod that is gone.
const BYTES_KEPT: usize = 32 << 10;
/// The newest so many instances are read.
const MAX_INSTANCES: usize = 50;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);

type Line = (Timestamp, String);
pub(crate) type KeptLog = Arc<Mutex<VecDeque<Line>>>;

#[derive(Clone)]
pub(crate) struct LogPlace {
    pub(crate) pod: Key,
    pub(crate) container: Arc<str>,
    /// Whether the container has been restarted since.
    pub(crate) is_previous: bool,
}

struct Reader {
    lines: Lines,
    last: Timestamp,
}

impl Reader {
    /// The later pieces of a long line have the time of its first.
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

impl KubernetesEngine {
    async fn open_log(&self, place: &LogPlace, follow: bool) -> Result<Reader, Error> {
        let LogPlace { pod, container, is_previous } = place;
        let query = format!(
            "container={container}&previous={is_previous}&follow={follow}&timestamps=true&tailLines={LAST_LINES}"
        );
        let lines = self.api.stream(&format!("{}/log?{query}", pod.path()), "*/*").await?;
        Ok(Reader { lines, last: Timestamp::UNIX_EPOCH })
    }

    /// Returns when the container has ended.
    pub(crate) async fn keep_log(&self, id: &WorkloadId, instance: InstanceId) {
        let found = self.with_watch(id, |watch| {
            let life = watch.lives.get_mut(&instance)?;
            Some((life.log.clone()?, Arc::clone(life.kept_log.insert(KeptLog::default()))))
        });
        let Some((place, kept)) = found.flatten() else { return };
        let Ok(mut reader) = self.open_log(&place, true).await else { return };
        let mut size = 0;
        while let Some(line) = reader.next().await {
            let mut kept = kept.lock();
            size += kept.push_back_mut(line).1.len() + size_of::<Line>();
            while size > BYTES_KEPT
                && let Some((_, oldest)) = kept.pop_front()
            {
                size -= oldest.len() + size_of::<Line>();
            }
        }
    }

    /// Whatever can be had of it now.
    async fn read_log(&self, life: &InstanceRecord) -> Vec<Line> {
        let mut lines = Vec::new();
        let read = async {
            let mut reader = self.open_log(life.log.as_ref()?, false).await.ok()?;
            while let Some(line) = reader.next().await.filter(|_| lines.len() < 2 * LAST_LINES) {
                lines.push(line);
            }
            Some(())
        };
        let _ = tokio::time::timeout(READ_TIMEOUT, read).await;
        // For a container that it has removed, the kubelet sends an excuse with no time.
        lines.retain(|(at, _)| *at != Timestamp::UNIX_EPOCH);
        match &life.kept_log {
            Some(kept) if lines.is_empty() => kept.lock().iter().cloned().collect(),
            _ => lines,
        }
    }

    fn newest_lives(&self, id: &WorkloadId) -> Option<Vec<InstanceRecord>> {
        self.with_watch(id, |watch| {
            let launched =
                watch.lives.values().rev().filter(|record| record.instance.launched.is_some());
            launched.take(MAX_INSTANCES).cloned().collect()
        })
    }

    pub(crate) async fn send_logs(
        self: Arc<Self>,
        id: WorkloadId,
        follow: bool,
        to: mpsc::Sender<LogLine>,
    ) {
        let mut sent = BTreeMap::new();
        let mut whole = BTreeSet::new();
        let mut all = Vec::new();
        for life in self.newest_lives(&id).unwrap_or_default() {
            let instance = life.instance.id;
            let lines = self.read_log(&life).await;
            sent.extend(lines.last().map(|(at, _)| (instance, *at)));
            whole.extend(life.has_ended().then_some(instance));
            all.extend(lines.into_iter().map(|line| (instance, line)));
        }
        all.sort_by_key(|(_, (at, _))| *at);
        for (instance, line) in all {
            send(&to, instance, line).await;
        }

        let mut tails = JoinSet::new();
        let mut tailed = BTreeSet::new();
        while let Some(lives) = self.newest_lives(&id).filter(|_| follow && !to.is_closed()) {
            while let Some(Ok((instance, last))) = tails.try_join_next() {
                tailed.remove(&instance);
                sent.insert(instance, last);
            }
            let listed: BTreeSet<_> = lives.iter().map(|record| record.instance.id).collect();
            sent.retain(|instance, _| listed.contains(instance));
            whole.retain(|instance| listed.contains(instance));
            for life in lives {
                let instance = life.instance.id;
                if !whole.contains(&instance) && tailed.insert(instance) {
                    whole.extend(life.has_ended().then_some(instance));
                    let after = sent.get(&instance).copied().unwrap_or_default();
                    tails.spawn(Arc::clone(&self).tail(life, after, to.clone()));
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Sends what is later than `after`, until the stream ends. Returns the time of the last line.
    async fn tail(
        self: Arc<Self>,
        life: InstanceRecord,
        after: Timestamp,
        to: mpsc::Sender<LogLine>,
    ) -> (InstanceId, Timestamp) {
        let instance = life.instance.id;
        let mut last = after;
        let mut pass_on = async |line: Line| {
            if line.0 > after {
                last = line.0;
                send(&to, instance, line).await;
            }
        };
        if life.has_ended() {
            for line in self.read_log(&life).await {
                pass_on(line).await;
            }
        } else if let Some(place) = &life.log
            && let Ok(mut reader) = self.open_log(place, true).await
        {
            while let Some(line) = reader.next().await {
                pass_on(line).await;
            }
        }
        (instance, last)
    }
}

async fn send(to: &mpsc::Sender<LogLine>, instance: InstanceId, (at, text): Line) {
    let _ = to.send(LogLine { at: at.into(), instance, text }).await;
}
