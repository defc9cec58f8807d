//! The credentials that `docker login` has left for a registry.

use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use wakeline_platform::EngineError;

use super::cli_config::CliConfig;
use super::http::REQUEST_TIMEOUT;

/// The key under which Docker Hub's credentials are filed.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";
/// The user name which says that the secret is an identity token.
const TOKEN_USER: &str = "<token>";

struct Login {
    user: String,
    secret: String,
}

/// Returns the JSON for the `X-Registry-Auth` header, if there is a login for the image's registry.
pub(super) async fn for_image(image: &str) -> Result<Option<Value>, EngineError> {
    let config = CliConfig::from_environment().settings().map_err(EngineError::permanent)?;
    let registry = registry_of(image);
    let helper = entry_for(&config["credHelpers"], registry).unwrap_or(&config["credsStore"]);
    let mut login = None;
    if let Some(helper) = helper.as_str().filter(|name| !name.is_empty() && !name.contains('/')) {
        let output = tokio::time::timeout(REQUEST_TIMEOUT, run_helper(helper, registry)).await;
        login = output.ok().flatten();
    }
    let Some(Login { user, secret }) = login.or_else(|| stored_login(&config, registry)) else {
        return Ok(None);
    };
    Ok(Some(if user == TOKEN_USER {
        json!({"identitytoken": secret, "serveraddress": registry})
    } else {
        json!({"username": user, "password": secret, "serveraddress": registry})
    }))
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DEFAULT_REGISTRY,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => DEFAULT_REGISTRY,
    }
}

fn host_of(registry: &str) -> &str {
    let without_scheme = registry.split_once("://").map_or(registry, |(_, rest)| rest);
    without_scheme.split('/').next().unwrap_or_default()
}

fn entry_for<'c>(by_registry: &'c Value, registry: &str) -> Option<&'c Value> {
    let mut entries = by_registry.as_object()?.iter();
    entries.find(|(key, _)| host_of(key) == host_of(registry)).map(|(_, entry)| entry)
}

fn stored_login(config: &Value, registry: &str) -> Option<Login> {
    let entry = entry_for(&config["auths"], registry)?;
    if let Some(token) = entry["identitytoken"].as_str() {
        return Some(Login { user: TOKEN_USER.into(), secret: token.into() });
    }
    let pair = String::from_utf8(STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some(Login { user: user.into(), secret: password.into() })
}

/// Runs a credential helper. A failure is no error, since a helper fails when it has nothing for a
/// registry, and the image may well be public.
async fn run_helper(helper: &str, registry: &str) -> Option<Login> {
    let mut child = tokio::process::Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(registry.as_bytes()).await.ok()?;
    let output: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some(Login {
        user: output["Username"].as_str()?.into(),
        secret: output["Secret"].as_str()?.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::{DEFAULT_REGISTRY, registry_of};

    #[test]
    fn credentials_go_only_to_the_registry_that_the_image_names() {
        for image in ["shop", "shop:1.2", "team/shop", "docker.io/team/shop"] {
            assert_eq!(registry_of(image), DEFAULT_REGISTRY);
        }
        assert_eq!(registry_of("localhost/shop"), "localhost");
        assert_eq!(registry_of("images.example.com:5000/team/shop:1"), "images.example.com:5000");
    }
}
