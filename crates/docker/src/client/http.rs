//! Requests to the daemon, and the streams in which it responds.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio_util::io::InspectWriter;
use wakeline_platform::one_line;

use super::endpoint::Endpoint;
use super::error::Error;
use super::version::{ApiVersion, Version};

/// The time limit of one request. A stop adds its grace period to it.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_RESPONSE_BYTES: usize = 32 << 20;
const MAX_LINE_BYTES: usize = 1 << 20;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// An HTTP client for one daemon. It opens a connection for each request, since a local one costs
/// little and none can then be stale.
pub(crate) struct Client {
    pub(crate) endpoint: Endpoint,
    /// This is `None` until the daemon has first responded.
    dialect: Mutex<Option<Dialect>>,
}

#[derive(Clone, Copy)]
struct Dialect {
    version: ApiVersion,
    is_podman: bool,
}

impl Client {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, dialect: Mutex::default() }
    }

    /// Chooses the version of later requests. The daemon may have been upgraded since the last call.
    pub(crate) async fn negotiate(&self) -> Result<(), Error> {
        let offered: Version = self.unversioned(Method::GET, "/version").read_json().await?;
        let version =
            offered.negotiate().map_err(|why| Error::Unsupported(self.endpoint.clone(), why))?;
        *self.dialect.lock() = Some(Dialect { version, is_podman: offered.is_podman() });
        Ok(())
    }

    pub(crate) fn is_podman(&self) -> bool {
        self.dialect.lock().is_some_and(|dialect| dialect.is_podman)
    }

    /// Returns the address that the endpoint leads to, if that is not one of this machine's.
    pub(crate) async fn foreign_address(&self) -> Result<Option<IpAddr>, Error> {
        let Endpoint::Tcp(address) = &self.endpoint else { return Ok(None) };
        let find = async {
            let stream = TcpStream::connect(address).await?;
            let (own, peer) = (stream.local_addr()?.ip(), stream.peer_addr()?.ip());
            std::io::Result::Ok((peer != own && !peer.is_loopback()).then_some(peer))
        };
        with_timeout(REQUEST_TIMEOUT, async {
            find.await.map_err(|error| self.unreachable(&error))
        })
        .await
    }

    pub(crate) fn request(&self, method: Method, path: impl fmt::Display) -> RequestBuilder<'_> {
        let dialect = *self.dialect.lock();
        match dialect {
            Some(Dialect { version, .. }) => {
                self.unversioned(method, &format!("/v{version}{path}"))
            }
            None => self.unversioned(method, &path.to_string()),
        }
    }

    /// Begins a request to the part of the API that only Podman has.
    pub(crate) fn get_from_podman(&self, path: impl fmt::Display) -> RequestBuilder<'_> {
        self.unversioned(Method::GET, &format!("/v4.0.0/libpod{path}"))
    }

    fn unversioned(&self, method: Method, path: &str) -> RequestBuilder<'_> {
        let head = Request::builder().method(method).uri(path).header(header::HOST, "docker");
        RequestBuilder {
            client: self,
            head,
            body: Bytes::new(),
            timeout: REQUEST_TIMEOUT,
            sent: None,
        }
    }

    pub(crate) fn get(&self, path: impl fmt::Display) -> RequestBuilder<'_> {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: impl fmt::Display) -> RequestBuilder<'_> {
        self.request(Method::POST, path)
    }

    pub(crate) fn delete(&self, path: impl fmt::Display) -> RequestBuilder<'_> {
        self.request(Method::DELETE, path)
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable(self.endpoint.clone(), wakeline_platform::describe(error))
    }

    async fn connect(&self) -> std::io::Result<Box<dyn Stream>> {
        Ok(match &self.endpoint {
            Endpoint::Socket(path) => Box::new(UnixStream::connect(path).await?),
            Endpoint::Tcp(address) => Box::new(TcpStream::connect(address).await?),
        })
    }

    async fn round_trip(
        &self,
        request: Request<Full<Bytes>>,
        mut sent: Option<oneshot::Sender<()>>,
    ) -> Result<Response<Incoming>, Error> {
        let stream = self.connect().await.map_err(|error| self.unreachable(&error))?;
        let stream = InspectWriter::new(stream, move |_: &[u8]| {
            if let Some(sent) = sent.take() {
                let _ = sent.send(());
            }
        });
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| self.unreachable(&error))?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|error| self.unreachable(&error))
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes, Error> {
        match Limited::new(body, MAX_RESPONSE_BYTES).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<hyper::Error>() => Err(self.unreachable(&*error)),
            Err(error) => Err(Error::InvalidResponse(error.to_string())),
        }
    }
}

