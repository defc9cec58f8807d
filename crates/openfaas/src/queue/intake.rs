//! `/async-function/`, where clients submit and cancel calls.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use wakeline_gateway::RequestHandle;

use super::budget::{BudgetPermit, Source};
use super::record::{Cancel, Record, Stage};
use super::store::{CallStore, MAX_PAYLOAD};
use crate::call::{self, Address, CALL_ID, CANCEL_TOKEN, Message};
use crate::callback::{self, Guard};
use crate::error::{ApiError, ApiResult};
use crate::login::{Login, is_logged_in};

pub(crate) struct Intake {
    pub(super) store: Arc<CallStore>,
    pub(super) guard: Arc<Guard>,
    pub(super) logins: Vec<Login>,
}

impl Intake {
    pub(crate) async fn handle(
        &self,
        address: Address,
        request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> ApiResult<Response> {
        match *request.method() {
            Method::POST => self.submit(address, request, handle).await,
            Method::DELETE => self.cancel(&address.called, request.headers()).await,
            _ => {
                let error =
                    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "An async call is a POST.");
                Ok(([(header::ALLOW, "POST, DELETE")], error).into_response())
            }
        }
    }

    async fn submit(
        &self,
        Address { called, target }: Address,
        request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> ApiResult<Response> {
        let (mut head, body) = request.into_parts();
        let callback = callback::requested_url(&self.guard, &head.headers)?;
        let mut reservation =
            self.store.reserve(&called, body.size_hint().lower(), Source::Client)?;
        let read = timeout(RequestHandle::BODY_TIMEOUT, read_body(body, &mut reservation.permit));
        let body = read.await.map_err(|_| broken_body())??;
        handle.add_forwarded_headers(&mut head);
        // An id that a caller has chosen may be guessed. One that is made here is its own token.
        let token = call::random_id();
        if call::given_id(&head.headers).is_none() {
            head.headers.insert(CALL_ID, token.clone());
        }
        head.headers.insert(CANCEL_TOKEN, token.clone());
        let message = Message { target, headers: head.headers, body };
        let record = Record { stage: Stage::Call, message, called, callback, failures: 0 };
        let call_id = self.store.add(reservation, record, Source::Client).await?;
        let mut response = (StatusCode::ACCEPTED, [(CANCEL_TOKEN, token)]).into_response();
        call_id.add_to_response(response.headers_mut());
        Ok(response)
    }

    async fn cancel(&self, encoded_key: &str, headers: &HeaderMap) -> ApiResult<Response> {
        let key = percent_decode_str(encoded_key).decode_utf8_lossy().into_owned();
        let is_operator = is_logged_in(&self.logins, headers);
        let cancel = if is_operator { Cancel::TokenOrId(key) } else { Cancel::Token(key) };
        if self.store.cancel(cancel).await.map_err(ApiError::store_failed)? {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        let text =
            "No such call is queued or running. Without the login, name it by its X-Cancel-Token.";
        Err(ApiError::not_found(text).with_code("no-call"))
    }
}

/// Reads a call's body. The bytes count toward the budget as they come, so that uploads that never
/// end are bounded too.
async fn read_body(mut body: Incoming, permit: &mut BudgetPermit) -> ApiResult<Bytes> {
    let mut bytes = BytesMut::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.map_err(|_| broken_body())?.into_data().unwrap_or_default());
        if bytes.len() > MAX_PAYLOAD {
            return Err(ApiError::payload_too_large());
        }
        if !permit.resize_call(bytes.len() as u64, Source::Client) {
            return Err(ApiError::queue_full());
        }
    }
    Ok(bytes.freeze())
}

fn broken_body() -> ApiError {
    ApiError::bad_request("The body broke off.").with_code("bad-request")
}
