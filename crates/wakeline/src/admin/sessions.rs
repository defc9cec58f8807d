//! What a browser has in place of the admin token: first a link that works once, and then a session.
//!
//! Both are signed with the token, so every replica knows them, and a new token ends them all.

use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use wakeline_model::Time;

use super::wire::Pass;

const LINKS_KEPT: usize = 100;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Link,
    Session,
}

/// What tells one pass from another: the second at which it expires, and its nonce.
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
    fn life(self) -> Duration {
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
        if unused.len() == LINKS_KEPT {
            unused.pop_front();
        }
        Ok(self.sign(Purpose::Link, unused.push_back_mut(nonce), wall))
    }

    pub(super) fn redeem(&self, link: &str, wall: Time) -> Option<Pass> {
        let Ticket(_, nonce) = self.verify(Purpose::Link, link, wall)?;
        let mut unused = self.unused.lock();
        let place = unused.iter().position(|unused| *unused == nonce)?;
        Some(self.sign(Purpose::Session, &unused.remove(place)?, wall))
    }

    /// `None` unless the pass is genuine and has not expired.
    pub(super) fn verify(&self, purpose: Purpose, pass: &str, wall: Time) -> Option<Ticket> {
        let (nonce, rest) = pass.split_once('.')?;
        let (expires, signature) = rest.split_once('.')?;
        let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
        hmac::verify(&self.key, purpose.signed_text(nonce, expires).as_bytes(), &signature).ok()?;
        Some(Ticket(expires.parse().ok()?, nonce.to_owned()))
            .filter(|ticket| !ticket.has_expired(wall))
    }

    fn sign(&self, purpose: Purpose, nonce: &str, wall: Time) -> Pass {
        let expires = (wall + purpose.life()).timestamp();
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
        let [sessions, replica, stranger] =
            ["token", "token", "other"].map(|token| Sessions::new(&token.into()));
        let link = sessions.link(NOW).unwrap().token;
        let session = sessions.redeem(&link, NOW).unwrap().token;
        let is_good = |at: &Sessions, pass: &str, hours| {
            at.verify(Purpose::Session, pass, NOW + Duration::from_hours(hours)).is_some()
        };
        assert!(is_good(&replica, &session, 11) && !is_good(&replica, &session, 12));
        assert!(!is_good(&stranger, &session, 0) && !is_good(&sessions, &link, 0));
        assert!(!is_good(&sessions, &session.replacen(".18", ".19", 1), 0));
        assert!(sessions.redeem(&session, NOW).is_none());
    }
}
