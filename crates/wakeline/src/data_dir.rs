//! The data folder: who holds it, and how the other verbs find the one who does.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, bail};
use secrecy::{ExposeSecret, SecretString};

const ADDRESS: &str = "admin-address";
const TOKEN: &str = "admin-token";
const OWN_TOKEN: &str = "own-token";
const IDENTITY: &str = "identity";

/// Random, and the same in every run on one data folder.
pub(crate) struct Identity {
    /// Marks what this Wakeline has made.
    pub(crate) public: String,
    pub(crate) secret: String,
}

pub(crate) struct DataDir(pub(crate) PathBuf);

/// The right to run on a data folder. The kernel takes it back when the process ends.
pub(crate) struct DirLock {
    _lock: File,
    address: PathBuf,
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // If it stays, the other verbs find nothing listening there, and say so.
        let _ = fs::remove_file(&self.address);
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

    pub(crate) fn calls(&self) -> PathBuf {
        self.0.join("openfaas.sqlite")
    }

    /// A folder from a newer Wakeline is refused, untouched.
    pub(crate) fn lock(&self) -> anyhow::Result<DirLock> {
        wakeline_sqlite::SqliteStore::refuse_newer(&self.store())?;
        wakeline_openfaas::refuse_newer(&self.calls())?;
        let path = self.0.display();
        let unusable = || format!("cannot use the data folder {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(unusable)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(self.0.join("lock"))
            .with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(DirLock { _lock: lock, address: self.0.join(ADDRESS) }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another Wakeline is already running on the data folder {path}; stop it, or give another --data-dir"
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub(crate) fn publish(
        &self,
        admin: SocketAddr,
        is_secure: bool,
        token: &SecretString,
    ) -> anyhow::Result<()> {
        self.write(TOKEN, token.expose_secret())?;
        if self.folder_of(TOKEN) != self.0 {
            // An earlier run may have left them where they can be read.
            [TOKEN, OWN_TOKEN].iter().for_each(|name| drop(fs::remove_file(self.0.join(name))));
        }
        self.write(
            ADDRESS,
            &format!("{}{}", if is_secure { "https://" } else { "" }, reachable(admin)),
        )
    }

    pub(crate) fn identity(&self) -> anyhow::Result<Identity> {
        if !self.0.join(IDENTITY).exists() {
            self.write(IDENTITY, &random_text()?)?;
        }
        let text = self.read(IDENTITY).filter(|text| is_random_text(text));
        let text = text.with_context(|| {
            format!(
                "{} is damaged; restore it, or remove it and the containers of this Wakeline",
                self.0.join(IDENTITY).display()
            )
        })?;
        Ok(Identity { public: text[..8].to_owned(), secret: text[8..].to_owned() })
    }

    /// Random, and kept, so that `faas-cli login` and a proxy's copy of it outlive a restart.
    pub(crate) fn own_token(&self) -> anyhow::Result<SecretString> {
        match self.read(OWN_TOKEN).filter(|token| is_random_text(token)) {
            Some(token) => Ok(token.into()),
            None => {
                random_text().and_then(|token| self.write(OWN_TOKEN, &token).map(|()| token.into()))
            }
        }
    }

    /// Nomad's file API shows all of an allocation's files, whatever their mode, but for those in its
    /// tasks' folders for secrets.
    fn folder_of(&self, name: &str) -> PathBuf {
        let folder = |variable| std::env::var_os(variable).map(PathBuf::from);
        let is_shown = || {
            let mut shown = ["NOMAD_ALLOC_DIR", "NOMAD_TASK_DIR"].into_iter().filter_map(folder);
            self.0.is_relative() || shown.any(|shown| self.0.starts_with(shown))
        };
        let secrets = folder("NOMAD_SECRETS_DIR")
            .filter(|_| [TOKEN, OWN_TOKEN].contains(&name) && is_shown());
        secrets.unwrap_or_else(|| self.0.clone())
    }

    fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let folder = self.folder_of(name);
        let write = || {
            // Made with mode 0600, and renamed, so that it is never seen empty.
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(draft, "{text}")?;
            if name == IDENTITY {
                draft.as_file().sync_all()?;
            }
            anyhow::Ok(draft.persist(folder.join(name)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {name} in {}", folder.display()))
    }

    pub(crate) fn admin_address(&self) -> anyhow::Result<String> {
        self.read(ADDRESS).with_context(|| {
            format!("no Wakeline is running on {}; start one with `wakeline up`, or give --data-dir or --admin", self.0.display())
        })
    }

    pub(crate) fn token(&self) -> anyhow::Result<SecretString> {
        self.read(TOKEN).map(Into::into).context("there is no admin token; set WAKELINE_TOKEN")
    }

    fn read(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder_of(name).join(name)).ok()?.trim().to_owned())
    }
}

pub(crate) const TOKEN_VARIABLE: &str = "WAKELINE_TOKEN";

/// A token comes from the environment only, because anyone can read a command line.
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

/// Where to connect to something that listens on `address`.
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
