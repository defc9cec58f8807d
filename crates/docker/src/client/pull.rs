//! Pulls an image, and reports the progress.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::Value;
use wakeline_platform::{EngineError, one_line};

use super::credentials;
use super::http::{Client, RequestBuilder, path_encode, url_encode, with_timeout};
use super::image::Image;

/// A pull may take any time, so long as the daemon reports progress this often.
const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) async fn pull(
    client: &Client,
    image: &str,
    report: impl Fn(String),
) -> Result<(), EngineError> {
    report(format!("pulling {image}"));
    // With no tag, the daemon would pull them all.
    let tag = if repository(image) == image { "&tag=latest" } else { "" };
    let request = client.post(format!("/images/create?fromImage={}{tag}", url_encode(image)));
    let mut lines =
        with_login(request, image).await?.extend_timeout(IDLE_TIMEOUT).read_lines().await?;
    let mut layers = HashMap::new();
    let mut reported = None;
    while let Some(line) = with_timeout(IDLE_TIMEOUT, lines.next::<Value>()).await? {
        if let Some(error) = line["errorDetail"]["message"].as_str().or(line["error"].as_str()) {
            return Err(EngineError::permanent(one_line(error)));
        }
        let id = line["id"].to_string();
        match (line["status"].as_str(), LayerProgress::parse(&line["progressDetail"])) {
            (Some("Downloading"), Some(layer)) => {
                layers.insert(id, layer);
            }
            (Some("Download complete"), _) => {
                layers.entry(id).and_modify(|layer| layer.current = layer.total);
            }
            _ => continue,
        }
        let current = layers.values().map(|layer| layer.current).sum::<u64>() / 1_000_000;
        let total = layers.values().map(|layer| layer.total).sum::<u64>() / 1_000_000;
        if reported != Some((current, total)) {
            reported = Some((current, total));
            report(format!("pulling {image}: {current} of {total} MB"));
        }
    }
    Ok(())
}

/// Returns whether the registry of `name` has this very image. If not, it was built or tagged here,
/// and a pull of `name` would put another in its place.
pub(crate) async fn is_in_registry(client: &Client, name: &str, image: &Image) -> bool {
    for (_, digest) in image.repo_digests.iter().filter_map(|pinned| pinned.split_once('@')) {
        let path = format!("/distribution/{}@{digest}/json", path_encode(repository(name)));
        if let Ok(request) = with_login(client.get(path), name).await
            && request.send().await.is_ok()
        {
            return true;
        }
    }
    false
}

/// Returns the name of an image without its tag or digest.
fn repository(image: &str) -> &str {
    let last_part = image.rfind('/').unwrap_or(0);
    image[last_part..].find([':', '@']).map_or(image, |end| &image[..last_part + end])
}

async fn with_login<'c>(
    request: RequestBuilder<'c>,
    image: &str,
) -> Result<RequestBuilder<'c>, EngineError> {
    Ok(match credentials::for_image(image).await? {
        Some(auth) => request.header("x-registry-auth", &URL_SAFE.encode(auth.to_string())),
        None => request,
    })
}

/// The download of one layer, in bytes.
struct LayerProgress {
    current: u64,
    total: u64,
}

impl LayerProgress {
    fn parse(detail: &Value) -> Option<Self> {
        Some(Self { current: detail["current"].as_u64()?, total: detail["total"].as_u64()? })
    }
}
