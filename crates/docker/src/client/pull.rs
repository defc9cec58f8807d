//! Pulls an image, and reports the progress.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::Value;
use wakeline_platform::{EngineError, one_line};

use super::credentials;
use super::http::{Client, url_encode, with_timeout};

/// A pull may take any time, so long as the daemon reports progress this often.
const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub(crate) async fn pull(
    client: &Client,
    image: &str,
    report: impl Fn(String),
) -> Result<(), EngineError> {
    report(format!("pulling {image}"));
    // With no tag, the daemon would pull them all.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let tag = if has_tag { "" } else { "&tag=latest" };
    let mut request = client.post(format!("/images/create?fromImage={}{tag}", url_encode(image)));
    if let Some(auth) = credentials::for_image(image).await? {
        request = request.header("x-registry-auth", &URL_SAFE.encode(auth.to_string()));
    }
    let mut lines = request.extend_timeout(IDLE_TIMEOUT).read_lines().await?;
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
