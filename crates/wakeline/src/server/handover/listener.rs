//! The socket in the data folder, at which a running Wakeline is asked to hand over.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use wakeline_platform::with_socket_path;

use super::protocol::{Link, Request};
use crate::data_dir::DataDir;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// It has no socket if none could be made, as on a full disk.
pub(crate) struct HandoverListener(Option<UnixListener>);

impl HandoverListener {
    /// The caller has to have the folder's lock.
    pub(crate) fn open(data_dir: &DataDir) -> Self {
        let path = data_dir.handover_socket();
        let _ = fs::remove_file(&path);
        let listener =
            with_socket_path(&path, |path| UnixListener::bind(path)).and_then(|listener| {
                fs::set_permissions(&path, Permissions::from_mode(0o600))?;
                Ok(listener)
            });
        if let Err(error) = &listener {
            tracing::warn!(
                "`up --replace` will not work, since {} cannot be made: {error}",
                path.display()
            );
        }
        Self(listener.ok())
    }

    /// Returns the connection of a Wakeline that is to take over. Any other is closed.
    pub(crate) async fn next_successor(&self, is_stopping: bool) -> UnixStream {
        let Some(listener) = &self.0 else { return std::future::pending().await };
        loop {
            match accept(listener).await {
                Ok((stream, request)) if request.replaces || is_stopping => return stream,
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

async fn accept(listener: &UnixListener) -> io::Result<(UnixStream, Request)> {
    let (stream, _) = listener.accept().await?;
    // The socket was open to others for a moment before its mode was set.
    if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut link = Link::new(stream);
    let request = timeout(REQUEST_TIMEOUT, link.receive()).await??;
    Ok((link.into_stream(), request))
}
