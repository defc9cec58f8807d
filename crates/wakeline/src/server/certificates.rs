//! Loads the certificates that are served, and reloads them when they change.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use wakeline_gateway::{Certificate, Certificates};
use wakeline_platform::{Source, digest};

use crate::cli::CertificateSource;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a PEM file and its key. If the key is not in the file, it is looked for where Kubernetes,
/// mkcert or certbot would have put it.
fn read_pem_with_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut pem = Vec::new();

    append_file(&mut pem, path)?;
    if !String::from_utf8_lossy(&pem).contains("PRIVATE KEY-----") {
        let stem = path.file_stem().unwrap_or_default().display();
        let names = [format!("{stem}.key"), format!("{stem}-key.pem"), "privkey.pem".into()];
        let key = names.iter().map(|name| path.with_file_name(name)).find(|path| path.exists());
        let key = key.with_context(|| {
            format!("its key is neither in it, nor beside it as {}", names.join(" or "))
        })?;
        append_file(&mut pem, &key).with_context(|| key.display().to_string())?;
    }
    Ok(pem)
}

fn append_file(pem: &mut Vec<u8>, path: &Path) -> std::io::Result<()> {
    std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(pem)?;
    pem.push(b'\n');
    Ok(())
}

/// Loads the certificates, and keeps reloading them. Each must be valid at the start. If one
/// becomes invalid later, its last valid version stays in use.
pub(super) async fn watch(
    sources: Vec<CertificateSource>,
    platform: Option<Arc<dyn Source>>,
) -> anyhow::Result<Arc<Certificates>> {
    let served = Arc::<Certificates>::default();
    let mut certificates = Vec::new();
    // For each source, this has the digest or the error of the last read, so that only changes are logged.
    let mut last_reads = Vec::new();
    for source in &sources {
        let (certificate, digest) = read(source, platform.as_deref())
            .await
            .with_context(|| format!("cannot use the certificate {source}"))?;
        certificates.push(certificate);
        last_reads.push(Ok(digest));
    }
    served.replace(&certificates);
    let reloaded = Arc::clone(&served);
    wakeline_platform::supervise::spawn_essential("reloads certificates", async move {
        while !sources.is_empty() {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            for (index, source) in sources.iter().enumerate() {
                let result =
                    read(source, platform.as_deref()).await.map_err(|error| format!("{error:#}"));
                let this_read = result.as_ref().map(|(_, digest)| *digest).map_err(String::clone);
                if this_read == last_reads[index] {
                    continue;
                }
                last_reads[index] = this_read;
                match result {
                    Ok((certificate, _)) => {
                        certificates[index] = certificate;
                        reloaded.replace(&certificates);
                        tracing::info!("the certificate {source} is read again");
                    }
                    Err(error) => {
                        tracing::warn!("the certificate {source} stays as it was: {error}");
                    }
                }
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
            tokio::task::spawn_blocking(move || read_pem_with_key(&path)).await??
        }
        CertificateSource::Secret { namespace, name } => {
            let pending = platform.and_then(|platform| platform.certificate(&namespace, &name));
            pending.context("that takes --engine kubernetes")?.await?
        }
    };
    Ok((Certificate::read(&pem).map_err(anyhow::Error::msg)?, digest(&pem)))
}
