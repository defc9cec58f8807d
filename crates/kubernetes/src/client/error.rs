//! The ways in which a call to the API server fails.

use wakeline_platform::EngineError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    NotFound(String),
    /// The object exists already or has changed meanwhile, or this peer is no longer the leader.
    #[error("{0}")]
    Conflict(String),
    /// Wakeline lacks the permission.
    #[error("{0}")]
    Denied(String),
    /// The request is invalid, or its response cannot be parsed.
    #[error("{0}")]
    Refused(String),
    /// The server cannot be reached, is overloaded, or has failed.
    #[error("Kubernetes does not answer: {0}")]
    Unavailable(String),
}

impl Error {
    /// Returns whether the same call may succeed later, with nothing changed by the user.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::Unavailable(_))
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unavailable(wakeline_http_client::root_cause(&error));
        };
        let message = status.message.trim().to_owned();
        match status.code {
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            401 | 403 => Self::Denied(message),
            429 | 500.. => Self::Unavailable(message),
            _ => Self::Refused(message),
        }
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        if error.is_transient() { Self::transient(error) } else { Self::permanent(error) }
    }
}

/// Treats a missing object as a success, for a call about one that may have been deleted meanwhile.
pub(crate) fn ignore_not_found<T>(result: Result<T, Error>) -> Result<(), Error> {
    match result {
        Ok(_) | Err(Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
