//! HTTP to the daemon. Paths have no version, so each daemon answers in its own; every field that is
//! read here has been the same since Docker 20.10.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use wakeline_model::DisplayDuration;
use wakeline_platform::{EngineError, one_line};

/// For one call. A stop gets its own timeout on top.
pub(crate) const PATIENCE: Duration = Duration::from_secs(25);
const MAX_ANSWER: usize = 32 << 20;
const MAX_LINE: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Endpoint {
    Socket(PathBuf),
    /// A host and a port, with no TLS: a socket proxy, for one.
    Tcp(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot reach Docker at {0}: {1}")]
    Unreachable(Endpoint, String),
    #[error("Docker did not answer within {}", DisplayDuration(*.0))]
    Timeout(Duration),
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error("Docker's answer cannot be read: {0}")]
    Garbled(String),
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(StatusCode::NOT_FOUND, _))
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::permanent(error)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
        }
    }
}

impl Endpoint {
    /// `DOCKER_HOST`, or else the first of the usual sockets that exists.
    pub fn from_environment() -> Result<Self, &'static str> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let Some(host) = variable("DOCKER_HOST") else {
            let usual = PathBuf::from("/var/run/docker.sock");
            let under = |name, path| Some(PathBuf::from(variable(name)?).join(path));
            let sockets = [
                Some(usual.clone()),
                under("XDG_RUNTIME_DIR", "docker.sock"),
                under("HOME", ".docker/run/docker.sock"),
                under("XDG_RUNTIME_DIR", "podman/podman.sock"),
                Some("/run/podman/podman.sock".into()),
            ];
            return Ok(Self::Socket(
                sockets.into_iter().flatten().find(|path| path.exists()).unwrap_or(usual),
            ));
        };
        match host.split_once("://") {
            Some(("unix", path)) => Ok(Self::Socket(path.into())),
            Some(("tcp", address))
                if variable("DOCKER_TLS_VERIFY").is_none() && !address.contains('@') =>
            {
                let address = address.trim_end_matches('/');
                let has_port =
                    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                Ok(Self::Tcp(if has_port { address.to_owned() } else { format!("{address}:2375") }))
            }
            _ => Err("DOCKER_HOST must be unix://PATH, or tcp://HOST:PORT without TLS"),
        }
    }

    pub(crate) fn call(&self, method: Method, path: impl fmt::Display) -> Call<'_> {
        let request =
            Request::builder().method(method).uri(path.to_string()).header(header::HOST, "docker");
        Call { endpoint: self, request, body: Bytes::new(), patience: PATIENCE }
    }

    pub(crate) fn get(&self, path: impl fmt::Display) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub(crate) fn post(&self, path: impl fmt::Display) -> Call<'_> {
        self.call(Method::POST, path)
    }

    fn broke(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable(self.clone(), wakeline_platform::describe(error))
    }

    /// A connection for each call, since a local one costs little and none can then be stale.
    async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<http::Response<Incoming>, Error> {
        trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
        impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
        let stream = match self {
            Self::Socket(path) => {
                UnixStream::connect(path).await.map(|stream| Box::new(stream) as Box<dyn Stream>)
            }
            Self::Tcp(address) => {
                TcpStream::connect(address).await.map(|stream| Box::new(stream) as Box<dyn Stream>)
            }
        };
        let stream = TokioIo::new(stream.map_err(|error| self.broke(&error))?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream)
            .await
            .map_err(|error| self.broke(&error))?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|error| self.broke(&error))
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes, Error> {
        match Limited::new(body, MAX_ANSWER).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<hyper::Error>() => Err(self.broke(&*error)),
            Err(error) => Err(Error::Garbled(error.to_string())),
        }
    }
}

pub(crate) struct Call<'e> {
    endpoint: &'e Endpoint,
    request: http::request::Builder,
    body: Bytes,
    patience: Duration,
}

impl<'e> Call<'e> {
    pub(crate) fn header(self, name: &'static str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }

    pub(crate) fn body(self, media_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self.header("content-type", media_type) }
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub(crate) fn allowing(self, longer: Duration) -> Self {
        Self { patience: PATIENCE + longer, ..self }
    }

    /// "Not modified" is success: the container is already as it was told to be.
    async fn open(self) -> Result<Incoming, Error> {
        let Self { endpoint, request, body, .. } = self;
        let request = request
            .body(Full::new(body))
            .map_err(|error| Error::Refused(StatusCode::BAD_REQUEST, error.to_string()))?;
        let (head, body) = endpoint.exchange(request).await?.into_parts();
        if head.status.is_success() || head.status == StatusCode::NOT_MODIFIED {
            return Ok(body);
        }
        let said = serde_json::from_slice::<serde_json::Value>(&endpoint.collect(body).await?)
            .unwrap_or_default();
        let message = said["message"]
            .as_str()
            .map_or_else(|| format!("Docker answered {}", head.status), one_line);
        Err(Error::Refused(head.status, message))
    }

    pub(crate) async fn bytes(self) -> Result<Bytes, Error> {
        let endpoint = self.endpoint;
        let patience = self.patience;
        within(patience, async { endpoint.collect(self.open().await?).await }).await
    }

    pub(crate) async fn done(self) -> Result<(), Error> {
        self.bytes().await.map(drop)
    }

    pub(crate) async fn read<T: DeserializeOwned>(self) -> Result<T, Error> {
        parse(&self.bytes().await?)
    }

    pub(crate) async fn stream(self) -> Result<Lines<'e>, Error> {
        let endpoint = self.endpoint;
        let patience = self.patience;
        Ok(Lines { endpoint, body: within(patience, self.open()).await?, unread: BytesMut::new() })
    }
}

/// A stream with one JSON value on each line.
pub(crate) struct Lines<'e> {
    endpoint: &'e Endpoint,
    body: Incoming,
    unread: BytesMut,
}

impl Lines<'_> {
    /// Safe to cancel.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        loop {
            match self.unread.iter().position(|byte| *byte == b'\n') {
                Some(end) => return parse(&self.unread.split_to(end + 1)).map(Some),
                None if self.unread.len() > MAX_LINE => {
                    return Err(Error::Garbled("a line is too long".into()));
                }
                None => {}
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread
                .extend(frame.map_err(|error| self.endpoint.broke(&error))?.into_data().ok());
        }
    }
}

pub(crate) async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(patience, call).await.unwrap_or(Err(Error::Timeout(patience)))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::Garbled(error.to_string()))
}

/// For users' text in a path or a query.
pub(crate) fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
