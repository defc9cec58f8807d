//! The service of crates/sample/echo.proto. It only repeats and joins messages, so it need not
//! understand them.

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use http_body_util::{BodyExt, BodyStream, Limited, StreamBody};
use hyper::body::{Frame, Incoming};

use crate::response::Response;

/// Each message begins with a compression flag and a length.
const PREFIX_BYTES: usize = 5;
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(crate) async fn handle(request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    let frames = if method == "Each" {
        StreamExt::boxed(BodyStream::new(body))
    } else {
        let messages = Limited::new(body, MAX_REQUEST_BYTES)
            .collect()
            .await
            .map(|collected| collected.to_bytes());
        let times = if method == "Thrice" { 3 } else { 1 };
        stream::repeat(merge(messages.unwrap_or_default()))
            .take(times)
            .map(|data| Ok(Frame::data(data)))
            .boxed()
    };
    let status = HeaderValue::from_static(if method == "Missing" { "5" } else { "0" });
    let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), status)]);
    let frames = frames.chain(stream::iter([Ok(Frame::trailers(trailers))]));
    let mut response = Response::new(BodyExt::boxed_unsync(StreamBody::new(frames)));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// Merges messages into one. In protobuf, messages that follow each other read as one.
fn merge(mut messages: Bytes) -> Bytes {
    let mut merged = Vec::new();
    while messages.len() >= PREFIX_BYTES {
        let length = messages.split_to(PREFIX_BYTES).slice(1..).get_u32() as usize;
        merged.extend(messages.split_to(length.min(messages.len())));
    }
    [&[0][..], &(merged.len() as u32).to_be_bytes(), &merged].concat().into()
}
