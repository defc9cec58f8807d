//! A small app to try Wakeline with, which can be told to misbehave.
//!
//! This API is internal to Wakeline and may change in any release.

mod app;
mod grpc;
mod options;
mod queue;
mod response;
mod routes;
mod server;
mod watchdog;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use self::app::{App, burn_cpu};
pub use self::options::Options;
use self::watchdog::Watchdog;

pub fn run(options: Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(run_app(options))
}

async fn run_app(options: Options) -> anyhow::Result<()> {
    let watchdog = Watchdog::from_environment().context("cannot start $fprocess")?;
    let app = Arc::new(App::new(options, watchdog));
    let sigterm = signal(SignalKind::terminate())?;
    app.record("start", &std::env::var("WAKELINE_TRIGGER").unwrap_or_default())?;
    if let Some(duration) = app.options.burn {
        burn_cpu(duration);
    }
    tokio::select! {
        result = work(&app) => result,
        () = shutdown(&app, sigterm) => Ok(()),
        () = sleep_if_set(app.options.crash_after) => anyhow::bail!("crashed, as told"),
    }
}

async fn work(app: &Arc<App>) -> anyhow::Result<()> {
    if !app.options.start_after.is_zero() {
        sleep(app.options.start_after).await;
    }
    tokio::select! {
        result = server::serve(app) => result,
        result = queue::consume(app), if app.options.queue.redis.is_some() => result,
    }
}

/// Returns when the app should exit after SIGTERM. It drops its requests, as careless apps do. If
/// it has a message, this never returns, and the worker exits when that is done.
async fn shutdown(app: &App, mut sigterm: Signal) {
    while sigterm.recv().await.is_some() && app.options.ignore_term {}
    app.stopping.cancel();
    if let Some(watchdog) = &app.watchdog {
        sleep(watchdog.shutdown_delay).await;
    }
    if app.is_busy() {
        pending::<()>().await;
    }
}

async fn sleep_if_set(duration: Option<Duration>) {
    match duration {
        Some(duration) => sleep(duration).await,
        None => pending().await,
    }
}
