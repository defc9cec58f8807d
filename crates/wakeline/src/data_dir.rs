//! The data folder: its lock, and the files through which other commands find the running server.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, bail};
use secrecy::{ExposeSecret, SecretString};

const ADDRESS_FILE: &str = "admin-address";
const TOKEN_FILE: &str = "admin-token";
const OWN_TOKEN_FILE: &str = "own-token";
const IDENTITY_FILE: &str = "identity";

/// A random identity that is the same in every run on one data folder.
pub(crate) struct Identity {
    /// The part that labels what this Wakeline has created.
    pub(crate) public: String,
    pub(crate) secret: String,
}

#[derive(Clone)]
pub(crate) struct DataDir(pub(crate) PathBuf);

/// The exclusive lock on a data folder. The kernel releases it when the process ends.
pub(crate) struct DirLock {
    _lock: File,
    address_file: Option<PathBuf>,
}

impl DirLock {
    /// Unlocks the folder, and leaves the admin address there for the Wakeline that takes over.
    pub(crate) fn hand_over(mut self) {
        self.address_file = None;
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // If the file stays, the other commands find nothing listening at its address, and say so.
        let _ = self.address_file.as_ref().map(fs::remove_file);
    }
}

impl DataDir {
    pub(crate) fn locate(given: Option<PathBuf>) -> anyhow::Result<Self> {
        let xdg =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let path = given.or_else(|| Some(state?.join("wakeline")));
        path.map(Self).context("there is no home folder; give --data-dir")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.0.join("store.sqlite")
    }

    /// Returns the socket at which the running Wakeline can be asked to hand over.
    pub(crate) fn handover_socket(&self) -> PathBuf {
        self.0.join("handover")
    }

    pub(crate) fn calls(&self) -> PathBuf {
        self.0.join("openfaas.sqlite")
    }

    pub(crate) fn docker(&self) -> PathBuf {
        self.0.join("docker.sqlite")
    }

    /// Creates and locks the folder, or returns `None` if another Wakeline has it. A folder from a
    /// newer Wakeline is refused, and left untouched.
    pub(crate) fn try_lock(&self) -> anyhow::Result<Option<DirLock>> {
        wakeline_sqlite::SqliteStore::refuse_newer(&self.store())?;
        wakeline_openfaas::refuse_newer(&self.calls())?;
        wakeline_docker::refuse_newer(&self.docker())?;
        let unusable = || format!("cannot use the data folder {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(unusable)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(self.0.join("lock"))
            .with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {
                Ok(Some(DirLock { _lock: lock, address_file: Some(self.0.join(ADDRESS_FILE)) }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    /// Writes the admin API's address and token, for the other commands to read.
    pub(crate) fn publish(
        &self,
        admin: SocketAddr,
        is_secure: bool,
        token: &SecretString,
    ) -> anyhow::Result<()> {
        self.write(TOKEN_FILE, token.expose_secret())?;
        if self.folder_of(TOKEN_FILE) != self.0 {
            // An earlier run may have left the tokens where Nomad's file API shows them.
            for name in [TOKEN_FILE, OWN_TOKEN_FILE] {
                let _ = fs::remove_file(self.0.join(name));
            }
        }
        let scheme = if is_secure { "https://" } else { "" };
        self.write(ADDRESS_FILE, &format!("{scheme}{}", reachable(admin)))
    }

    pub(crate) fn identity(&self) -> anyhow::Result<Identity> {
        if !self.0.join(IDENTITY_FILE).exists() {
            self.write(IDENTITY_FILE, &random_text()?)?;
        }
        let text = self.read(IDENTITY_FILE).filter(|text| is_random_text(text));
        let text = text.with_context(|| {
            format!(
                "{} is damaged; restore it, or remove it and the containers of this Wakeline",
                self.0.join(IDENTITY_FILE).display()
            )
        })?;
        Ok(Identity { public: text[..8].to_owned(), secret: text[8..].to_owned() })
    }

    /// Returns the generated admin token. It is stored, so that `faas-cli login` and a proxy's copy
    /// of it outlive a restart.
    pub(crate) fn own_token(&self) -> anyhow::Result<SecretString> {
        if let Some(token) = self.read(OWN_TOKEN_FILE)
            && is_random_text(&token)
        {
            return Ok(token.into());
        }
        let token = random_text()?;
        self.write(OWN_TOKEN_FILE, &token)?;
        Ok(token.into())
    }

    /// Returns the folder for the file `name`. Under Nomad the tokens go into the task's secrets
    /// folder, because Nomad's file API shows all other files of an allocation, whatever their
    /// mode.
    fn folder_of(&self, name: &str) -> PathBuf {
        if [TOKEN_FILE, OWN_TOKEN_FILE].contains(&name)
            && let Some(secrets) = std::env::var_os("NOMAD_SECRETS_DIR")
            && self.is_exposed_by_nomad()
        {
            return secrets.into();
        }
        self.0.clone()
    }

    fn is_exposed_by_nomad(&self) -> bool {
        let mut exposed =
            ["NOMAD_ALLOC_DIR", "NOMAD_TASK_DIR"].into_iter().filter_map(std::env::var_os);
        self.0.is_relative() || exposed.any(|folder| self.0.starts_with(folder))
    }

    fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        // A full disk then matters only if something has changed.
        if self.read(name).is_some_and(|stored| stored == text) {
            return Ok(());
        }
        let folder = self.folder_of(name);
        let write = || {
            // The file is created with mode 0600 and then renamed, so that no reader finds it
            // empty.
            let mut temporary = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(temporary, "{text}")?;
            if name == IDENTITY_FILE {
                temporary.as_file().sync_all()?;
            }
            anyhow::Ok(temporary.persist(folder.join(name)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {name} in {}", folder.display()))
    }

    pub(crate) fn admin_address(&self) -> anyhow::Result<String> {
        self.read(ADDRESS_FILE).with_context(|| {
            format!("no Wakeline is running on {}; start one with `wakeline up`, or give --data-dir or --admin", self.0.display())
        })
    }

    pub(crate) fn token(&self) -> anyhow::Result<SecretString> {
        self.read(TOKEN_FILE).map(Into::into).context("there is no admin token; set WAKELINE_TOKEN")
    }

    fn read(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder_of(name).join(name)).ok()?.trim().to_owned())
    }
}

pub(crate) const TOKEN_VARIABLE: &str = "WAKELINE_TOKEN";

/// Reads a token from an environment variable. There is no flag for one, because anyone can read a
/// command line.
pub(crate) fn given_token(variable: &str) -> anyhow::Result<Option<SecretString>> {
    let token = std::env::var_os(variable).map(|token| token.to_string_lossy().trim().to_owned());
    match token.filter(|token| !token.is_empty()) {
        Some(token) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            bail!("{variable} must be ASCII, with no spaces")
        }
        token => Ok(token.map(Into::into)),
    }
}

fn is_random_text(text: &str) -> bool {
    text.len() == 48 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn random_text() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
    Ok(hex(&bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the address to connect to for a server that listens on `address`.
pub(crate) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
