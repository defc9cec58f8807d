//! Calls to the API server, and who goes first.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use http::{Method, Request, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use wakeline_platform::{EngineError, LeaderLease, describe};

/// The name that Wakeline has in `managedFields`.
pub(crate) const MANAGER: &str = "wakeline";
pub(crate) const JSON: &str = "application/json";
const TIMEOUT: Duration = Duration::from_secs(15);
/// In each priority class.
pub(crate) const MAX_CALLS: usize = 8;

pub(crate) struct Api {
    client: kube::Client,
    pub(crate) is_read_only: bool,
    pub(crate) leader_lease: Arc<LeaderLease>,
    priorities: [Semaphore; 4],
    /// How many orders wait or are being carried out.
    orders: watch::Sender<usize>,
}

/// Each has its own connections, so that a backlog in one delays no other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Somebody waits for it.
    Urgent,
    Routine,
    Reading,
    /// For the replicas' own records, which any of them may write.
    Assembly,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    NotFound(String),
    /// It exists already, or has changed meanwhile.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Refused(String),
    #[error("Kubernetes does not answer: {0}")]
    Unanswered(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unanswered(wakeline_http_client::root_cause(&error));
        };
        match (status.code, status.message.trim().to_owned()) {
            (404, message) => Self::NotFound(message),
            (409, message) => Self::Conflict(message),
            (401 | 403, message) => Self::Denied(message),
            (429 | 500.., message) => Self::Unanswered(message),
            (_, message) => Self::Refused(message),
        }
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::permanent(error)
    }
}

/// For a call about something that may have gone meanwhile.
pub(crate) fn unless_gone<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Ok(_) | Err(Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// A permit of one priority class, for as many calls as belong together.
pub(crate) struct Permit<'a> {
    api: &'a Api,
    pub(crate) needs_leader_lease: bool,
    _permit: Option<SemaphorePermit<'a>>,
    _order: Option<Order<'a>>,
}

struct Order<'a>(&'a watch::Sender<usize>);

impl Drop for Order<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Api {
    pub(crate) async fn connect(
        is_read_only: bool,
        leader_lease: Arc<LeaderLease>,
    ) -> Result<Self, EngineError> {
        let unfound = |error: &(dyn std::error::Error + 'static)| {
            EngineError::permanent(format!(
                "there is no usable kubeconfig, and this is no pod: {}",
                describe(error)
            ))
        };
        let mut config = kube::Config::infer().await.map_err(|error| unfound(&error))?;
        // Whoever calls knows better when to try again, and with what.
        config.default_retry = false;
        Ok(Self {
            client: config.try_into().map_err(|error| unfound(&error))?,
            is_read_only,
            leader_lease,
            priorities: [(); 4].map(|()| Semaphore::new(MAX_CALLS)),
            orders: watch::Sender::default(),
        })
    }

    /// That of the kubeconfig's context, or of Wakeline's own pod.
    pub(crate) fn own_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) async fn turn(&self, priority: Priority) -> Permit<'_> {
        let order = matches!(priority, Priority::Urgent | Priority::Routine).then(|| {
            self.orders.send_modify(|count| *count += 1);
            Order(&self.orders)
        });
        Permit {
            api: self,
            needs_leader_lease: priority != Priority::Assembly,
            _permit: self.priorities[priority as usize].acquire().await.ok(),
            _order: order,
        }
    }

    /// For writes that may wait for as long as any order does.
    pub(crate) async fn last_turn(&self) -> Permit<'_> {
        let _ = self.orders.subscribe().wait_for(|count| *count == 0).await;
        Permit { api: self, needs_leader_lease: true, _permit: None, _order: None }
    }

    pub(crate) async fn stream(&self, path: &str, accept: &str) -> Result<Lines, Error> {
        let request = Request::get(path).header(header::ACCEPT, accept).body(Vec::new());
        let request = request.map_err(|error| Error::Refused(error.to_string()))?;
        Ok(Lines(Box::pin(in_time(self.client.request_stream(request)).await?)))
    }
}

async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late = |_| Error::Unanswered(format!("nothing came for {}s", TIMEOUT.as_secs()));
    Ok(tokio::time::timeout(TIMEOUT, call).await.map_err(late)??)
}

impl Permit<'_> {
    pub(crate) async fn read(&self, path: &str, accept: &str) -> Result<String, Error> {
        self.send(Request::get(path).header(header::ACCEPT, accept), Vec::new()).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        parse(&self.read(path, JSON).await?)
    }

    pub(crate) async fn create(&self, collection: &str, object: &Value) -> Result<String, Error> {
        self.write(Method::POST, collection, "", JSON, object).await
    }

    pub(crate) async fn patch(&self, path: &str, change: &Value) -> Result<String, Error> {
        self.write(Method::PATCH, path, "", "application/merge-patch+json", change).await
    }

    /// Merges lists by their keys. Only the built-in kinds take it.
    pub(crate) async fn strategic_patch(
        &self,
        path: &str,
        change: &Value,
    ) -> Result<String, Error> {
        self.write(Method::PATCH, path, "", "application/strategic-merge-patch+json", change).await
    }

    /// Creates it, or replaces all that Wakeline has applied to it before.
    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<String, Error> {
        self.write(Method::PATCH, path, "&force=true", "application/apply-patch+yaml", object).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<(), Error> {
        let options = serde_json::json!({"propagationPolicy": "Background"});
        unless_gone(self.write(Method::DELETE, path, "", JSON, &options).await)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        query: &str,
        media_type: &str,
        body: &Value,
    ) -> Result<String, Error> {
        if self.api.is_read_only {
            return Err(Error::Denied("this Wakeline only reads".into()));
        }
        if self.needs_leader_lease && !self.api.leader_lease.holds() {
            return Err(Error::Conflict("this replica does not lead".into()));
        }
        let request =
            Request::builder().method(method).uri(format!("{path}?fieldManager={MANAGER}{query}"));
        self.send(request.header(header::CONTENT_TYPE, media_type), body.to_string().into()).await
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<String, Error> {
        let request = request.body(body).map_err(|error| Error::Refused(error.to_string()))?;
        in_time(self.api.client.request_text(request)).await
    }
}

/// The error has no part of the text, which may be a Secret's.
pub(crate) fn parse<'t, T: serde::Deserialize<'t>>(text: &'t str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        Error::Refused(format!("an answer cannot be read, at its column {}", error.column()))
    })
}

pub(crate) struct Lines(std::pin::Pin<Box<dyn AsyncBufRead + Send>>);

impl Lines {
    /// A line that is longer than `longest` comes in pieces.
    pub(crate) async fn next(&mut self, longest: u64) -> Result<Option<String>, Error> {
        let mut line = Vec::new();
        let read = (&mut self.0).take(longest).read_until(b'\n', &mut line).await;
        let size = read.map_err(|error| Error::Unanswered(error.to_string()))?;
        Ok((size > 0).then(|| String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).into()))
    }
}
