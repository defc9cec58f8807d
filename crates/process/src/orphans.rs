//! What is left of an instance whose shim has gone.

use std::time::{Duration, Instant};

use wakeline_model::{Exit, Phase, Termination};
use wakeline_platform::{clock, environment};

use crate::folder::Folder;
use crate::protocol::{InstanceTag, ShimStatus};
use crate::tree::{self, ProcessTable};

/// The longest wait for killed processes to go, and so to give up their ports.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const KILL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShimDeath {
    JustNow,
    /// It died while no Wakeline ran, so its process id may be another's by now.
    Earlier,
}

/// Returns the final status of an instance whose shim has gone. If the shim was killed, nobody
/// would log or reap the processes that it left, so they are killed too.
pub(crate) async fn finalize(
    tag: &InstanceTag,
    folder: &Folder,
    received: Option<ShimStatus>,
    death: ShimDeath,
) -> ShimStatus {
    let last_known = match received {
        Some(status) if status.has_ended() => return status,
        received => folder.read_status().or(received),
    };
    let now = clock::wall();
    let mut status = last_known.unwrap_or_else(|| ShimStatus {
        tag: tag.clone(),
        launched: now,
        shim_pid: 0,
        leader: None,
        phase: Phase::Live,
        has_left_processes: false,
        cgroups: Vec::new(),
    });
    if status.has_ended() {
        return status;
    }
    let doomed = status.clone();
    let _ = tokio::task::spawn_blocking(move || kill_processes(&doomed, death)).await;
    for cgroup in std::mem::take(&mut status.cgroups) {
        cgroup.remove();
    }
    let stopped = status.phase == Phase::Stopping;
    status.phase = Phase::Ended(Termination { at: now, exit: Exit::Lost, stopped });
    folder.remove_secrets();
    // If this fails, the next start of Wakeline comes to the same conclusion.
    let _ = folder.write_status(&status);
    status
}

/// Kills the instance's processes, which have no common parent any more. One that has left the
/// shim's session is still known by its environment.
fn kill_processes(status: &ShimStatus, death: ShimDeath) {
    if let Some(leader) = &status.leader {
        leader.kill_tree();
    }
    let session = Some(status.shim_pid).filter(|pid| death == ShimDeath::JustNow && *pid != 0);
    let variables = [
        format!("{}={}", environment::INSTANCE_ID, status.tag.id),
        format!("PORT={}", status.tag.port),
    ];
    let began = Instant::now();
    let mut doomed = Vec::new();
    while began.elapsed() < KILL_TIMEOUT
        && let Ok(table) = ProcessTable::read()
    {
        // A process that is exiting has lost its environment, and may still have its sockets.
        doomed = table.running_trees(|pid| {
            doomed.contains(&pid)
                || (session.is_some() && tree::session_of(pid) == session)
                || tree::has_variables(pid, &variables)
        });
        if doomed.is_empty() {
            return;
        }
        for pid in doomed.iter().filter_map(|pid| tree::to_pid(*pid)) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
        std::thread::sleep(KILL_INTERVAL);
    }
}
