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
const SOCKET_PATH_LIMIT: usize = 103;

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    /// The name is short and means nothing, to leave room in the socket's path.
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        let path = parent.join(format!("{:012x}", fastrand::u64(..1 << 48)));
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }

    pub(crate) fn listen(&self) -> io::Result<UnixListener> {
        self.with_socket(|path| UnixListener::bind(path))
    }

    pub(crate) fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        let stream = self.with_socket(|path| UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    }

    fn with_socket<T>(&self, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.0.join("socket");
        if path.as_os_str().len() <= SOCKET_PATH_LIMIT || !cfg!(target_os = "linux") {
            return open(&path);
        }
        let folder = fs::File::open(&self.0)?;
        open(Path::new(&format!("/proc/self/fd/{}/socket", folder.as_raw_fd())))
    }

    pub(crate) fn read_record(&self) -> Option<ShimStatus> {
        serde_json::from_slice(&fs::read(self.0.join("record.json")).ok()?).ok()
    }

    /// A reader sees the old record or the new one, never a part.
    pub(crate) fn write_record(&self, record: &ShimStatus) -> io::Result<()> {
        let draft = self.0.join("record.draft");
        fs::write(&draft, serde_json::to_vec(record)?)?;
        fs::rename(draft, self.0.join("record.json"))
    }

    pub(crate) fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub(crate) fn write_secrets(&self, secrets: &[(Ident, Vec<u8>)]) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(self.secrets())?;
        secrets.iter().try_for_each(|(name, value)| {
            let path = self.secrets().join(name.as_str());
            OpenOptions::new().write(true).create_new(true).mode(0o400).open(path)?.write_all(value)
        })
    }

    pub(crate) fn remove_secrets(&self) {
        // Most instances have none.
        let _ = fs::remove_dir_all(self.secrets());
    }
}
