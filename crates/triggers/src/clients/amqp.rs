//! A minimal AMQP 0-9-1 client, which can only read the length of a queue.

use bytes::{Buf, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::address::{Address, Login};
use crate::auth::sasl;
use crate::clients::net::{self, Stream};
use crate::clients::pool;
use crate::clients::tls::{self, Tls};
use crate::context::ScalerContext;

/// The class id and the method id of a frame.
type Method = (u16, u16);
const START: Method = (10, 10);
const START_OK: Method = (10, 11);
const TUNE: Method = (10, 30);
const TUNE_OK: Method = (10, 31);
const OPEN: Method = (10, 40);
const OPEN_OK: Method = (10, 41);
const CLOSE: Method = (10, 50);
const OPEN_CHANNEL: Method = (20, 10);
const OPEN_CHANNEL_OK: Method = (20, 11);
const CLOSE_CHANNEL: Method = (20, 40);
const DECLARE: Method = (50, 10);
const DECLARE_OK: Method = (50, 11);

const METHOD_FRAME: u8 = 1;
const HEARTBEAT_FRAME: u8 = 8;
const FRAME_END: u8 = 0xce;
const MAX_FRAME: u32 = 128 << 10;
/// Declaring a queue with this flag inspects it, and does not create it.
const PASSIVE: u8 = 1;
pub(crate) const MAX_NAME: usize = 255;
const NOT_AMQP: &str = "the answer is not AMQP 0-9-1; see whether the port expects TLS";

#[derive(Hash)]
pub(crate) struct Broker {
    pub(crate) address: Address,
    pub(crate) tls: Option<Tls>,
    /// Without a login, the client's certificate identifies it.
    pub(crate) login: Option<Login>,
    pub(crate) vhost: String,
}

pub(crate) struct Channel(Stream);

impl pool::Server for Broker {
    type Connection = Channel;

    async fn connect(&self, context: &ScalerContext) -> Result<Channel, String> {
        let mut channel = Channel(tls::connect(context, &self.address, self.tls.as_ref()).await?);
        channel.write(b"AMQP\0\0\x09\x01").await?;
        channel.expect(START).await?;
        // Without this capability, a wrong password only closes the connection.
        let capabilities = long(&[&short("authentication_failure_close")[..], b"t\x01"].concat());
        let properties = [
            short("product"),
            vec![b'S'],
            long(b"Wakeline"),
            short("capabilities"),
            vec![b'F'],
            capabilities,
        ];
        let (mechanism, response) = match &self.login {
            Some(login) => ("PLAIN", sasl::plain(login)),
            None => ("EXTERNAL", String::new()),
        };
        channel
            .send(
                0,
                START_OK,
                &[
                    long(&properties.concat()),
                    short(mechanism),
                    long(response.as_bytes()),
                    short("en_US"),
                ],
            )
            .await?;
        let limits = channel.expect(TUNE).await?;
        let offered =
            limits.get(2..).and_then(|mut rest| rest.try_get_u32().ok()).filter(|size| *size > 0);
        let frame_size = offered.unwrap_or(MAX_FRAME).min(MAX_FRAME);
        // The client asks for one channel and no heartbeats.
        channel
            .send(0, TUNE_OK, &[vec![0, 1], frame_size.to_be_bytes().into(), vec![0, 0]])
            .await?;
        channel.send(0, OPEN, &[short(&self.vhost), short(""), vec![0]]).await?;
        channel.expect(OPEN_OK).await?;
        channel.send(1, OPEN_CHANNEL, &[short("")]).await?;
        channel.expect(OPEN_CHANNEL_OK).await?;
        Ok(channel)
    }
}

impl Channel {
    /// Returns the number of messages that have not been delivered to any consumer.
    pub(crate) async fn ready_messages(&mut self, queue: &str) -> Result<u32, String> {
        self.send(1, DECLARE, &[vec![0, 0], short(queue), vec![PASSIVE], long(&[])]).await?;
        let mut response = self.expect(DECLARE_OK).await?;
        let count = take_short(&mut response).and_then(|_name| response.try_get_u32().ok());
        count.ok_or(NOT_AMQP.into())
    }

    async fn send(
        &mut self,
        channel: u16,
        (class, method): Method,
        fields: &[Vec<u8>],
    ) -> Result<(), String> {
        let payload = [&class.to_be_bytes()[..], &method.to_be_bytes(), &fields.concat()].concat();
        self.write(
            &[&[METHOD_FRAME][..], &channel.to_be_bytes(), &long(&payload), &[FRAME_END]].concat(),
        )
        .await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.0.write_all(bytes).await.and(self.0.flush().await).map_err(net::describe_error)
    }

    /// Reads the next method, which must be `expected`, and returns its arguments.
    async fn expect(&mut self, expected: Method) -> Result<Bytes, String> {
        let mut payload = self.next_method().await?;
        let method = payload.try_get_u16().ok().zip(payload.try_get_u16().ok());
        match method.ok_or(NOT_AMQP)? {
            method if method == expected => Ok(payload),
            CLOSE | CLOSE_CHANNEL => {
                let reason = payload.try_get_u16().ok().and_then(|_code| take_short(&mut payload));
                Err(reason.unwrap_or(NOT_AMQP.into()))
            }
            _ => Err(NOT_AMQP.into()),
        }
    }

    async fn next_method(&mut self) -> Result<Bytes, String> {
        loop {
            let mut head = [0; 7];
            self.0.read_exact(&mut head).await.map_err(net::describe_error)?;
            let [kind @ (METHOD_FRAME | HEARTBEAT_FRAME), _, _, size @ ..] = head else {
                return Err(NOT_AMQP.into());
            };
            let size @ ..=MAX_FRAME = u32::from_be_bytes(size) else {
                return Err(format!("the answer is larger than {MAX_FRAME} bytes"));
            };
            let mut payload = vec![0; size as usize + 1];
            self.0.read_exact(&mut payload).await.map_err(net::describe_error)?;
            match (kind, payload.pop()) {
                (METHOD_FRAME, Some(FRAME_END)) => return Ok(payload.into()),
                (_, Some(FRAME_END)) => {}
                _ => return Err(NOT_AMQP.into()),
            }
        }
    }
}

/// Encodes a short string. `text` must be no longer than [`MAX_NAME`].
fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn take_short(bytes: &mut Bytes) -> Option<String> {
    let length = bytes.try_get_u8().ok()?.into();
    (length <= bytes.len()).then(|| String::from_utf8_lossy(&bytes.split_to(length)).into_owned())
}
