//! The parts of a request that several handlers of `/system/` read.

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wakeline_model::Name;

use crate::error::{ApiError, ApiResult};

/// A body that is read as JSON whatever `Content-Type` says, since faas-cli does not always set
/// that.
pub(super) struct JsonBody<T>(pub(super) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let body = tokio::time::timeout(
            wakeline_gateway::RequestHandle::BODY_TIMEOUT,
            Bytes::from_request(request, state),
        )
        .await;
        let body = body.map_err(|_| ApiError::bad_request("The body broke off."))?;
        let body =
            body.map_err(|rejection| ApiError::new(rejection.status(), rejection.body_text()))?;
        serde_json::from_slice(&body).map(Self).map_err(|error| invalid_json(&error))
    }
}

fn invalid_json(error: &serde_json::Error) -> ApiError {
    let text = error.to_string();
    if text.starts_with("missing field") || !error.is_data() {
        return ApiError::bad_request(format!("The body cannot be read: {text}."));
    }
    // The parser's own message would quote the value, which may be a secret.
    ApiError::bad_request(format!(
        "The body has a value of the wrong type at line {} column {}.",
        error.line(),
        error.column()
    ))
}

/// The namespace that a query or a body names.
#[derive(Default, Deserialize)]
pub(super) struct Scope {
    pub(super) namespace: Option<String>,
}

impl Scope {
    /// Falls back to `other`. Old clients name the namespace in the query, and new ones in the
    /// body.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            namespace: self.namespace.filter(|namespace| !namespace.is_empty()).or(other.namespace),
        }
    }

    pub(super) fn name(&self) -> ApiResult<Name> {
        self.namespace
            .as_deref()
            .filter(|namespace| !namespace.is_empty())
            .map_or(Ok(Name::function_namespace()), namespace_name)
    }
}

pub(super) fn namespace_name(text: &str) -> ApiResult<Name> {
    text.parse()
        .map_err(|error| ApiError::bad_request(format!("The name of a namespace: {error}.")))
}

pub(super) fn is_true(text: Option<&str>) -> bool {
    text.and_then(wakeline_model::parse_boolean) == Some(true)
}
