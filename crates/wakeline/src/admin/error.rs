//! An error response of the admin API.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::wire;

pub(super) struct ApiError(pub(super) StatusCode, pub(super) String);

impl ApiError {
    pub(super) fn internal(error: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<wakeline_controller::Error> for ApiError {
    fn from(error: wakeline_controller::Error) -> Self {
        Self(error.http_status(), error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(wire::ApiError { error: self.1 })).into_response()
    }
}
