//! The handlers for secrets, whose values go in and never come out.

use axum::Json;
use axum::extract::{Query, State};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_controller::SecretStore;
use wakeline_platform::SecretId;

use super::extract::{JsonBody, Scope};
use super::state::{System, SystemState};
use crate::error::{ApiError, ApiResult};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Secret {
    name: String,
    namespace: Option<String>,
    value: Option<String>,
    raw_value: Option<String>,
}

impl Secret {
    fn id(&self, scope: Scope) -> ApiResult<SecretId> {
        let name = self
            .name
            .parse()
            .map_err(|error| ApiError::bad_request(format!("The name of a secret: {error}.")))?;
        Ok(SecretId {
            namespace: Scope { namespace: self.namespace.clone() }.or(scope).name()?,
            name,
        })
    }

    /// Returns the value. faas-cli sends a file both ways: trimmed as text, which is what it
    /// promises, and byte for byte.
    fn bytes(self) -> ApiResult<Vec<u8>> {
        let raw = STANDARD
            .decode(self.raw_value.unwrap_or_default())
            .map_err(|_| ApiError::bad_request("`rawValue` is not Base64."))?;
        let text = self.value.filter(|text| !text.is_empty() && str::from_utf8(&raw).is_ok());
        let bytes = text.map_or(raw, String::into_bytes);
        if bytes.len() > SecretStore::MAX_BYTES {
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "A secret is at most 1 MiB."));
        }
        Ok(bytes)
    }
}

pub(super) async fn list(
    State(system): SystemState,
    Query(scope): Query<Scope>,
) -> ApiResult<Json<Vec<Value>>> {
    let namespace = scope.name()?;
    system.require_own_namespace(&namespace).await?;
    let secrets =
        system.controller.secret_store.list().into_iter().filter(|id| id.namespace == namespace);
    Ok(Json(secrets.map(|id| json!({"name": id.name, "namespace": id.namespace})).collect()))
}

pub(super) async fn create(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(secret): JsonBody<Secret>,
) -> ApiResult<StatusCode> {
    let _lock = system.change_lock.lock().await;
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
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(secret): JsonBody<Secret>,
) -> ApiResult<StatusCode> {
    let _lock = system.change_lock.lock().await;
    let id = secret.id(scope)?;
    system.require_own_namespace(&id.namespace).await?;
    if !system.controller.secret_store.has(&id) {
        return Err(not_found(&id));
    }
    set(&system, id, secret).await
}

async fn set(system: &System, id: SecretId, secret: Secret) -> ApiResult<StatusCode> {
    system.controller.secret_store.set(id, secret.bytes()?.into()).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn delete(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(secret): JsonBody<Secret>,
) -> ApiResult<StatusCode> {
    let _lock = system.change_lock.lock().await;
    let id = secret.id(scope)?;
    system.require_own_namespace(&id.namespace).await?;
    if system.controller.secret_store.remove(&id).await? {
        Ok(StatusCode::ACCEPTED)
    } else {
        Err(not_found(&id))
    }
}

fn not_found(id: &SecretId) -> ApiError {
    ApiError::not_found(format!("There is no secret {} in {}.", id.name, id.namespace))
}
