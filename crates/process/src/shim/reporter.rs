//! The shim's side of the connection to the engine, and the status that it reports there.

use std::io;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use wakeline_model::{Exit, Phase, Termination};
use wakeline_platform::clock;

use crate::cgroup::Cgroup;
use crate::folder::Folder;
use crate::protocol::{self, ShimCommand, ShimStatus};

type Connection = Lines<BufReader<UnixStream>>;

/// Reports each change of status to the engine, and to the file that outlives the shim.
pub(super) struct Reporter {
    folder: Folder,
    status: ShimStatus,
    /// Only one Wakeline uses a data folder at a time, so the newest connection is the only one.
    connection: Option<Connection>,
}

impl Reporter {
    pub(super) fn new(folder: Folder, status: ShimStatus, connection: Connection) -> Self {
        Self { folder, status, connection: Some(connection) }
    }

    pub(super) fn phase(&self) -> &Phase {
        &self.status.phase
    }

    pub(super) fn note_left_processes(&mut self) {
        self.status.has_left_processes = true;
    }

    /// Replaces the connection, and sends the present status on the new one.
    pub(super) async fn reconnect(&mut self, stream: UnixStream) {
        self.connection = Some(BufReader::new(stream).lines());
        self.send_status().await;
    }

    /// Returns the next command, and never returns if the engine has gone. It is safe to cancel.
    pub(super) async fn next_command(&mut self) -> ShimCommand {
        if let Some(connection) = &mut self.connection
            && let Some(command) = protocol::receive(connection).await
        {
            return command;
        }
        self.connection = None;
        std::future::pending().await
    }

    pub(super) async fn report(&mut self, phase: Phase) {
        self.status.phase = phase;
        self.send_status().await;
        // On a full disk the instance runs on, and the socket still has the true status.
        let _ = self.folder.write_status(&self.status);
    }

    pub(super) async fn report_end(mut self, mut exit: Exit) -> io::Result<()> {
        self.folder.remove_secrets();
        let stopped = self.status.phase == Phase::Stopping;
        // A shell reports its child's kill as the code 137.
        if matches!(exit, Exit::Signal(9) | Exit::Code(137))
            && self.status.cgroups.iter().any(Cgroup::has_run_out_of_memory)
        {
            exit = Exit::OutOfMemory;
        }
        for cgroup in std::mem::take(&mut self.status.cgroups) {
            cgroup.remove();
        }
        self.status.phase = Phase::Ended(Termination { at: clock::wall(), exit, stopped });
        // The file is written first, because the engine may discard the folder as soon as it knows.
        let written = self.folder.write_status(&self.status);
        self.send_status().await;
        written
    }

    async fn send_status(&mut self) {
        if let Some(connection) = &mut self.connection
            && protocol::send(connection.get_mut(), &self.status).await.is_err()
        {
            self.connection = None;
        }
    }
}
