//! The output of allocations. Nomad keeps no times, so a line has that of its allocation, or of when it came.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use wakeline_model::{InstanceId, Kind, Time, WorkloadId};
use wakeline_platform::{LogLine, clock};

use crate::NomadEngine;
use crate::allocation::Allocation;
use crate::api::{Error, Priority, escaped};
use crate::cache::Child;
use crate::names::JobKey;

/// Of each of a task's two outputs, in bytes.
const TAIL: usize = 256 << 10;
/// The same, for a job that is purged.
const KEPT_TAIL: usize = 32 << 10;
const MAX_LINE: usize = 16 << 10;
/// Each is a connection, of the 100 that Nomad allows.
pub(crate) const MAX_STREAMS: usize = 40;
/// Nomad sends what it has every 200 ms, so after this long the rest is new.
const BACKLOG_WITHIN: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_millis(200);
const OUTPUTS: [&str; 2] = ["stdout", "stderr"];

#[derive(Clone)]
pub(crate) struct Source {
    namespace: String,
    allocation: String,
    task: String,
    instance: InstanceId,
    created: Time,
    has_started: bool,
    has_ended: bool,
    kept: Option<Arc<[LogLine]>>,
}

impl Source {
    fn new(job: &JobKey, allocation: &Allocation, task: &str, instance: InstanceId) -> Self {
        Self {
            namespace: job.namespace.clone(),
            allocation: allocation.id.clone(),
            task: task.to_owned(),
            instance,
            created: allocation.created(),
            has_started: allocation.has_started(task),
            has_ended: allocation.has_ended(),
            kept: None,
        }
    }

    pub(crate) fn of_child(key: &JobKey, child: &Child) -> Option<Self> {
        let source = Self::new(key, child.allocation.as_ref()?, child.task(), child.name.id);
        Some(Self { kept: child.last_lines.clone(), ..source })
    }

    fn path(&self, output: &str, tail: usize, follow: bool) -> String {
        let Self { allocation, task, .. } = self;
        format!(
            "client/fs/logs/{allocation}?task={}&type={output}&plain=true&origin=end&offset={tail}&follow={follow}",
            escaped(task)
        )
    }
}

/// Cuts bytes into lines.
struct Lines {
    instance: InstanceId,
    unfinished: Vec<u8>,
}

impl Lines {
    fn take(&mut self, bytes: &[u8], at: Time) -> Vec<LogLine> {
        let pieces =
            bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|piece| piece.chunks(MAX_LINE));
        let whole = |piece: &[u8]| {
            self.unfinished.extend_from_slice(piece);
            (piece.ends_with(b"\n") || self.unfinished.len() >= MAX_LINE)
                .then(|| self.finish(at))?
        };
        pieces.filter_map(whole).collect()
    }

    fn finish(&mut self, at: Time) -> Option<LogLine> {
        let bytes = Some(std::mem::take(&mut self.unfinished)).filter(|rest| !rest.is_empty())?;
        let text = String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned();
        Some(LogLine { at, instance: self.instance, text })
    }
}

impl NomadEngine {
    /// Returns when there is no more, or nobody listens.
    pub(crate) async fn send_logs(
        self: Arc<Self>,
        id: WorkloadId,
        follow: bool,
        to: mpsc::Sender<LogLine>,
    ) -> Option<()> {
        let mut sent = BTreeSet::new();
        let mut is_backlog = true;
        loop {
            let sources = self.sources(&id)?;
            sent.retain(|id| sources.iter().any(|source| source.allocation == *id));
            for source in sources
                .iter()
                .filter(|source| !sent.contains(&source.allocation))
                .collect::<Vec<_>>()
            {
                let at = if is_backlog { source.created } else { clock::wall() };
                let lines = match &source.kept {
                    Some(kept) => kept.to_vec(),
                    None if follow && !source.has_ended => {
                        let turn = Arc::clone(&self.log_streams)
                            .try_acquire_many_owned(OUTPUTS.len() as u32);
                        let (true, Ok(turn)) = (source.has_started, turn) else { continue };
                        let taps = OUTPUTS.map(|output| {
                            Arc::clone(&self).tap(source.clone(), output, at, to.clone())
                        });
                        let to = to.clone();
                        tokio::spawn(async move {
                            let _turn = turn;
                            tokio::select! { _ = join_all(taps) => {}, () = to.closed() => {} }
                        });
                        Vec::new()
                    }
                    None => self.tail(source, TAIL).await,
                };
                sent.insert(source.allocation.clone());
                for line in lines {
                    to.send(LogLine { at, ..line }).await.ok()?;
                }
            }
            is_backlog = false;
            (follow && !to.is_closed()).then_some(())?;
            sleep(LOOK_EVERY).await;
        }
    }

