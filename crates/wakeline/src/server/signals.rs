//! The signals that stop and reload a server.

use std::io;
use std::path::PathBuf;

use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::sockets::OpenFileLimit;

pub(super) struct StopSignals(Vec<Signal>);

impl StopSignals {
    pub(super) fn listen(with_hangup: bool) -> io::Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        if with_hangup {
            kinds.push(SignalKind::hangup());
        }
        kinds.into_iter().map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub(super) async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}

/// At each SIGUSR2, runs this command line again with `--replace`. The new process is a child of
/// this one, so it stays in the same systemd unit.
pub(super) fn reload_on_signal(file_limit: OpenFileLimit) -> io::Result<()> {
    let mut reloads = signal(SignalKind::user_defined2())?;
    // After an upgrade has replaced the file, the kernel no longer gives its path.
    let program: PathBuf = std::env::current_exe()?;
    tokio::spawn(async move {
        while reloads.recv().await.is_some() {
            let mut command = Command::new(&program);
            command.args(std::env::args_os().skip(1)).env("WAKELINE_REPLACE", "true");
            command.envs(
                file_limit.inherited.map(|limit| (OpenFileLimit::VARIABLE, limit.to_string())),
            );
            match command.status().await {
                Ok(status) if status.success() => {}
                Ok(status) => tracing::error!("the reload has failed ({status})"),
                Err(error) => {
                    tracing::error!("cannot run {} for a reload: {error}", program.display())
                }
            }
        }
    });
    Ok(())
}
