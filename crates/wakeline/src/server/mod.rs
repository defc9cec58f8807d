//! `up` and `run`: wires the parts together, serves, and takes them down in order.

mod access_log;
mod announce;
mod certificates;
mod config;
mod log;
mod logins;
mod membership;
mod platform;
mod shutdown;
mod sockets;
mod start;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Builder;

use self::config::{Config, Workloads};
use self::shutdown::Signals;
use crate::cli;
use crate::data_dir::DataDir;

pub(crate) fn up(up: cli::Up, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    serve(Config::for_files(up), &DataDir::locate(data_dir)?)
}

pub(crate) fn run(run: cli::Run, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    let config = Config::for_command(run)?;
    // The folder is always new, so that nothing stored is started, and nothing is left behind.
    let parent = data_dir.unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&parent)
        .with_context(|| format!("cannot create {}", parent.display()))?;
    let folder = tempfile::Builder::new().prefix("wakeline-").tempdir_in(parent)?;
    serve(config, &DataDir(folder.path().into()))
}

fn serve(config: Config, data_dir: &DataDir) -> anyhow::Result<()> {
    let _lock = data_dir.lock()?;
    let _log = log::start()?;
    let runtime = Builder::new_multi_thread()
        .thread_name("control")
        .worker_threads(2)
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        // Nothing could take back the instances of `run`, so they end with its terminal.
        let mut signals = Signals::listen(matches!(config.workloads, Workloads::Command(_)))?;
        let server = start::start(&config, data_dir).await?;
        signals.next().await;
        server.shut_down(&mut signals).await;
        Ok(())
    });
    // Whatever was worth waiting for is over.
    runtime.shutdown_timeout(Duration::ZERO);
    result
}
