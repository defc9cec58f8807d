//! The state that the web server and the queue worker share.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::options::Options;
use crate::watchdog::Watchdog;

pub(crate) struct App {
    pub(crate) options: Options,
    /// The number of messages that are being worked on.
    pub(crate) messages_in_progress: AtomicU32,
    /// Whether `/healthz` fails.
    pub(crate) is_unwell: AtomicBool,
    pub(crate) stopping: CancellationToken,
    pub(crate) watchdog: Option<Watchdog>,
}

impl App {
    pub(crate) fn new(options: Options, watchdog: Option<Watchdog>) -> Self {
        Self {
            options,
            messages_in_progress: AtomicU32::new(0),
            is_unwell: AtomicBool::new(false),
            stopping: CancellationToken::new(),
            watchdog,
        }
    }

    /// Prints a line, and appends it to the journal if there is one.
    pub(crate) fn record(&self, event: &str, detail: &str) -> anyhow::Result<()> {
        let line = format!("{event} {} {} {detail}", self.options.name, std::process::id());
        let line = format!("{}\n", line.trim_end());
        print!("{line}");
        let Some(path) = &self.options.journal else { return Ok(()) };
        let file = File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write to {}", path.display()))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.messages_in_progress.load(Ordering::SeqCst) > 0
    }
}

/// Keeps one core busy, on a thread of its own.
pub(crate) fn burn_cpu(duration: Duration) {
    let began = Instant::now();
    std::thread::spawn(move || while began.elapsed() < duration {});
}
