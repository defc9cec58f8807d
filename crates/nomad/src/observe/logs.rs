//! The output of allocations. Nomad keeps no times, so a line gets that of its allocation, or of its arrival.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout_at};
use wakeline_model::{InstanceId, Kind, Time, WorkloadId};
use wakeline_platform::{LogLine, clock};

use super::service::ServiceView;
use crate::cache::{Child, SharedCache};
use crate::client::{Api, Error, Priority, escaped};
use crate::names::JobKey;
use crate::objects::allocation::Allocation;

/// How much is read from the end of each of a task's two outputs.
const TAIL_BYTES: usize = 256 << 10;
/// How much of each output is kept for a child that is purged.
const PURGED_TAIL_BYTES: usize = 32 << 10;
const MAX_LINE_BYTES: usize = 16 << 10;
/// The most streams at once. Each is a connection, of the 100 that Nomad allows.
const MAX_STREAMS: usize = 40;
/// The time after which a stream has only new lines. Nomad sends what it has every 200 ms.
const BACKLOG_TIMEOUT: Duration = Duration::from_millis(500);
/// How often a followed log is checked for new allocations.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const OUTPUTS: [&str; 2] = ["stdout", "stderr"];

/// The log of one allocation's main task.
#[derive(Clone)]
pub(crate) struct TaskLog {
    namespace: String,
    allocation: String,
    task: String,
    instance: InstanceId,
    created: Time,
    has_started: bool,
    has_ended: bool,
    /// The lines that were saved when its job was purged.
    saved: Option<Arc<[LogLine]>>,
}

impl TaskLog {
    fn new(job: &JobKey, allocation: &Allocation, task: &str, instance: InstanceId) -> Self {
        Self {
            namespace: job.namespace.clone(),
            allocation: allocation.id.clone(),
            task: task.to_owned(),
            instance,
            created: allocation.created(),
            has_started: allocation.has_started(task),
            has_ended: allocation.has_ended(),
            saved: None,
        }
    }

    pub(crate) fn of_child(key: &JobKey, child: &Child) -> Option<Self> {
        let log = Self::new(key, child.allocation.as_ref()?, child.task(), child.name.id);
        Some(Self { saved: child.last_lines.clone(), ..log })
    }

    fn path(&self, output: &str, tail: usize, follow: bool) -> String {
        let Self { allocation, task, .. } = self;
        format!(
            "client/fs/logs/{allocation}?task={}&type={output}&plain=true&origin=end&offset={tail}&follow={follow}",
            escaped(task)
        )
    }

    /// Reads the lines to save before the job is purged.
    pub(crate) async fn last_lines(&self, api: &Api) -> Vec<LogLine> {
        self.tail(api, PURGED_TAIL_BYTES).await
    }

    /// Reads the end of both outputs. There is none before the task starts, nor once its node has
    /// collected the allocation.
    async fn tail(&self, api: &Api, size: usize) -> Vec<LogLine> {
        let nomad = api.caller(Priority::Node, &self.namespace);
        let mut lines = Vec::new();
        let mut splitter = LineSplitter::new(self.instance);
        for output in OUTPUTS {
            let bytes = match nomad.get_bytes(&self.path(output, size, false)).await {
                Ok(bytes) => bytes,
                Err(Error::Refused(status, _))
                    if self.has_ended || status == StatusCode::NOT_FOUND =>
                {
                    continue;
                }
                Err(error) => {
                    return splitter.push(format!("wakeline: {error}\n").as_bytes(), self.created);
                }
            };
            // The tail may begin within a line, and so within a secret.
            let is_cut = bytes.len() >= size;
            lines.extend(splitter.push(&bytes, self.created).into_iter().skip(is_cut.into()));
            lines.extend(splitter.flush(self.created));
        }
        lines
    }

    /// Sends what has been written to `output` so far with the time `at`, and then the rest as it comes.
    async fn stream(
        &self,
        api: &Api,
        output: &str,
        at: Time,
        sender: &mpsc::Sender<LogLine>,
    ) -> Option<()> {
        let nomad = api.caller(Priority::Node, &self.namespace);
        let began = Instant::now();
        // Nomad responds only when there is something to send.
        let mut body =
            nomad.stream(&self.path(output, TAIL_BYTES, true), Duration::MAX).await.ok()?;
        let mut splitter = LineSplitter::new(self.instance);
        let mut backlog = Vec::new();
        let mut size = 0;
        while size < TAIL_BYTES
            && let Ok(Some(bytes)) =
                timeout_at(began + BACKLOG_TIMEOUT, next_chunk(&mut body)).await
        {
            size += bytes.len();
            let at = if began.elapsed() < BACKLOG_TIMEOUT { at } else { clock::wall() };
            backlog.extend(splitter.push(&bytes, at));
        }
        let is_cut = size >= TAIL_BYTES;
        for line in backlog.into_iter().skip(is_cut.into()) {
            sender.send(line).await.ok()?;
        }
        while let Some(bytes) = next_chunk(&mut body).await {
            for line in splitter.push(&bytes, clock::wall()) {
                sender.send(line).await.ok()?;
            }
        }
        splitter.drop_stream_error();
        sender.send(splitter.flush(clock::wall())?).await.ok()
    }
}

