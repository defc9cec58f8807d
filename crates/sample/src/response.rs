//! The responses that every part of the sample app sends.

use bytes::Bytes;
use http::StatusCode;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub(crate) type Response = http::Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// Returns a response with a fixed body. An invalid status becomes 400.
pub(crate) fn text(status: u16, body: impl Into<Bytes>) -> Response {
    let body = Full::new(body.into()).map_err(|never| match never {});
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    response
}
