//! The logins for `/system/`: `admin` with the OpenFaaS token, and the user in OpenFaaS's own
//! password files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use secrecy::SecretString;
use wakeline_openfaas::Login;

const USER_FILE: &str = "basic-auth-user";
const PASSWORD_FILE: &str = "basic-auth-password";
/// The folder that OpenFaaS uses unless `secret_mount_path` names another.
const DEFAULT_FOLDER: &str = "/run/secrets";

pub(super) fn find(token: SecretString, given: Option<PathBuf>) -> anyhow::Result<Vec<Login>> {
    let mut logins = vec![Login { user: "admin".into(), password: token }];
    let configured = given.or(std::env::var_os("secret_mount_path").map(PathBuf::from));
    // The files in the default folder may not be meant for Wakeline, so they are skipped if they
    // cannot be read.
    let is_usable = |folder: &PathBuf| {
        [USER_FILE, PASSWORD_FILE].iter().all(|name| read(&folder.join(name)).is_ok())
    };
    if let Some(folder) = configured.or(Some(DEFAULT_FOLDER.into()).filter(is_usable)) {
        logins.push(Login {
            user: read(&folder.join(USER_FILE))?,
            password: read(&folder.join(PASSWORD_FILE))?.into(),
        });
    }
    Ok(logins)
}

fn read(path: &Path) -> anyhow::Result<String> {
    let read_text =
        || anyhow::Ok(wakeline_model::decode_text(&std::fs::read(path)?)?.trim().to_owned());
    ensure!(path.is_file(), "there is no file {}", path.display());
    let text = read_text().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text)
}
