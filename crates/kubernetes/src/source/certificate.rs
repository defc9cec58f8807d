//! Reads a TLS certificate from one of the cluster's Secrets.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use wakeline_platform::EngineError;

use crate::client::{Api, Key, Priority, is_name};

/// Returns the chain and the private key, in PEM.
pub(crate) async fn fetch_certificate(api: Arc<Api>, key: Key) -> Result<Vec<u8>, EngineError> {
    if !is_name(&key.namespace) || !is_name(&key.name) {
        return Err(EngineError::permanent("no Secret can have that name"));
    }
    let secret: Value = api.permit(Priority::Read).await.get(&key.path()).await?;
    let field = |name| {
        let pem =
            secret["data"][name].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        pem.ok_or_else(|| EngineError::permanent(format!("it has no {name}")))
    };
    Ok([field("tls.crt")?, field("tls.key")?].join(&b'\n'))
}
