//! The ways in which a call to the API server fails.

use std::time::Duration;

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
    /// The server no longer has the version that a list or a watch was to go on from.
    #[error("the cluster is being read again: {0}")]
    Expired(String),
    /// The server cannot be reached, is overloaded, or has failed.
    #[error("Kubernetes does not answer: {cause}")]
    Unavailable { cause: String, retry_after: Duration },
}

impl Error {
    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable { cause: cause.to_string(), retry_after: Duration::ZERO }
    }

    /// Returns whether the same call may succeed later, with nothing changed by the user.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::Expired(_) | Self::Unavailable { .. })
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            error => Self::unavailable(wakeline_http_client::root_cause(&error)),
        }
    }
}

impl From<kube::core::Status> for Error {
    fn from(status: kube::core::Status) -> Self {
        let message = status.message.trim().to_owned();
        match status.code {
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            401 | 403 => Self::Denied(message),
            410 => Self::Expired(message),
            // The cluster has been restored from a back-up.
            504 if message.contains("Too large resource version") => Self::Expired(message),
            429 | 500.. => {
                let seconds = status.details.map_or(0, |details| details.retry_after_seconds);
                Self::Unavailable {
                    cause: message,
                    retry_after: Duration::from_secs(seconds.into()),
                }
            }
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
