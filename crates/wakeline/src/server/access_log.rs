//! The access log, which a thread of its own writes. A slow disk loses lines, and never delays a
//! request.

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
use parking_lot::Mutex;
use serde_json::json;
use wakeline_gateway::{Access, RequestLine};

use crate::cli::LogFormat;

/// Lines beyond this many unwritten ones are dropped.
const BACKLOG: usize = 16_384;
/// The time for which entries collect before a write, so that a busy gateway seldom wakes the
/// writer.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// The handle of the writer thread. Dropping it flushes the queue.
pub(super) struct AccessLog {
    /// The queue of entries to write. `None` ends the log.
    queue: SyncSender<Option<Box<Access>>>,
    lost: Arc<AtomicU64>,
    finished: Mutex<Receiver<()>>,
}

enum Output {
    Stdout,
    File { path: PathBuf, file: File },
}

impl AccessLog {
    pub(super) fn start(path: &Path, format: LogFormat) -> anyhow::Result<Self> {
        let output = Output::open(path)
            .with_context(|| format!("cannot write the access log {}", path.display()))?;
        let (queue, entries) = mpsc::sync_channel(BACKLOG);
        let (done, finished) = mpsc::channel();
        let lost = Arc::<AtomicU64>::default();
        let log = Self { queue, lost: Arc::clone(&lost), finished: finished.into() };
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            write_batches(&entries, output, format, &lost);
            drop(done);
        })?;
        Ok(log)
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
        let _ = self.finished.get_mut().recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Writes the queued entries until the log ends, and warns now and then about those that were lost.
fn write_batches(
    entries: &Receiver<Option<Box<Access>>>,
    mut output: Output,
    format: LogFormat,
    lost: &AtomicU64,
) {
    let mut last_warning = None::<Instant>;
    while let Ok(first) = entries.recv() {
        std::thread::sleep(BATCH_DELAY);
        let batch: Vec<_> = [first].into_iter().chain(entries.try_iter().take(BACKLOG)).collect();
        let text: String =
            batch.iter().flatten().map(|access| format_line(access, format) + "\n").collect();
        let error = output.write(text.as_bytes()).err();
        if error.is_some() {
            lost.fetch_add(batch.len() as u64, Ordering::Relaxed);
        }
        if last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL)
            && let count @ 1.. = lost.swap(0, Ordering::Relaxed)
        {
            last_warning = Some(Instant::now());
            let reason = error.map_or("it cannot keep up".into(), |error| error.to_string());
            tracing::warn!("{count} lines are missing from the access log: {reason}");
        }
        if batch.iter().any(Option::is_none) {
            return;
        }
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

impl Output {
    fn open(path: &Path) -> io::Result<Self> {
        if path == "-" {
            return Ok(Self::Stdout);
        }
        Ok(Self::File { path: path.into(), file: open_for_append(path)? })
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let Self::File { path, file } = self else { return io::stdout().write_all(text) };
        // If the path no longer leads to the open file, the log has been rotated.
        if path.metadata().map(|metadata| metadata.ino()).ok() != Some(file.metadata()?.ino()) {
            *file = open_for_append(path)?;
        }
        file.write_all(text)
    }
}

/// Formats one entry. The query is left out, since it may hold a secret.
fn format_line(access: &Access, format: LogFormat) -> String {
    let Access { at, client, request, workload, instance, status, rejection, bytes, held, took } =
        access;
    let header = |field: fn(&RequestLine) -> &Option<HeaderValue>| {
        Some(String::from_utf8_lossy(field(request.as_ref()?).as_ref()?.as_bytes()))
    };
    let host = header(|request| &request.host);
    let user_agent = header(|request| &request.user_agent);
    let traceparent = header(|request| &request.traceparent);
    let method = request.as_ref().map(|request| request.method.as_str());
    let path = request.as_ref().map(|request| request.uri.path());
    let protocol =
        request.as_ref().map_or("TCP".into(), |request| format!("{:?}", request.version));
    let workload = workload.as_ref().map(|id| format!("{}/{}", id.namespace, id.name));
    let instance = instance.map(|instance| instance.to_string());
    let error = rejection.map(|rejection| rejection.code());
    // Like nginx, the log has 499 for a client that left before the response.
    let status = status.unwrap_or(499);
    let [held, took] = [held, took].map(|duration| duration.as_micros() as f64 / 1e6);
    match format {
        LogFormat::Json => json!({
            "time": format!("{:.3}", at.timestamp()), "client": client, "protocol": protocol, "method": method,
            "host": host, "path": path, "status": status, "error": error, "bytes": bytes, "heldSeconds": held,
            "seconds": took, "workload": workload, "instance": instance, "userAgent": user_agent, "traceparent": traceparent,
        })
        .to_string(),
        LogFormat::Text => {
            let quoted = |text: Option<&str>| format!("\"{}\"", text.unwrap_or("-").as_bytes().escape_ascii());
            let request_line = method.zip(path).map_or(protocol.clone(), |(method, path)| format!("{method} {path} {protocol}"));
            format!(
                "{client} - - [{}] {} {status} {bytes} \"-\" {} host={} held={held:.3} seconds={took:.3} workload={} instance={} error={} traceparent={} time={:.3}",
                at.timestamp().strftime("%d/%b/%Y:%H:%M:%S +0000"),
                quoted(Some(&request_line)),
                quoted(user_agent.as_deref()),
                quoted(host.as_deref()),
                workload.as_deref().unwrap_or("-"),
                instance.as_deref().unwrap_or("-"),
                error.unwrap_or("-"),
                quoted(traceparent.as_deref()),
                at.timestamp(),
            )
        }
    }
}
