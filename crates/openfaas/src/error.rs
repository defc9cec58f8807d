//! The API's errors. They are plain text, which faas-cli prints.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use wakeline_controller::Error;
use wakeline_platform::StoreError;

pub(crate) type ApiResult<T> = Result<T, ApiError>;

pub(crate) struct ApiError {
    pub(crate) status: StatusCode,
    pub(crate) text: String,
    /// The value of the `Wakeline-Error` header, on the paths that are open to strangers.
    code: Option<&'static str>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: text.to_string(), code: None }
    }

    pub(crate) fn bad_request(text: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub(crate) fn not_found(text: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub(crate) fn conflict(text: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, text)
    }

    pub(crate) fn internal(text: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, text)
    }

    pub(crate) fn payload_too_large() -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "An async call's body is at most 1 MiB.")
            .with_code("too-large")
    }

    pub(crate) fn queue_full() -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "Too many async calls are waiting.")
            .with_code("queue-full")
    }

    /// Logs a failure to write the queue. Its text names a path, so the client is not shown it.
    pub(crate) fn store_failed(error: StoreError) -> Self {
        tracing::error!("{error}");
        Self::internal("The queue cannot be written to.").with_code("store-failed")
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::new(error.http_status(), error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, self.text + "\n").into_response();
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        if let Some(code) = self.code {
            set(wakeline_gateway::ERROR_HEADER, code);
        }
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => set(header::RETRY_AFTER, "2"),
            StatusCode::UNAUTHORIZED => {
                set(header::WWW_AUTHENTICATE, r#"Basic realm="Restricted""#)
            }
            _ => None,
        };
        response
    }
}
