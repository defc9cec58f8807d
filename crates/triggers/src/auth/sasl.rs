//! The client's side of SASL PLAIN and SCRAM (RFC 4616 and 5802).

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2, rand};

use crate::address::Login;

/// Kafka's own limit. Without one, a server could keep a thread busy for hours.
const MAX_ROUNDS: u32 = 16_384;

pub(crate) fn plain(Login { user, password }: &Login) -> String {
    format!("\0{user}\0{password}")
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

pub(crate) struct Scram<'a> {
    hash: Hash,
    login: &'a Login,
    nonce: String,
}

impl<'a> Scram<'a> {
    pub(crate) fn new(hash: Hash, login: &'a Login) -> Result<Self, String> {
        let random = rand::generate::<[u8; 18]>(&rand::SystemRandom::new());
        let nonce = BASE64_STANDARD
            .encode(random.map_err(|_| "the system has no random numbers")?.expose());
        Ok(Self { hash, login, nonce })
    }

    pub(crate) fn greeting(&self) -> String {
        format!("n,,n={},r={}", self.login.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    /// The reply to the server's challenge, and what a server that knows the password says then.
    pub(crate) fn respond(&self, challenge: &str) -> Option<(String, String)> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64_STANDARD.decode(field("s=")?).ok()?;
        let rounds =
            field("i=")?.parse().ok().filter(|rounds: &NonZeroU32| rounds.get() <= MAX_ROUNDS)?;
        let (derivation, mac) = match self.hash {
            Hash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            Hash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, rounds, &salt, self.login.password.as_bytes(), &mut salted);

        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.greeting().strip_prefix("n,,")?);
        let key = sign(&salted, "Client Key");
        let signature =
            sign(digest::digest(mac.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> =
            key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let expected = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{unproven},p={}", BASE64_STANDARD.encode(proof)),
            format!("v={}", BASE64_STANDARD.encode(expected)),
        ))
    }
}
