//! Who may call a route.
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

pub(super) const SPENT_LINK: &str =
    "this link has been used or has expired; `wakeline dashboard` prints a new one";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Open,
    /// The code in a sign-in link.
    Link,
    /// A dashboard's session, or the token.
    Session,
    Token,
    /// The token, or the one for this job. That may come as a password: older Traefiks can send one in a
    /// URL, and no header. A browser would repeat a password by itself, so these routes only read.
    Scoped(Scope),
}

pub(super) async fn guard(
    State((api, access)): State<(Arc<Api>, Access)>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let is = |token: &SecretString, given: &[u8]| {
        bool::from(given.ct_eq(token.expose_secret().as_bytes()))
    };
    let has = |token| bearer(headers).is_some_and(|given| is(token, given.as_bytes()));
    let has_password = |token| password(headers).is_some_and(|given| is(token, &given));
    let pass = |purpose| api.sessions.verify(purpose, bearer(headers)?, clock::wall());
    let is_open = |session| !SignOuts::load(&api.controller.secret_store).has(&session);
    let admin = &api.tokens.admin;
    let is_allowed = match access {
        Access::Open => true,
        Access::Link => pass(Purpose::Link).is_some(),
        Access::Session => has(admin) || pass(Purpose::Session).is_some_and(is_open),
        Access::Token => has(admin),
        Access::Scoped(scope) => {
            [api.tokens.of(scope), admin].into_iter().any(|token| has(token) || has_password(token))
        }
    };
    if is_allowed {
        return next.run(request).await;
    }
    let why = match access {
        Access::Link => SPENT_LINK.to_owned(),
        Access::Scoped(scope) => {
            format!("the token is missing or wrong; `wakeline token {}` prints it", scope.name())
        }
        _ => "the admin token is missing or wrong".to_owned(),
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError(StatusCode::UNAUTHORIZED, why))
        .into_response()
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