pub(crate) struct RequestBuilder<'c> {
    client: &'c Client,
    head: http::request::Builder,
    body: Bytes,
    timeout: Duration,
    sent: Option<oneshot::Sender<()>>,
}

impl<'c> RequestBuilder<'c> {
    pub(crate) fn header(self, name: &'static str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    pub(crate) fn body(self, media_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self.header("content-type", media_type) }
    }

    pub(crate) fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub(crate) fn extend_timeout(self, extra: Duration) -> Self {
        Self { timeout: REQUEST_TIMEOUT + extra, ..self }
    }

    /// Signals `sent` at the first write to the socket, which holds all of a request that has no
    /// body. If the request fails before that, `sent` is dropped.
    pub(crate) fn notify_sent(self, sent: oneshot::Sender<()>) -> Self {
        Self { sent: Some(sent), ..self }
    }

    /// Sends the request, and discards the body of the response.
    pub(crate) async fn send(self) -> Result<(), Error> {
        self.read_bytes().await.map(drop)
    }

    pub(crate) async fn read_bytes(self) -> Result<Bytes, Error> {
        let client = self.client;
        with_timeout(self.timeout, async { client.collect(self.open().await?).await }).await
    }

    pub(crate) async fn read_json<T: DeserializeOwned>(self) -> Result<T, Error> {
        parse(&self.read_bytes().await?)
    }

    /// Returns the response as a stream. The timeout covers only its head.
    pub(crate) async fn read_lines(self) -> Result<JsonLines<'c>, Error> {
        let client = self.client;
        let body = with_timeout(self.timeout, self.open()).await?;
        Ok(JsonLines { client, body, buffer: BytesMut::new() })
    }

    async fn open(self) -> Result<Incoming, Error> {
        let Self { client, head, body, sent, .. } = self;
        let request = head
            .body(Full::new(body))
            .map_err(|error| Error::Refused(StatusCode::BAD_REQUEST, error.to_string()))?;
        let (head, body) = client.round_trip(request, sent).await?.into_parts();
        // "Not modified" means that the container is in the requested state already.
        if head.status.is_success() || head.status == StatusCode::NOT_MODIFIED {
            return Ok(body);
        }
        let body: Value = serde_json::from_slice(&client.collect(body).await?).unwrap_or_default();
        let message = match body["message"].as_str() {
            Some(message) => one_line(message),
            None => format!("Docker answered {}", head.status),
        };
        Err(Error::Refused(head.status, message))
    }
}

/// A stream with one JSON value on each line.
pub(crate) struct JsonLines<'c> {
    client: &'c Client,
    body: Incoming,
    buffer: BytesMut,
}

impl JsonLines<'_> {
    /// Returns the next value, or `None` at the end of the stream. It is safe to cancel.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return parse(&self.buffer.split_to(end + 1)).map(Some);
            }
            if self.buffer.len() > MAX_LINE_BYTES {
                return Err(Error::InvalidResponse("a line is too long".into()));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let frame = frame.map_err(|error| self.client.unreachable(&error))?;
            if let Some(data) = frame.data_ref() {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}

/// Splits the output of a container that has no terminal. Each frame has a header of eight bytes,
/// of which the last four are its length.
pub(crate) fn frames(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some(([_, _, _, _, length @ ..], body)) = rest.split_first_chunk::<8>()
        && let Some((frame, next)) = body.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        frames.push(frame);
        rest = next;
    }
    frames
}

pub(super) async fn with_timeout<T>(
    timeout: Duration,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(timeout, request).await.unwrap_or(Err(Error::Timeout(timeout)))
}

/// Encodes a user's text for a path or a query.
pub(crate) fn url_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Encodes the name of an image, whose slashes stay, for a path.
pub(crate) fn path_encode(name: &str) -> String {
    url_encode(name).replace("%2F", "/")
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::InvalidResponse(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_signals_that_it_is_sent_before_any_response() {
        let silent_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Client::new(Endpoint::Tcp(silent_server.local_addr().unwrap().to_string()));
        let (notify_sent, sent) = oneshot::channel();
        tokio::select! {
            result = client.post("/stop").notify_sent(notify_sent).send() => panic!("{result:?}"),
            signal = sent => assert_eq!(signal, Ok(())),
        }
    }

    #[test]
    fn output_is_split_into_frames_and_a_partial_one_is_dropped() {
        let output = b"\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01c\x01\0\0\0\0\0\0\x09d";
        assert_eq!(frames(output), [&b"ab"[..], &b"c"[..]]);
    }
}
