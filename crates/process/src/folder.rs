//! The files of one instance.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use wakeline_model::Ident;
use wakeline_platform::with_socket_path;

use crate::protocol::ShimStatus;

const SOCKET_FILE: &str = "socket";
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
        with_socket_path(&self.0.join(SOCKET_FILE), |path| UnixListener::bind(path))
    }

    pub(crate) fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        let stream = with_socket_path(&self.0.join(SOCKET_FILE), |path| UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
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

    /// Writes the secrets, and returns their folder. Another user cannot enter the data folder, so
    /// for an `owner` they are outside it, behind a link.
    pub(crate) fn write_secrets(
        &self,
        secrets: &[(Ident, Vec<u8>)],
        owner: Option<(u32, u32)>,
    ) -> io::Result<PathBuf> {
        let mut dir = self.secrets_dir();
        if owner.is_some() {
            let in_memory = Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir());
            dir = in_memory
                .unwrap_or("/tmp".into())
                .join(format!("wakeline-{:x}", fastrand::u128(..)));
            symlink(&dir, self.secrets_dir())?;
        }
        DirBuilder::new().mode(0o700).create(&dir)?;
        for (name, value) in secrets {
            let path = dir.join(name.as_str());
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o400)
                .open(&path)?
                .write_all(value)?;
            chown(path, owner.map(|(uid, _)| uid), None)?;
        }
        if let Some((_, gid)) = owner {
            chown(&dir, None, Some(gid))?;
            fs::set_permissions(&dir, Permissions::from_mode(0o750))?;
        }
        Ok(dir)
    }

    pub(crate) fn remove_secrets(&self) {
        // These fail for most instances, which have no secrets.
        let _ = fs::read_link(self.secrets_dir()).and_then(fs::remove_dir_all);
        let _ = fs::remove_dir_all(self.secrets_dir());
    }
}
