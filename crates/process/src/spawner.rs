//! Starts shims, and keeps a spare one ready.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::task::spawn_blocking;

use crate::folder::Folder;
use crate::protocol::{self, Launch, ShimCommand};
use crate::shim;

/// A spare starts after this delay, so as not to compete with the instance that was just launched.
const SPARE_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct ShimSpawner {
    /// The parent of the instances' folders.
    root: PathBuf,
    /// A shim that has loaded already, which takes that time off the next wake.
    spare: Mutex<Option<ShimHandle>>,
}

/// The folder of a shim that has been started, and the first connection to it.
pub(crate) struct ShimHandle {
    pub(crate) folder: Folder,
    pub(crate) socket: UnixStream,
}

impl ShimSpawner {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root, spare: Mutex::default() }
    }

    /// Sends a launch to the spare shim, or to a new one if there is no spare or it has died.
    pub(crate) async fn launch(&self, launch: Launch) -> io::Result<ShimHandle> {
        let command = ShimCommand::Launch(Box::new(launch));
        let spare = self.spare.lock().take();
        if let Some(mut shim) = spare {
            if protocol::send(&mut shim.socket, &command).await.is_ok() {
                return Ok(shim);
            }
            shim.folder.remove()?;
        }
        let root = self.root.clone();
        let mut shim = spawn_blocking(move || ShimHandle::spawn(&root)).await??;
        protocol::send(&mut shim.socket, &command).await?;
        Ok(shim)
    }

    /// Lets the spare shim exit.
    pub(crate) fn drop_spare(&self) {
        self.spare.lock().take();
    }

    pub(crate) fn prepare_spare(self: &Arc<Self>) {
        let spawner = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            let mut spare = spawner.spare.lock();
            if spare.is_none() {
                // If this fails, so will the next start, which can report the error.
                *spare = ShimHandle::spawn(&spawner.root).ok();
            }
        });
    }
}

impl ShimHandle {
    fn spawn(root: &Path) -> io::Result<Self> {
        let folder = Folder::create(root)?;
        match spawn_in(&folder) {
            Ok(socket) => Ok(Self { folder, socket }),
            Err(error) => {
                let _ = folder.remove();
                Err(error)
            }
        }
    }
}

/// Starts a shim, and returns a connection to it. The shim is handed its listening socket, so it
/// can be sent a command before it has even loaded.
fn spawn_in(folder: &Folder) -> io::Result<UnixStream> {
    let listener = OwnedFd::from(folder.listen()?);
    let socket = folder.connect()?;
    // tokio reaps a child that is dropped.
    Command::new(own_program()?)
        .arg0("wakeline")
        .arg(shim::SUBCOMMAND)
        .arg(&folder.0)
        .env_clear()
        .current_dir("/")
        .stdin(listener)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(socket)
}

/// Returns the path of this program. On Linux it stays valid when an upgrade replaces the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
