//! `up` and `run`: wires the parts together, serves, and takes them down in order.

mod access_log;
mod announce;
mod certificates;
mod config;
mod handover;
mod lifecycle;
mod log;
mod logins;
mod membership;
mod memory;
mod parts;
mod platform;
mod shutdown;
mod signals;
mod sockets;
mod start;

use std::path::PathBuf;

use anyhow::Context;

use self::config::Config;
use self::lifecycle::serve;
use crate::cli;
use crate::data_dir::DataDir;

pub(crate) fn up(up: cli::Up, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    serve(Config::for_files(up), DataDir::locate(data_dir)?)
}

pub(crate) fn run(run: cli::Run, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    let config = Config::for_command(run)?;
    // The folder is always new, so that nothing stored is started, and nothing is left behind.
    let parent = data_dir.unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&parent)
        .with_context(|| format!("cannot create {}", parent.display()))?;
    let folder = tempfile::Builder::new().prefix("wakeline-").tempdir_in(parent)?;
    serve(config, DataDir(folder.path().into()))
}
