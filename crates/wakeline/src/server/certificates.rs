//! Reads the certificates that are served, and reads them again.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use wakeline_gateway::{Certificate, Certificates};
use wakeline_platform::{Source, digest};

use crate::cli::CertificateSource;

const READ_EVERY: Duration = Duration::from_secs(2);
const MAX_FILE: u64 = 1 << 20;

/// A key that is not in the file is where Kubernetes, mkcert or certbot would have put it.
fn with_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut pem = Vec::new();
    let mut add = |path: &Path| {
        std::fs::File::open(path)?
            .take(MAX_FILE)
            .chain(&b"\n"[..])
            .read_to_end(&mut pem)
            .map(|_| String::from_utf8_lossy(&pem).contains("PRIVATE KEY-----"))
    };
    if !add(path)? {
        let stem = path.file_stem().unwrap_or_default().display();
        let names = [format!("{stem}.key"), format!("{stem}-key.pem"), "privkey.pem".into()];
        let key = names.iter().map(|name| path.with_file_name(name)).find(|path| path.exists());
        let key = key.with_context(|| {
            format!("its key is neither in it, nor beside it as {}", names.join(" or "))
        })?;
        add(&key).with_context(|| key.display().to_string())?;
    }
    Ok(pem)
}

/// Each has to be sound at first. Later, one that is not leaves its last version in use.
pub(super) async fn watch(
    sources: Vec<CertificateSource>,
    platform: Option<Arc<dyn Source>>,
) -> anyhow::Result<Arc<Certificates>> {
    let served = Arc::<Certificates>::default();
    let mut all = Vec::new();
    let mut states = Vec::new();
    for source in &sources {
        let read = read(source, platform.as_deref()).await;
        let (certificate, digest) =
            read.with_context(|| format!("cannot use the certificate {source}"))?;
        all.push(certificate);
        states.push(Ok(digest));
    }
    served.replace(&all);
    let kept = Arc::clone(&served);
    wakeline_platform::supervise::spawn_essential("reloads certificates", async move {
        while !sources.is_empty() {
            tokio::time::sleep(READ_EVERY).await;
            for (index, source) in sources.iter().enumerate() {
                let read =
                    read(source, platform.as_deref()).await.map_err(|error| format!("{error:#}"));
                let state = read.as_ref().map(|(_, digest)| *digest).map_err(String::clone);
                match read {
                    _ if state == states[index] => {}
                    Ok((certificate, _)) => {
                        all[index] = certificate;
                        kept.replace(&all);
                        tracing::info!("the certificate {source} is read again");
                    }
                    Err(why) => tracing::warn!("the certificate {source} stays as it was: {why}"),
                }
                states[index] = state;
            }
        }
    });
    Ok(served)
}

/// Returns the certificate, with a digest of its text.
async fn read(
    source: &CertificateSource,
    platform: Option<&dyn Source>,
) -> anyhow::Result<(Certificate, u64)> {
    let pem = match source.clone() {
        CertificateSource::File(path) => {
            tokio::task::spawn_blocking(move || with_key(&path)).await??
        }
        CertificateSource::Secret { namespace, name } => {
            let pending = platform.and_then(|platform| platform.certificate(&namespace, &name));
            pending.context("that takes --engine kubernetes")?.await?
        }
    };
    Ok((Certificate::read(&pem).map_err(anyhow::Error::msg)?, digest(&pem)))
}
