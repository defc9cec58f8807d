//! Secrets. Their values go in, and never come out.

use axum::Json;
use axum::extract::{Query, State};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_controller::SecretStore;
use wakeline_platform::SecretId;

use super::{Scope, Sent, Shared, System};
use crate::error::{Answer, ApiError};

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
            .map_err(|problem| ApiError::bad(format!("The name of a secret: {problem}.")))?;
        Ok(SecretId {
            namespace: Scope { namespace: self.namespace.clone() }.or(scope).name()?,
            name,
        })
    }

    /// faas-cli sends a file both ways: trimmed as text, which is what it promises, and byte for byte.
    fn bytes(self) -> Answer<Vec<u8>> {
        let raw = STANDARD
            .decode(self.raw_value.unwrap_or_default())
            .map_err(|_| ApiError::bad("`rawValue` is not Base64."))?;
        let text = self.value.filter(|text| !text.is_empty() && str::from_utf8(&raw).is_ok());
        Some(text.map_or(raw, String::into_bytes))
            .filter(|bytes| bytes.len() <= SecretStore::LARGEST)
            .ok_or_else(|| {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "A secret is at most 1 MiB.")
            })
    }
}

pub(super) async fn list(
    State(system): Shared,
    Query(scope): Query<Scope>,
) -> Answer<Json<Vec<Value>>> {
    let namespace = scope.name()?;
    system.require_own_namespace(&namespace).await?;
    let secrets =
        system.controller.secret_store.list().into_iter().filter(|id| id.namespace == namespace);
    Ok(Json(secrets.map(|id| json!({"name": id.name, "namespace": id.namespace})).collect()))
}

pub(super) async fn create(
    State(system): Shared,
    Query(scope): Query<Scope>,
    Sent(secret): Sent<Secret>,
) -> Answer<StatusCode> {
    let _changing = system.changing.lock().await;
    let id = secret.id(scope)?;
    system.require_own_namespace(&id.namespace).await?;
    if system.controller.secret_store.has(&id) {
        return Err(ApiError::conflict(format!(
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
    let _changing = system.changing.lock().await;
    let id = secret.id(scope)?;
    system.require_own_namespace(&id.namespace).await?;
    if !system.controller.secret_store.has(&id) {
        return Err(missing(&id));
    }
    set(&system, id, secret).await
}

async fn set(system: &System, id: SecretId, secret: Secret) -> Answer<StatusCode> {
    system.controller.secret_store.set(id, secret.bytes()?.into()).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn delete(
    State(system): Shared,
    Query(scope): Query<Scope>,
    Sent(secret): Sent<Secret>,
) -> Answer<StatusCode> {
    let _changing = system.changing.lock().await;
    let id = secret.id(scope)?;
    system.require_own_namespace(&id.namespace).await?;
    if system.controller.secret_store.remove(&id).await? {
        Ok(StatusCode::ACCEPTED)
    } else {
        Err(missing(&id))
    }
}

fn missing(id: &SecretId) -> ApiError {
    ApiError::missing(format!("There is no secret {} in {}.", id.name, id.namespace))
}
