//! As much of AMQP 0-9-1 as it takes to ask for the length of a queue.

use bytes::{Buf, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::address::{Address, Login};
use crate::context::ScalerContext;
use crate::net::{self, Stream};
use crate::tls::Tls;
use crate::{pool, sasl};

/// A class, and a method of it.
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
/// Declaring a queue with this flag only looks at it.
const PASSIVE: u8 = 1;
pub(crate) const MAX_NAME: usize = 255;
const NOT_AMQP: &str = "the answer is not AMQP 0-9-1; see whether the port expects TLS";

#[derive(Hash)]
pub(crate) struct Broker {
    pub(crate) address: Address,
    pub(crate) tls: Option<Tls>,
    /// With none, the client's certificate says who it is.
    pub(crate) login: Option<Login>,
    pub(crate) vhost: String,
}

pub(crate) struct Channel(Stream);

impl pool::Server for Broker {
    type Connection = Channel;

    async fn connect(&self, context: &ScalerContext) -> Result<Channel, String> {
        let mut channel = Channel(net::connect(context, &self.address, self.tls.as_ref()).await?);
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
        let (mechanism, response) = self
            .login
            .as_ref()
            .map_or(("EXTERNAL", String::new()), |login| ("PLAIN", sasl::plain(login)));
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
        let frame = offered.unwrap_or(MAX_FRAME).min(MAX_FRAME);
        // One channel, and no heartbeats.
        channel.send(0, TUNE_OK, &[vec![0, 1], frame.to_be_bytes().into(), vec![0, 0]]).await?;
        channel.send(0, OPEN, &[short(&self.vhost), short(""), vec![0]]).await?;
        channel.expect(OPEN_OK).await?;
        channel.send(1, OPEN_CHANNEL, &[short("")]).await?;
        channel.expect(OPEN_CHANNEL_OK).await?;
        Ok(channel)
    }
}

impl Channel {
    /// Those that no consumer has been given.
    pub(crate) async fn ready_messages(&mut self, queue: &str) -> Result<u32, String> {
        self.send(1, DECLARE, &[vec![0, 0], short(queue), vec![PASSIVE], long(&[])]).await?;
        let mut reply = self.expect(DECLARE_OK).await?;
        let count = take_short(&mut reply).and_then(|_name| reply.try_get_u32().ok());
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
        self.0.write_all(bytes).await.and(self.0.flush().await).map_err(net::broken)
    }

    /// Its arguments.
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
            self.0.read_exact(&mut head).await.map_err(net::broken)?;
            let [kind @ (METHOD_FRAME | HEARTBEAT_FRAME), _, _, size @ ..] = head else {
                return Err(NOT_AMQP.into());
            };
            let size @ ..=MAX_FRAME = u32::from_be_bytes(size) else {
                return Err(format!("the answer is larger than {MAX_FRAME} bytes"));
            };
            let mut payload = vec![0; size as usize + 1];
            self.0.read_exact(&mut payload).await.map_err(net::broken)?;
            match (kind, payload.pop()) {
                (METHOD_FRAME, Some(FRAME_END)) => return Ok(payload.into()),
                (_, Some(FRAME_END)) => {}
                _ => return Err(NOT_AMQP.into()),
            }
        }
    }
}

/// `text` is no longer than [`MAX_NAME`].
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
