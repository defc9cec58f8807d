//! Writes a line for each request, on a thread of its own. A slow disk costs lines, and never requests.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Context;
use http::HeaderValue;
use serde_json::json;
use wakeline_gateway::{Access, RequestLine};

use crate::cli::LogFormat;

/// Lines beyond this many unwritten ones are dropped.
const BACKLOG: usize = 16_384;
/// So that a busy gateway wakes the writer seldom.
const GATHER: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_mins(1);

/// Writes out what is left when it is dropped.
pub(super) struct AccessLog {
    /// `None` ends the log.
    queue: SyncSender<Option<Box<Access>>>,
    lost: Arc<AtomicU64>,
    finished: Receiver<()>,
}

/// With no file, standard output.
struct Output(Option<(PathBuf, File)>);

impl AccessLog {
    pub(super) fn start(path: &Path, format: LogFormat) -> anyhow::Result<Self> {
        let file = (path != "-").then(|| open(path).map(|file| (path.into(), file))).transpose();
        let mut output = Output(
            file.with_context(|| format!("cannot write the access log {}", path.display()))?,
        );
        let ((queue, entries), (done, finished)) =
            (mpsc::sync_channel::<Option<Box<Access>>>(BACKLOG), mpsc::channel());
        let lost = Arc::<AtomicU64>::default();
        let this = Self { queue, lost: Arc::clone(&lost), finished };
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            let _done = done;
            let mut last_complaint = None::<Instant>;
            while let Ok(first) = entries.recv() {
                std::thread::sleep(GATHER);
                let batch: Vec<_> =
                    [first].into_iter().chain(entries.try_iter().take(BACKLOG)).collect();
                let text: String =
                    batch.iter().flatten().map(|access| line(access, format) + "\n").collect();
                let failure = output.write(text.as_bytes()).err();
                lost.fetch_add(
                    failure.as_ref().map_or(0, |_| batch.len() as u64),
                    Ordering::Relaxed,
                );
                if last_complaint.is_none_or(|last| last.elapsed() > COMPLAIN_EVERY)
                    && let count @ 1.. = lost.swap(0, Ordering::Relaxed)
                {
                    last_complaint = Some(Instant::now());
                    let why = failure.map_or("it cannot keep up".into(), |error| error.to_string());
                    tracing::warn!("{count} lines are missing from the access log: {why}");
                }
                if batch.iter().any(Option::is_none) {
                    return;
                }
            }
        })?;
        Ok(this)
    }

    pub(super) fn sink(&self) -> Arc<dyn Fn(Access) + Send + Sync> {
        let queue = self.queue.clone();
        let lost = Arc::clone(&self.lost);
        Arc::new(move |access| {
            if queue.try_send(Some(access.into())).is_err() {
                lost.fetch_add(1, Ordering::Relaxed);
            }
        })
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        let _ = self.queue.try_send(None);
        let _ = self.finished.recv_timeout(FLUSH_TIMEOUT);
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

impl Output {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let Some((path, file)) = &mut self.0 else { return io::stdout().write_all(text) };
        // It has been rotated.
        if path.metadata().map(|metadata| metadata.ino()).ok() != Some(file.metadata()?.ino()) {
            *file = open(path)?;
        }
        file.write_all(text)
    }
}

/// The query is left out, since it may hold a secret.
fn line(access: &Access, format: LogFormat) -> String {
    let Access { at, client, request, workload, instance, status, rejection, bytes, held, took } =
        access;
    let header = |pick: fn(&RequestLine) -> &Option<HeaderValue>| {
        Some(String::from_utf8_lossy(pick(request.as_ref()?).as_ref()?.as_bytes()))
    };
    let host = header(|request| &request.host);
    let agent = header(|request| &request.user_agent);
    let trace = header(|request| &request.traceparent);
    let method = request.as_ref().map(|request| request.method.as_str());
    let path = request.as_ref().map(|request| request.uri.path());
    let protocol =
        request.as_ref().map_or("TCP".into(), |request| format!("{:?}", request.version));
    let workload = workload.as_ref().map(|id| format!("{}/{}", id.namespace, id.name));
    let instance = instance.map(|instance| instance.to_string());
    let error = rejection.map(|rejection| rejection.code());
    // As nginx has it for a client that left first.
    let (status, [held, took]) =
        (status.unwrap_or(499), [held, took].map(|duration| duration.as_micros() as f64 / 1e6));
    match format {
        LogFormat::Json => json!({
            "time": format!("{:.3}", at.timestamp()), "client": client, "protocol": protocol, "method": method,
            "host": host, "path": path, "status": status, "error": error, "bytes": bytes, "heldSeconds": held,
            "seconds": took, "workload": workload, "instance": instance, "userAgent": agent, "traceparent": trace,
        })
        .to_string(),
        LogFormat::Text => {
            let quoted = |text: Option<&str>| format!("\"{}\"", text.unwrap_or("-").as_bytes().escape_ascii());
            let asked = method.zip(path).map_or(protocol.clone(), |(method, path)| format!("{method} {path} {protocol}"));
            format!(
                "{client} - - [{}] {} {status} {bytes} \"-\" {} host={} held={held:.3} seconds={took:.3} workload={} instance={} error={} traceparent={} time={:.3}",
                at.timestamp().strftime("%d/%b/%Y:%H:%M:%S +0000"),
                quoted(Some(&asked)),
                quoted(agent.as_deref()),
                quoted(host.as_deref()),
                workload.as_deref().unwrap_or("-"),
                instance.as_deref().unwrap_or("-"),
                error.unwrap_or("-"),
                quoted(trace.as_deref()),
                at.timestamp(),
            )
        }
    }
}
