//! The admin token, and the tokens for programs that have one job.

use clap::ValueEnum;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::data_dir::given_token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    /// Reads /v1/traefik
    Traefik,
    /// Reads /metrics
    Metrics,
    /// Logs faas-cli in to /system/
    Openfaas,
}

impl Scope {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Traefik => "traefik",
            Self::Metrics => "metrics",
            Self::Openfaas => "openfaas",
        }
    }
}

pub(crate) struct Tokens {
    pub(crate) admin: SecretString,
    /// The scoped tokens, in the order of [`Scope`].
    scoped: [SecretString; 3],
}

impl Tokens {
    /// Reads the scoped tokens from the environment. One that is not set is derived from the admin
    /// token, so every peer has the same one, and a new admin token replaces it. A derived token
    /// reveals nothing about the admin token.
    pub(crate) fn new(admin: SecretString) -> anyhow::Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, admin.expose_secret().as_bytes());
        let scoped = |scope: Scope| {
            let variable = format!("WAKELINE_{}_TOKEN", scope.name().to_uppercase());
            let Some(given) = given_token(&variable)? else {
                let derived =
                    hmac::sign(&key, format!("wakeline token {}", scope.name()).as_bytes());
                return Ok(crate::data_dir::hex(&derived.as_ref()[..24]).into());
            };
            anyhow::ensure!(
                given.expose_secret() != admin.expose_secret(),
                "{variable} has to differ from the admin token"
            );
            Ok(given)
        };
        let scoped = [scoped(Scope::Traefik)?, scoped(Scope::Metrics)?, scoped(Scope::Openfaas)?];
        Ok(Self { admin, scoped })
    }

    pub(crate) fn of(&self, scope: Scope) -> &SecretString {
        &self.scoped[scope as usize]
    }
}
