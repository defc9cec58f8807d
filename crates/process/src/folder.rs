//! The files of one instance.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use wakeline_model::Ident;

use crate::protocol::ShimStatus;

/// The shortest limit on a socket's path among Linux and macOS.
const MAX_SOCKET_PATH_BYTES: usize = 103;
const STATUS_FILE: &str = "record.json";

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    /// Creates a folder with a short random name, to leave room in the socket's path.
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        let path = parent.join(format!("{:012x}", fastrand::u64(..1 << 48)));
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub(crate) fn listen(&self) -> io::Result<UnixListener> {
        self.with_socket(|path| UnixListener::bind(path))
    }

    pub(crate) fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        let stream = self.with_socket(|path| UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    }

    /// Calls `open` with the socket's path. On Linux, one that is too long is reached through a
    /// descriptor.
    fn with_socket<T>(&self, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.0.join("socket");
        if path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES || !cfg!(target_os = "linux") {
            return open(&path);
        }
        let folder = fs::File::open(&self.0)?;
        open(Path::new(&format!("/proc/self/fd/{}/socket", folder.as_raw_fd())))
    }

    pub(crate) fn read_status(&self) -> Option<ShimStatus> {
        serde_json::from_slice(&fs::read(self.0.join(STATUS_FILE)).ok()?).ok()
    }

    /// Replaces the stored status. A reader sees the old one or the new one, never a part.
    pub(crate) fn write_status(&self, status: &ShimStatus) -> io::Result<()> {
        let draft = self.0.join("record.draft");
        fs::write(&draft, serde_json::to_vec(status)?)?;
        fs::rename(draft, self.0.join(STATUS_FILE))
    }

    pub(crate) fn secrets_dir(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub(crate) fn write_secrets(&self, secrets: &[(Ident, Vec<u8>)]) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(self.secrets_dir())?;
        for (name, value) in secrets {
            let path = self.secrets_dir().join(name.as_str());
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o400)
                .open(path)?
                .write_all(value)?;
        }
        Ok(())
    }

    pub(crate) fn remove_secrets(&self) {
        // This fails for most instances, which have no secrets.
        let _ = fs::remove_dir_all(self.secrets_dir());
    }
}
