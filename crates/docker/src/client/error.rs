//! The ways in which a request to the daemon fails.

use std::time::Duration;

use http::StatusCode;
use wakeline_model::DisplayDuration;
use wakeline_platform::EngineError;

use super::endpoint::Endpoint;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot reach Docker at {0}: {1}")]
    Unreachable(Endpoint, String),
    #[error("cannot use Docker at {0}: {1}")]
    Unsupported(Endpoint, String),
    #[error("Docker did not answer within {}", DisplayDuration(*.0))]
    Timeout(Duration),
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error("Docker's answer cannot be read: {0}")]
    InvalidResponse(String),
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(StatusCode::NOT_FOUND, _))
    }

    pub(crate) fn is_missing_network(&self) -> bool {
        matches!(self, Self::Refused(_, message) if message.contains("network") && message.contains("not found"))
    }

    /// Returns whether another change to the object came first.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(StatusCode::CONFLICT, _))
    }

    /// Returns whether the same request may succeed later. A 500 does not count, since the daemon
    /// reports most lasting faults with it. A socket proxy reports an outage with 502 to 504.
    fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(..) | Self::Timeout(_) => true,
            Self::Refused(status, _) => matches!(status.as_u16(), 409 | 429 | 502..=504),
            Self::InvalidResponse(_) | Self::Unsupported(..) => false,
        }
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        if error.is_transient() { Self::transient(error) } else { Self::permanent(error) }
    }
}

#[cfg(test)]
mod tests {
    use wakeline_platform::EngineErrorKind::{Permanent, Transient};

    use super::*;

    #[test]
    fn outages_and_conflicts_are_transient_and_refusals_are_permanent() {
        let refused = |code| Error::Refused(StatusCode::from_u16(code).unwrap(), "no".into());
        for (error, kind) in [
            (Error::Unreachable(Endpoint::Socket("socket".into()), "gone".into()), Transient),
            (Error::Timeout(Duration::from_secs(1)), Transient),
            (refused(409), Transient),
            (refused(503), Transient),
            (refused(403), Permanent),
            (refused(404), Permanent),
            (refused(500), Permanent),
            (Error::InvalidResponse("not JSON".into()), Permanent),
        ] {
            let message = error.to_string();
            assert_eq!(EngineError::from(error), EngineError { kind, message });
        }
    }
}
