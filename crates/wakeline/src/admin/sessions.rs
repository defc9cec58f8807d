//! The credentials that a browser has in place of the admin token: first a link that works once,
//! and then a session.
//!
//! Both are signed with the token, so every peer can verify them, and a new token ends them all.

use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use wakeline_model::Time;

use super::wire::Pass;

const MAX_UNUSED_LINKS: usize = 100;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Link,
    Session,
}

/// The identity of a link or a session: the second at which it expires, and its nonce.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(super) struct Ticket(pub(super) i64, pub(super) String);

impl Ticket {
    pub(super) fn has_expired(&self, wall: Time) -> bool {
        wall.timestamp().as_second() >= self.0
    }
}

pub(super) struct Sessions {
    key: hmac::Key,
    /// The nonces of the links that have not been used, oldest first.
    unused: Mutex<VecDeque<String>>,
}

impl Purpose {
    fn lifetime(self) -> Duration {
        match self {
            Self::Link => Duration::from_mins(5),
            Self::Session => Duration::from_hours(12),
        }
    }

    fn signed_text(self, nonce: &str, expires: &str) -> String {
        format!("wakeline pass {} {nonce} {expires}", self as u8)
    }
}

impl Sessions {
    pub(super) fn new(token: &SecretString) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.expose_secret().as_bytes());
        Self { key, unused: Mutex::default() }
    }

    pub(super) fn link(&self, wall: Time) -> Result<Pass, getrandom::Error> {
        let nonce = format!("{:016x}", getrandom::u64()?);
        let mut unused = self.unused.lock();
        if unused.len() == MAX_UNUSED_LINKS {
            unused.pop_front();
        }
        Ok(self.sign(Purpose::Link, unused.push_back_mut(nonce), wall))
    }

    /// Exchanges an unused link for a session.
    pub(super) fn redeem(&self, link: &str, wall: Time) -> Option<Pass> {
        let Ticket(_, nonce) = self.verify(Purpose::Link, link, wall)?;
        let mut unused = self.unused.lock();
        let index = unused.iter().position(|unused| *unused == nonce)?;
        Some(self.sign(Purpose::Session, &unused.remove(index)?, wall))
    }

    /// Returns the ticket of a pass that is correctly signed and has not expired.
    pub(super) fn verify(&self, purpose: Purpose, pass: &str, wall: Time) -> Option<Ticket> {
        let (nonce, rest) = pass.split_once('.')?;
        let (expires, signature) = rest.split_once('.')?;
        let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
        hmac::verify(&self.key, purpose.signed_text(nonce, expires).as_bytes(), &signature).ok()?;
        let ticket = Ticket(expires.parse().ok()?, nonce.to_owned());
        if ticket.has_expired(wall) {
            return None;
        }
        Some(ticket)
    }

    fn sign(&self, purpose: Purpose, nonce: &str, wall: Time) -> Pass {
        let expires = (wall + purpose.lifetime()).timestamp();
        let second = expires.as_second().to_string();
        let signature = hmac::sign(&self.key, purpose.signed_text(nonce, &second).as_bytes());
        Pass { token: format!("{nonce}.{second}.{}", URL_SAFE_NO_PAD.encode(signature)), expires }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time::from_micros(1_800_000_000_000_000);

    #[test]
    fn a_link_works_once_and_for_five_minutes() {
        let sessions = Sessions::new(&"token".into());
        let link = sessions.link(NOW).unwrap().token;
        assert!(sessions.redeem(&link, NOW + Duration::from_mins(5)).is_none());
        assert!(sessions.redeem(&link, NOW + Duration::from_secs(299)).is_some());
        assert!(sessions.redeem(&link, NOW).is_none());
    }

    #[test]
    fn a_session_is_good_wherever_the_token_is_the_same_and_cannot_be_stretched() {
        let [sessions, peer, stranger] =
            ["token", "token", "other"].map(|token| Sessions::new(&token.into()));
        let link = sessions.link(NOW).unwrap().token;
        let session = sessions.redeem(&link, NOW).unwrap().token;
        let is_valid = |verifier: &Sessions, pass: &str, hours| {
            verifier.verify(Purpose::Session, pass, NOW + Duration::from_hours(hours)).is_some()
        };
        assert!(is_valid(&peer, &session, 11) && !is_valid(&peer, &session, 12));
        assert!(!is_valid(&stranger, &session, 0) && !is_valid(&sessions, &link, 0));
        assert!(!is_valid(&sessions, &session.replacen(".18", ".19", 1), 0));
        assert!(sessions.redeem(&session, NOW).is_none());
    }
}
