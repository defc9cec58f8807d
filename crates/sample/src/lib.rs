//! A small app to try Wakeline with, which can be told to misbehave.
//!
//! This API is internal to Wakeline and may change in any release.

mod grpc;
mod queue;
mod watchdog;
mod web;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use wakeline_model::parse_duration;

use self::watchdog::Watchdog;

/// A small web app or queue worker to try Wakeline with.
///
/// It listens on $PORT. Any path answers with a greeting, after `?delay=2s` and with
/// `?status=302&location=URL` if asked. Besides: /echo (the body), /headers, /drip?count=3&delay=1s,
/// /bytes?kib=1024, /burn?for=5s, /hold?mib=100&for=5s, /crash, /healthz and /busy. An upgraded connection is echoed.
/// It speaks HTTP/2 too, and serves the gRPC service of crates/sample/echo.proto.
/// With $fprocess set, it runs that for each request, as OpenFaaS's watchdog does.
#[derive(clap::Args)]
pub struct Options {
    /// The port to listen on
    #[arg(long, env = "PORT")]
    port: u16,
    /// The address to listen on. In a container it has to be 0.0.0.0
    #[arg(long, env = "WAKELINE_SAMPLE_HOST", default_value = "127.0.0.1")]
    host: std::net::Ipv4Addr,
    /// What to call itself in answers
    #[arg(long, default_value = "sample")]
    name: String,
    /// Wait this long before listening, or taking a message
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    start_after: Duration,
    /// Answer 503 for this long after listening
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    warm_up: Duration,
    /// Wait this long before each greeting
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    delay: Duration,
    /// Keep one core busy for this long from the start
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    burn: Option<Duration>,
    /// Exit with code 1 after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    crash_after: Option<Duration>,
    /// In place of HTTP, read each connection to its end, and answer with the number of bytes
    #[arg(long)]
    count_bytes: bool,
    /// Carry on after SIGTERM
    #[arg(long)]
    ignore_term: bool,
    /// Append a line to this file at the start, and for each message or OpenFaaS call
    #[arg(long)]
    journal: Option<PathBuf>,
    #[command(flatten)]
    queue: queue::Options,
}

struct App {
    options: Options,
    /// How many messages are being worked on.
    busy: AtomicU32,
    stopping: CancellationToken,
    watchdog: Option<Watchdog>,
}

impl App {
    fn note(&self, event: &str, detail: &str) -> anyhow::Result<()> {
        let line = format!("{event} {} {} {detail}", self.options.name, std::process::id());
        let line = format!("{}\n", line.trim_end());
        print!("{line}");
        let Some(path) = &self.options.journal else { return Ok(()) };
        let file = std::fs::File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write to {}", path.display()))
    }

    fn is_busy(&self) -> bool {
        self.busy.load(Ordering::SeqCst) > 0
    }
}

fn burn(duration: Duration) {
    let began = Instant::now();
    std::thread::spawn(move || while began.elapsed() < duration {});
}

pub fn run(options: Options) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let watchdog = Watchdog::from_environment().context("cannot start $fprocess")?;
let app = Arc::new(App { options, busy: AtomicU32::new(0), stopping: CancellationToken::new(), watchdog });
let mut terminated = signal(SignalKind::terminate())?;
        let options = &app.options;
        app.note("start", &std::env::var("WAKELINE_TRIGGER").unwrap_or_default())?;
        options.burn.into_iter().for_each(burn);
        let work = async {
            if !options.start_after.is_zero() {
                tokio::time::sleep(options.start_after).await;
            }
            tokio::select! {
                served = web::serve(&app) => served,
                worked = queue::work(&app), if options.queue.is_set() => worked,
            }
        };
        // It drops its requests at SIGTERM, as careless apps do, and finishes its message.
        let stop = async {
            while terminated.recv().await.is_some() && options.ignore_term {}
            app.stopping.cancel();
if let Some(watchdog) = &app.watchdog { tokio::time::sleep(watchdog.linger).await; }
            if app.is_busy() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            done = work => done,
            () = stop => Ok(()),
            () = tokio::time::sleep(options.crash_after.unwrap_or_default()), if options.crash_after.is_some() => {
                anyhow::bail!("crashed, as told")
            }
        }
    })
}
