//! Who may call `/system/`: `admin` with the token for OpenFaaS, and whoever OpenFaaS's own password files name.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use secrecy::SecretString;
use wakeline_openfaas::Login;

const USER: &str = "basic-auth-user";
const PASSWORD: &str = "basic-auth-password";
/// Where OpenFaaS looks unless `secret_mount_path` says otherwise.
const DEFAULT_FOLDER: &str = "/run/secrets";

pub(super) fn find(token: SecretString, given: Option<PathBuf>) -> anyhow::Result<Vec<Login>> {
    let mut logins = vec![Login { user: "admin".into(), password: token }];
    let named = given.or(std::env::var_os("secret_mount_path").map(PathBuf::from));
    // Nobody has said that the usual folder's files are meant for Wakeline.
    let is_usable =
        |folder: &PathBuf| [USER, PASSWORD].iter().all(|name| read(&folder.join(name)).is_ok());
    if let Some(folder) = named.or(Some(DEFAULT_FOLDER.into()).filter(is_usable)) {
        logins.push(Login {
            user: read(&folder.join(USER))?,
            password: read(&folder.join(PASSWORD))?.into(),
        });
    }
    Ok(logins)
}

fn read(path: &Path) -> anyhow::Result<String> {
    let attempt =
        || anyhow::Ok(wakeline_model::decode_text(&std::fs::read(path)?)?.trim().to_owned());
    ensure!(path.is_file(), "there is no file {}", path.display());
    let text = attempt().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text)
}
