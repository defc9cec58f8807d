//! Calls to Nomad. An agent allows each address 100 connections, so they take turns on a few.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use wakeline_platform::{EngineError, LeaderLease, one_line};

use crate::Connection;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MESSAGE: usize = 1000;
const MAX_ANSWER: usize = 256 << 20;
/// How many connections each has.
const PRIORITIES: [usize; 4] = [2, 2, 2, 1];
pub(crate) const CONNECTIONS: usize = PRIORITIES[0] + PRIORITIES[1] + PRIORITIES[2] + PRIORITIES[3];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) struct Api {
    connection: Connection,
    priorities: [Semaphore; PRIORITIES.len()],
    is_read_only: bool,
    pub(crate) leader_lease: Arc<LeaderLease>,
}

/// Each has connections of its own, so that a wake never queues behind a listing or a slow node.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    Follow,
    Act,
    Node,
    /// For the replicas' own records, which any of them may write.
    Assembly,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A write may or may not have been made.
    #[error("Nomad at {0} does not answer: {1}")]
    Unanswered(String, String),
    #[error("Nomad refuses {0}: the token lacks that right, or is not valid")]
    Denied(String),
    #[error("Nomad says: {1}")]
    Refused(StatusCode, String),
    #[error("Nomad's answer to {0} cannot be read: {1}")]
    Garbled(String, String),
    #[error("{}", wakeline_platform::SHADOW_REFUSAL)]
    ReadOnly,
    #[error("this replica does not lead")]
    NotLeading,
}

impl Error {
    /// Most of Nomad's errors have no status of their own.
    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused(_, text) if text.contains(words))
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.says("Enforcing job modify index")
    }

    pub(crate) fn is_transient(&self) -> bool {
        let of_servers = [
            "No cluster leader",
            "no servers",
            "leadership lost",
            "not the leader",
            "rpc error: EOF",
            "failed to get conn",
        ];
        matches!(self, Self::Unanswered(..) | Self::NotLeading)
            || matches!(self, Self::Refused(status, _) if [429, 502, 503, 504].contains(&status.as_u16()))
            || of_servers.iter().any(|words| self.says(words))
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::permanent(error)
    }
}

/// For one segment of a path, or one value in a query.
pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

impl Api {
    pub(crate) fn new(
        connection: Connection,
        is_read_only: bool,
        leader_lease: Arc<LeaderLease>,
    ) -> Self {
        Self { connection, priorities: PRIORITIES.map(Semaphore::new), leader_lease, is_read_only }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub(crate) fn on<'a>(&'a self, priority: Priority, namespace: &'a str) -> Caller<'a> {
        Caller {
            api: self,
            priority,
            namespace,
            needs_leader_lease: !matches!(priority, Priority::Assembly),
        }
    }
}

/// A `path` is below `/v1/`, and may have a query.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    api: &'a Api,
    priority: Priority,
    namespace: &'a str,
    pub(crate) needs_leader_lease: bool,
}

impl Caller<'_> {
    /// Go writes `null` for whatever is empty. Here that reads as absent.
    pub(crate) async fn get<T: DeserializeOwned>(self, path: &str) -> Result<T, Error> {
        let mut answer = self.get_verbatim(path).await?;
        drop_nulls(&mut answer);
        serde_json::from_value(answer).map_err(|error| garbled(path, &error))
    }

    pub(crate) async fn get_verbatim<T: DeserializeOwned>(self, path: &str) -> Result<T, Error> {
        let answer = self.call(Method::GET, path, Bytes::new()).await?;
        serde_json::from_slice(&answer).map_err(|error| garbled(path, &error))
    }

    pub(crate) async fn put(self, path: &str, body: &Value) -> Result<Value, Error> {
        let answer = self.call(Method::PUT, path, body.to_string().into()).await?;
        Ok(serde_json::from_slice(&answer).unwrap_or_default())
    }

    pub(crate) async fn delete(self, path: &str) -> Result<(), Error> {
        self.call(Method::DELETE, path, Bytes::new()).await.map(drop).if_found().map(drop)
    }

    /// It has a connection to itself for as long as the body is kept.
    pub(crate) async fn stream(self, path: &str, patience: Duration) -> Result<Incoming, Error> {
        let request = self.request(Method::GET, path, Bytes::new())?;
        let answer = self.api.connection.streams.send(request, patience).await;
        let (head, body) = answer.map_err(|error| self.unanswered(error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let text = tokio::time::timeout(TIMEOUT, Limited::new(body, MAX_MESSAGE).collect()).await;
        let text = text.ok().and_then(Result::ok).unwrap_or_default().to_bytes();
        Err(refusal(&Method::GET, path, head.status, &text))
    }

    pub(crate) async fn call(
        self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Bytes, Error> {
        if self.api.is_read_only && method != Method::GET {
            return Err(Error::ReadOnly);
        }
        let _turn = self.api.priorities[self.priority as usize].acquire().await;
        if method != Method::GET && self.needs_leader_lease && !self.api.leader_lease.holds() {
            return Err(Error::NotLeading);
        }
        let request = self.request(method.clone(), path, body)?;
        let answer = self.api.connection.client.fetch(request, TIMEOUT, MAX_ANSWER).await;
        let (head, body) = answer.map_err(|error| self.unanswered(error))?.into_parts();
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(refusal(&method, path, head.status, &body))
        }
    }

    fn request(self, method: Method, path: &str, body: Bytes) -> Result<Request<Bytes>, Error> {
        let connection = &self.api.connection;
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("namespace", self.namespace);
        query.extend_pairs(connection.region.iter().map(|region| ("region", region)));
        let joint = if path.contains('?') { '&' } else { '?' };
        let url = format!("{}/v1/{path}{joint}{}", connection.base, query.finish());
        let request = Request::builder().method(method).uri(url).body(body);
        let mut request =
            request.map_err(|error| Error::Refused(StatusCode::BAD_REQUEST, error.to_string()))?;
        *request.headers_mut() = connection.headers();
        Ok(request)
    }

    fn unanswered(self, cause: impl ToString) -> Error {
        Error::Unanswered(self.api.connection.address.clone(), cause.to_string())
    }
}

pub(crate) trait IfFound<T> {
    /// Makes a 404 `None`.
    fn if_found(self) -> Result<Option<T>, Error>;
}

impl<T> IfFound<T> for Result<T, Error> {
    fn if_found(self) -> Result<Option<T>, Error> {
        match self {
            Err(Error::Refused(StatusCode::NOT_FOUND, _)) => Ok(None),
            other => other.map(Some),
        }
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn route(path: &str) -> String {
    format!("/v1/{}", path.split('?').next().unwrap_or_default())
}

fn refusal(method: &Method, path: &str, status: StatusCode, text: &[u8]) -> Error {
    match status {
        StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => {
            Error::Denied(format!("{method} {}", route(path)))
        }
        _ => Error::Refused(status, one_line(&String::from_utf8_lossy(text))),
    }
}

/// The parser's own words may quote a secret.
pub(crate) fn garbled(path: &str, error: &serde_json::Error) -> Error {
    let cause = if error.is_data() { "it has another shape" } else { "it is not JSON" };
    Error::Garbled(route(path), cause.into())
}
