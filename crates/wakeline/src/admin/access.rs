//! Authorization for the routes of the admin API.
//!
//! Every credential is a header that a browser never adds by itself, so another site cannot borrow one.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use http::{HeaderMap, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use wakeline_platform::clock;

use super::api::Api;
use super::error::ApiError;
use super::sessions::Purpose;
use super::sign_outs::SignOuts;
use super::tokens::Scope;

pub(super) const INVALID_LINK_MESSAGE: &str =
    "this link has been used or has expired; `wakeline dashboard` prints a new one";

/// The credential that a route requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Open,
    /// The code in a sign-in link.
    Link,
    /// A dashboard's session, or the admin token.
    Session,
    Token,
    /// The admin token, or the token of this scope. Either may come as a Basic password, because
    /// older Traefiks can send one in a URL but cannot send a header. A browser would repeat a
    /// password by itself, so these routes only read.
    Scoped(Scope),
}

/// Middleware that responds with 401 unless the request has the credential that its route requires.
pub(super) async fn guard(
    State((api, access)): State<(Arc<Api>, Access)>,
    request: Request,
    next: Next,
) -> Response {
    if is_authorized(&api, access, request.headers()) {
        return next.run(request).await;
    }
    let message = match access {
        Access::Link => INVALID_LINK_MESSAGE.to_owned(),
        Access::Scoped(scope) => {
            format!("the token is missing or wrong; `wakeline token {}` prints it", scope.name())
        }
        _ => "the admin token is missing or wrong".to_owned(),
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError(StatusCode::UNAUTHORIZED, message))
        .into_response()
}

fn is_authorized(api: &Api, access: Access, headers: &HeaderMap) -> bool {
    let has_bearer =
        |token| bearer(headers).is_some_and(|given| is_same_token(token, given.as_bytes()));
    let has_password = |token| password(headers).is_some_and(|given| is_same_token(token, &given));
    let verify = |purpose| api.sessions.verify(purpose, bearer(headers)?, clock::wall());
    let is_signed_in = |session| !SignOuts::load(&api.controller.secret_store).contains(&session);
    let admin = &api.tokens.admin;
    match access {
        Access::Open => true,
        Access::Link => verify(Purpose::Link).is_some(),
        Access::Session => has_bearer(admin) || verify(Purpose::Session).is_some_and(is_signed_in),
        Access::Token => has_bearer(admin),
        Access::Scoped(scope) => [api.tokens.of(scope), admin]
            .into_iter()
            .any(|token| has_bearer(token) || has_password(token)),
    }
}

/// Compares two tokens in constant time.
fn is_same_token(expected: &SecretString, given: &[u8]) -> bool {
    given.ct_eq(expected.expose_secret().as_bytes()).into()
}

fn credentials<'h>(headers: &'h HeaderMap, scheme: &str) -> Option<&'h str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix(scheme)
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    credentials(headers, "Bearer ")
}

fn password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let pair =
        base64::engine::general_purpose::STANDARD.decode(credentials(headers, "Basic ")?).ok()?;
    Some(pair.splitn(2, |byte| *byte == b':').nth(1)?.into())
}