    /// Oldest first.
    fn sources(&self, id: &WorkloadId) -> Option<Vec<Source>> {
        let cache = self.cache.lock();
        let watch = cache.watches.get(id)?;
        let mut all: Vec<_> = match (watch.workload().kind, cache.service(watch)) {
            (Kind::Job, _) => cache
                .children_of(&watch.key)
                .filter_map(|(key, child)| Source::of_child(key, child))
                .collect(),
            (_, None) => Vec::new(),
            (_, Some(service)) => {
                let task = service.task();
                let started = service
                    .allocations()
                    .filter(|allocation| !allocation.has_ended() || allocation.has_started(task));
                started
                    .map(|allocation| {
                        Source::new(&watch.key, allocation, task, allocation.life(task).id)
                    })
                    .collect()
            }
        };
        all.sort_by_key(|source| source.created);
        Some(all)
    }

    pub(crate) async fn last_lines(&self, source: &Source) -> Vec<LogLine> {
        self.tail(source, KEPT_TAIL).await
    }

    /// There is none before the task starts, nor once its node has cleared the allocation away.
    async fn tail(&self, source: &Source, size: usize) -> Vec<LogLine> {
        let mut all = Vec::new();
        let mut lines = Lines { instance: source.instance, unfinished: Vec::new() };
        for output in OUTPUTS {
            let nomad = self.api.on(Priority::Node, &source.namespace);
            let bytes = match nomad
                .call(Method::GET, &source.path(output, size, false), Default::default())
                .await
            {
                Ok(bytes) => bytes,
                Err(Error::Refused(status, _))
                    if source.has_ended || status == StatusCode::NOT_FOUND =>
                {
                    continue;
                }
                Err(error) => {
                    return lines.take(format!("wakeline: {error}\n").as_bytes(), source.created);
                }
            };
            // The tail may begin within a line, and so within a secret.
            let is_cut = bytes.len() >= size;
            all.extend(lines.take(&bytes, source.created).into_iter().skip(is_cut.into()));
            all.extend(lines.finish(source.created));
        }
        all
    }

    /// Sends what has been written so far with the time `at`, and then the rest as it comes.
    async fn tap(
        self: Arc<Self>,
        source: Source,
        output: &str,
        at: Time,
        to: mpsc::Sender<LogLine>,
    ) -> Option<()> {
        let nomad = self.api.on(Priority::Node, &source.namespace);
        let began = Instant::now();
        // Nomad answers only when there is something to send.
        let mut body = nomad.stream(&source.path(output, TAIL, true), Duration::MAX).await.ok()?;
        let mut lines = Lines { instance: source.instance, unfinished: Vec::new() };
        let mut backlog = Vec::new();
        let mut size = 0;
        while size < TAIL
            && let Ok(Some(bytes)) = timeout_at(began + BACKLOG_WITHIN, next(&mut body)).await
        {
            size += bytes.len();
            backlog.extend(
                lines.take(
                    &bytes,
                    if began.elapsed() < BACKLOG_WITHIN { at } else { clock::wall() },
                ),
            );
        }
        for line in backlog.into_iter().skip((size >= TAIL).into()) {
            to.send(line).await.ok()?;
        }
        while let Some(bytes) = next(&mut body).await {
            for line in lines.take(&bytes, clock::wall()) {
                to.send(line).await.ok()?;
            }
        }
        to.send(lines.finish(clock::wall())?).await.ok()
    }
}

async fn next(body: &mut Incoming) -> Option<bytes::Bytes> {
    Some(body.frame().await?.ok()?.into_data().unwrap_or_default())
}
