//! The logins that may manage functions.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, header};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: SecretString,
}

impl Login {
    /// Returns whether an `Authorization` value has this login, or its password as a bearer token.
    fn accepts(&self, authorization: &str) -> bool {
        let password = self.password.expose_secret();
        match authorization.split_once(' ') {
            Some((scheme, credentials)) if scheme.eq_ignore_ascii_case("basic") => {
                STANDARD.decode(credentials.trim()).is_ok_and(|credentials| {
                    credentials.ct_eq(format!("{}:{password}", self.user).as_bytes()).into()
                })
            }
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                token.as_bytes().ct_eq(password.as_bytes()).into()
            }
            _ => false,
        }
    }
}

pub(crate) fn is_logged_in(logins: &[Login], request: &HeaderMap) -> bool {
    let given = request.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    given.is_some_and(|given| logins.iter().any(|login| login.accepts(given)))
}
