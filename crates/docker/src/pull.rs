//! Pulls an image, with the credentials that `docker login` has left.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use wakeline_platform::one_line;

use crate::api::{self, Endpoint, escaped};

/// A pull may take any time, so long as it has something to say this often.
const MAX_SILENCE: Duration = Duration::from_mins(5);
/// What Docker's own registry is filed under.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

pub(crate) async fn pull(
    api: &Endpoint,
    image: &str,
    report: impl Fn(String),
) -> Result<(), String> {
    report(format!("pulling {image}"));
    // With no tag, the daemon would pull them all.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let mut call = api.post(format!(
        "/images/create?fromImage={}{}",
        escaped(image),
        if has_tag { "" } else { "&tag=latest" }
    ));
    if let Some(credentials) = credentials(registry(image)).await? {
        call = call.header("x-registry-auth", &URL_SAFE.encode(credentials.to_string()));
    }
    let mut lines = call.allowing(MAX_SILENCE).stream().await.map_err(|error| error.to_string())?;
    let mut layers = HashMap::new();
    let mut said = None;
    while let Some(line) =
        api::within(MAX_SILENCE, lines.next::<Value>()).await.map_err(|error| error.to_string())?
    {
        if let Some(error) = line["errorDetail"]["message"].as_str().or(line["error"].as_str()) {
            return Err(one_line(error));
        }
        let layer = line["id"].to_string();
        let detail = &line["progressDetail"];
        match (line["status"].as_str(), detail["current"].as_u64().zip(detail["total"].as_u64())) {
            (Some("Downloading"), Some(bytes)) => _ = layers.insert(layer, bytes),
            (Some("Download complete"), _) => {
                _ = layers.entry(layer).and_modify(|(have, all)| *have = *all)
            }
            _ => continue,
        }
        let (have, all) =
            layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
        let megabytes = (have / 1_000_000, all / 1_000_000);
        if said.replace(megabytes) != Some(megabytes) {
            report(format!("pulling {image}: {} of {} MB", megabytes.0, megabytes.1));
        }
    }
    Ok(())
}

fn registry(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DEFAULT_REGISTRY,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => DEFAULT_REGISTRY,
    }
}

fn host_of(registry: &str) -> &str {
    registry
        .split_once("://")
        .map_or(registry, |(_, rest)| rest)
        .split('/')
        .next()
        .unwrap_or_default()
}

async fn credentials(registry: &str) -> Result<Option<Value>, String> {
    let folder = std::env::var_os("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some((text, path)) = folder
        .map(|folder| folder.join("config.json"))
        .and_then(|path| Some((std::fs::read(&path).ok()?, path)))
    else {
        return Ok(None);
    };
    let config: Value = serde_json::from_slice(&text)
        .map_err(|error| format!("{} is not JSON, at line {}", path.display(), error.line()))?;
    let entry = |map: &str| {
        Some(config[map].as_object()?.iter().find(|(key, _)| host_of(key) == host_of(registry))?.1)
    };
    let helper = entry("credHelpers")
        .unwrap_or(&config["credsStore"])
        .as_str()
        .filter(|name| !name.is_empty() && !name.contains('/'));
    let helped = match helper {
        Some(helper) => {
            tokio::time::timeout(api::PATIENCE, ask(helper, registry)).await.ok().flatten()
        }
        None => None,
    };
    let stored = || {
        let entry = entry("auths")?;
        if let Some(token) = entry["identitytoken"].as_str() {
            return Some(("<token>".to_owned(), token.to_owned()));
        }
        let pair = String::from_utf8(STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    };
    Ok(helped.or_else(stored).map(|(user, secret)| match &*user {
        "<token>" => json!({"identitytoken": secret, "serveraddress": registry}),
        _ => json!({"username": user, "password": secret, "serveraddress": registry}),
    }))
}

/// A helper fails when it has nothing for a registry, and the image may well be public.
async fn ask(helper: &str, registry: &str) -> Option<(String, String)> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    let mut child = command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(registry.as_bytes()).await.ok()?;
    let answer: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some((answer["Username"].as_str()?.to_owned(), answer["Secret"].as_str()?.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::{DEFAULT_REGISTRY, registry};

    #[test]
    fn credentials_go_only_to_the_registry_that_the_image_names() {
        for image in ["shop", "shop:1.2", "team/shop", "docker.io/team/shop"] {
            assert_eq!(registry(image), DEFAULT_REGISTRY);
        }
        assert_eq!(registry("localhost/shop"), "localhost");
        assert_eq!(registry("images.example.com:5000/team/shop:1"), "images.example.com:5000");
    }
}
