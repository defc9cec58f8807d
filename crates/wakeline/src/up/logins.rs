//! Who may call `/system/`: `admin` with the token, and whoever OpenFaaS's own password files name.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use secrecy::SecretString;
use wakeline_openfaas::Login;

const USER: &str = "basic-auth-user";
const PASSWORD: &str = "basic-auth-password";
/// Where OpenFaaS looks unless `secret_mount_path` says otherwise.
const USUAL_FOLDER: &str = "/run/secrets";

pub(super) fn find(token: SecretString, given: Option<PathBuf>) -> anyhow::Result<Vec<Login>> {
    let mut logins = vec![Login { user: "admin".into(), password: token }];
    let usual =
        || PathBuf::from(std::env::var_os("secret_mount_path").unwrap_or(USUAL_FOLDER.into()));
    if let Some(folder) = given.or_else(|| Some(usual()).filter(|it| it.join(PASSWORD).exists())) {
        logins.push(Login {
            user: read(&folder.join(USER))?,
            password: read(&folder.join(PASSWORD))?.into(),
        });
    }
    Ok(logins)
}

fn read(path: &Path) -> anyhow::Result<String> {
    let attempt =
        || anyhow::Ok(wakeline_core::decode_text(std::fs::read(path)?)?.trim().to_owned());
    ensure!(path.is_file(), "there is no file {}", path.display());
    let text = attempt().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text)
}
