//! Secrets. Their values go in, and never come out.

use axum::Json;
use axum::extract::{Query, State};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_controller::Vault;
use wakeline_io::SecretId;

use super::{Scope, Sent, Shared, System};
use crate::problem::{Answer, Problem};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Secret {
    name: String,
    namespace: Option<String>,
    value: Option<String>,
    raw_value: Option<String>,
}

impl Secret {
    fn id(&self, scope: Scope) -> Answer<SecretId> {
        let name = self
            .name
            .parse()
            .map_err(|problem| Problem::bad(format!("The name of a secret: {problem}.")))?;
        Ok(SecretId {
            namespace: Scope { namespace: self.namespace.clone() }.or(scope).name()?,
            name,
        })
    }

    /// faas-cli sends a file both ways: trimmed as text, which is what it promises, and byte for byte.
    fn bytes(self) -> Answer<Vec<u8>> {
        let raw = STANDARD
            .decode(self.raw_value.unwrap_or_default())
            .map_err(|_| Problem::bad("`rawValue` is not Base64."))?;
        let text = self.value.filter(|text| !text.is_empty() && str::from_utf8(&raw).is_ok());
        Some(text.map_or(raw, String::into_bytes))
            .filter(|bytes| bytes.len() <= Vault::LARGEST)
            .ok_or_else(|| {
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "A secret is at most 1 MiB.")
            })
    }
}

pub(super) async fn list(
    State(system): Shared,
    Query(scope): Query<Scope>,
) -> Answer<Json<Vec<Value>>> {
    let namespace = scope.name()?;
    system.require_own_namespace(&namespace).await?;
    let secrets = system.controller.vault.list().into_iter().filter(|id| id.namespace == namespace);
    Ok(Json(secrets.map(|id| json!({"name": id.name, "namespace": id.namespace})).collect()))
}

pub(super) async fn create(
    State(system): Shared,
    Query(scope): Query<Scope>,
    Sent(secret): Sent<Secret>,
) -> Answer<StatusCode> {
    let (_changing, id) = (system.changing.lock().await, secret.id(scope)?);
    system.require_own_namespace(&id.namespace).await?;
    if system.controller.vault.has(&id) {
        return Err(Problem::conflict(format!(
            "The secret {} exists already in {}.",
            id.name, id.namespace
        )));
    }
    set(&system, id, secret).await
}

pub(super) async fn update(
    State(system): Shared,
    Query(scope): Query<Scope>,
    Sent(secret): Sent<Secret>,
) -> Answer<StatusCode> {
    let (_changing, id) = (system.changing.lock().await, secret.id(scope)?);
    system.require_own_namespace(&id.namespace).await?;
    if !system.controller.vault.has(&id) {
        return Err(missing(&id));
    }
    set(&system, id, secret).await
}

async fn set(system: &System, id: SecretId, secret: Secret) -> Answer<StatusCode> {
    system.controller.vault.set(id, secret.bytes()?.into()).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn delete(
    State(system): Shared,
    Query(scope): Query<Scope>,
    Sent(secret): Sent<Secret>,
) -> Answer<StatusCode> {
    let (_changing, id) = (system.changing.lock().await, secret.id(scope)?);
    system.require_own_namespace(&id.namespace).await?;
    if system.controller.vault.remove(&id).await? {
        Ok(StatusCode::ACCEPTED)
    } else {
        Err(missing(&id))
    }
}

fn missing(id: &SecretId) -> Problem {
    Problem::missing(format!("There is no secret {} in {}.", id.name, id.namespace))
}