async fn next_chunk(body: &mut Incoming) -> Option<bytes::Bytes> {
    Some(body.frame().await?.ok()?.into_data().unwrap_or_default())
}

/// Cuts bytes into lines.
struct LineSplitter {
    instance: InstanceId,
    unfinished: Vec<u8>,
}

impl LineSplitter {
    fn new(instance: InstanceId) -> Self {
        Self { instance, unfinished: Vec::new() }
    }

    /// Returns the lines that `bytes` completes.
    fn push(&mut self, bytes: &[u8], at: Time) -> Vec<LogLine> {
        let pieces = bytes.split_inclusive(|byte| *byte == b'\n');
        let mut lines = Vec::new();
        for piece in pieces.flat_map(|piece| piece.chunks(MAX_LINE_BYTES)) {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() >= MAX_LINE_BYTES {
                lines.extend(self.flush(at));
            }
        }
        lines
    }

    /// Nomad ends a stream with an error in its body when the allocation's folder is removed.
    fn drop_stream_error(&mut self) {
        const START: &[u8] = b"failed to list entries: ";
        if let Some(at) = self.unfinished.windows(START.len()).position(|bytes| bytes == START) {
            self.unfinished.truncate(at);
        }
    }

    fn flush(&mut self, at: Time) -> Option<LogLine> {
        if self.unfinished.is_empty() {
            return None;
        }
        let bytes = std::mem::take(&mut self.unfinished);
        let text = String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned();
        Some(LogLine { at, instance: self.instance, text })
    }
}

/// Merges the logs of a workload's allocations.
#[derive(Clone)]
pub(crate) struct LogReader {
    api: Arc<Api>,
    cache: Arc<SharedCache>,
    stream_permits: Arc<Semaphore>,
}

impl LogReader {
    pub(crate) fn new(api: Arc<Api>, cache: Arc<SharedCache>) -> Self {
        Self { api, cache, stream_permits: Semaphore::new(MAX_STREAMS).into() }
    }

    /// Sends the workload's lines until there are no more, or the receiver is gone.
    pub(crate) async fn send(self, id: WorkloadId, follow: bool, sender: mpsc::Sender<LogLine>) {
        let mut sent = BTreeSet::new();
        let mut is_backlog = true;
        while let Some(logs) = self.task_logs(&id) {
            sent.retain(|allocation| logs.iter().any(|log| log.allocation == *allocation));
            for log in &logs {
                if sent.contains(&log.allocation) {
                    continue;
                }
                let at = if is_backlog { log.created } else { clock::wall() };
                let lines = match &log.saved {
                    Some(saved) => saved.to_vec(),
                    None if follow && !log.has_ended => {
                        if !self.try_follow(log, at, &sender) {
                            continue;
                        }
                        Vec::new()
                    }
                    None => log.tail(&self.api, TAIL_BYTES).await,
                };
                sent.insert(log.allocation.clone());
                for line in lines {
                    if sender.send(LogLine { at, ..line }).await.is_err() {
                        return;
                    }
                }
            }
            if !follow || sender.is_closed() {
                return;
            }
            is_backlog = false;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Spawns a task that streams both outputs. Returns `false` if the task has not started, or too
    /// many streams are open.
    fn try_follow(&self, log: &TaskLog, at: Time, sender: &mpsc::Sender<LogLine>) -> bool {
        if !log.has_started {
            return false;
        }
        let permits = Arc::clone(&self.stream_permits).try_acquire_many_owned(OUTPUTS.len() as u32);
        let Ok(permits) = permits else { return false };
        let api = Arc::clone(&self.api);
        let log = log.clone();
        let sender = sender.clone();
        tokio::spawn(async move {
            let _permits = permits;
            let streams = OUTPUTS.map(|output| log.stream(&api, output, at, &sender));
            tokio::select! { _ = join_all(streams) => {}, () = sender.closed() => {} }
        });
        true
    }

    /// Returns the workload's logs, oldest first, or `None` if it is not watched.
    fn task_logs(&self, id: &WorkloadId) -> Option<Vec<TaskLog>> {
        let cache = self.cache.lock();
        let entry = cache.workloads.get(id)?;
        let mut logs = Vec::new();
        if entry.workload().kind == Kind::Job {
            let children = cache.children.of_parent(&entry.key);
            logs.extend(children.filter_map(|(key, child)| TaskLog::of_child(key, child)));
        } else if let Some(service) = ServiceView::new(&cache, entry) {
            let task = service.task();
            for allocation in service.allocations() {
                if !allocation.has_ended() || allocation.has_started(task) {
                    logs.push(TaskLog::new(
                        &entry.key,
                        allocation,
                        task,
                        service.instance_id(allocation),
                    ));
                }
            }
        }
        logs.sort_by_key(|log| log.created);
        Some(logs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_with_which_nomad_ends_a_stream_is_not_output() {
        for (output, last) in [("done\n", None), ("done", Some("done"))] {
            let mut splitter = LineSplitter::new(InstanceId::from_hex("1").unwrap());
            let body = format!("{output}failed to list entries: open logs: no such file");
            splitter.push(body.as_bytes(), clock::wall());
            splitter.drop_stream_error();
            assert_eq!(splitter.flush(clock::wall()).map(|line| line.text).as_deref(), last);
        }
    }
}
