//! As much of gRPC as a client needs for calls with one request.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use wakeline_http_client::root_cause;

use crate::address::{self, Address};
use crate::context::ScalerContext;
use crate::net::{self, MAX_ANSWER};
use crate::pool;
use crate::tls::Tls;

/// Finds out a peer that has vanished. gRPC servers by default hang up on a client that pings more often.
const PING_EVERY: Duration = Duration::from_mins(6);
/// A flag, and a length.
const PREFIX: usize = 5;
const CODES: &str = "ok cancelled unknown invalid-argument deadline-exceeded not-found already-exists permission-denied \
    resource-exhausted failed-precondition aborted out-of-range unimplemented internal unavailable data-loss unauthenticated";

#[derive(Hash)]
pub(crate) struct Server {
    pub(crate) address: Address,
    pub(crate) tls: Option<Tls>,
}

pub(crate) struct Channel {
    origin: String,
    sender: http2::SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl pool::Server for Server {
    type Connection = Channel;

    async fn connect(&self, context: &ScalerContext) -> Result<Channel, String> {
        let mut stream = net::dial(&self.address).await?;
        let mut scheme = "http";
        if let Some(tls) = &self.tls {
            stream = tls.secure(context, stream, &self.address.host, Some("h2")).await?;
            scheme = "https";
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_EVERY);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await.map_err(broken)?;
        let origin = format!("{scheme}://{}", self.address);
        Ok(Channel { origin, sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}

impl Channel {
    /// `method` is `package.Service/Method`.
    pub(crate) async fn call<T: Message + Default>(
        &mut self,
        method: &str,
        message: &impl Message,
    ) -> Result<T, String> {
        let mut replies = self.stream(method, message).await?;
        let reply = replies.next().await?.ok_or("the call ended with no reply")?;
        match replies.next::<T>().await? {
            None => Ok(reply),
            Some(_) => Err("the call has more than one reply".into()),
        }
    }

    /// A server sends nothing, not even headers, until it has something to say. So this does not wait.
    pub(crate) async fn stream(
        &mut self,
        method: &str,
        message: &impl Message,
    ) -> Result<Replies, String> {
        let mut body = BytesMut::new();
        body.put_u8(0);
        body.put_u32(message.encoded_len() as u32);
        body.put_slice(&message.encode_to_vec());
        let request = Request::post(format!("{}/{method}", self.origin))
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::TE, "trailers")
            .body(Full::new(body.freeze()));
        self.sender.ready().await.map_err(broken)?;
        let response = self.sender.send_request(request.map_err(|error| error.to_string())?);
        Ok(Replies { source: Source::Awaited(Box::pin(response)), unread: BytesMut::new() })
    }
}

pub(crate) struct Replies {
    source: Source,
    unread: BytesMut,
}

enum Source {
    Awaited(futures_util::future::BoxFuture<'static, hyper::Result<http::Response<Incoming>>>),
    Body(Incoming),
    Ended,
}

impl Replies {
    /// `None` once the call has ended well.
    pub(crate) async fn next<T: Message + Default>(&mut self) -> Result<Option<T>, String> {
        loop {
            if let Some(&[_, a, b, c, d]) = self.unread.first_chunk::<PREFIX>() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if length > MAX_ANSWER {
                    return Err(net::too_large());
                }
                if self.unread.len() >= PREFIX + length {
                    self.unread.advance(PREFIX);
                    let message = T::decode(self.unread.split_to(length));
                    return message
                        .map(Some)
                        .map_err(|_| "the answer is not the message that was expected".into());
                }
            }
            match &mut self.source {
                Source::Ended => return Ok(None),
                Source::Awaited(response) => {
                    let (head, body) = response.await.map_err(broken)?.into_parts();
                    self.source = match verdict(&head.headers) {
                        Some(verdict) => verdict.map(|()| Source::Ended)?,
                        None if head.status.is_success() => Source::Body(body),
                        None => return Err(format!("the server answered {}", head.status)),
                    };
                }
                Source::Body(body) => {
                    let frame = body.frame().await.transpose().map_err(broken)?;
                    if let Some(data) = frame.as_ref().and_then(|frame| frame.data_ref()) {
                        self.unread.put_slice(data);
                        continue;
                    }
                    frame
                        .and_then(|frame| verdict(frame.trailers_ref()?))
                        .ok_or("the answer is not gRPC")??;
                    self.source = Source::Ended;
                }
            }
        }
    }
}

fn verdict(headers: &HeaderMap) -> Option<Result<(), String>> {
    let text = |name| headers.get(name)?.to_str().ok();
    Some(match text("grpc-status")?.parse().ok()? {
        0 => Ok(()),
        code => {
            let name = CODES.split(' ').nth(code).unwrap_or("unknown");
            Err(format!("{name}: {}", address::unescape(text("grpc-message").unwrap_or_default())))
        }
    })
}

fn broken(error: hyper::Error) -> String {
    format!("the connection broke: {}", root_cause(&error))
}
