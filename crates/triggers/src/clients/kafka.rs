//! The six requests of Kafka's protocol that a lag takes, in versions that brokers from 1.0 to 4 all have.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::address::{Address, Login};
use crate::context::ScalerContext;
use crate::net::{self, MAX_ANSWER, Stream};
use crate::pool;
use crate::sasl::{self, Scram};
use crate::tls::Tls;

/// A key and a version.
type Api = (i16, i16);
const LIST_OFFSETS: Api = (2, 1);
const METADATA: Api = (3, 4);
const OFFSET_FETCH: Api = (9, 2);
const FIND_COORDINATOR: Api = (10, 1);
const SASL_HANDSHAKE: Api = (17, 1);
const SASL_AUTHENTICATE: Api = (36, 0);
pub(crate) const MAX_NAME: usize = 255;
const NOT_KAFKA: &str = "the answer is not Kafka's; see whether the port expects TLS";

type Fallible<T> = Result<T, String>;
/// A topic and a number.
pub(crate) type Partition = (String, i32);
pub(crate) type Offsets = BTreeMap<Partition, i64>;

/// How to get in, at any broker.
#[derive(Hash)]
pub(crate) struct Access {
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<(Mechanism, Login)>,
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Mechanism {
    Plain,
    Scram(sasl::Hash),
}

#[derive(Hash)]
pub(crate) struct Broker<'a> {
    pub(crate) address: &'a Address,
    pub(crate) access: &'a Access,
}

impl Broker<'_> {
    pub(crate) async fn coordinator(
        &self,
        context: &ScalerContext,
        group: &str,
    ) -> Fallible<Address> {
        let mut reply =
            self.call(context, FIND_COORDINATOR, Request::default().text(group).byte(0)).await?;
        let _throttle = reply.int()?;
        let code = reply.short()?;
        check(code, format_args!("group {group}"))?;
        let _message = reply.text()?;
        let _node = reply.int()?;
        reply.address()
    }

    /// Every partition of `topics`, with its leader if it has one.
    pub(crate) async fn leaders(
        &self,
        context: &ScalerContext,
        topics: &[&str],
    ) -> Fallible<BTreeMap<Partition, Option<Address>>> {
        // The last byte forbids creating them.
        let request = Request::default().list(topics, |request, topic| request.text(topic)).byte(0);
        let mut reply = self.call(context, METADATA, request).await?;
        let _throttle = reply.int()?;
        let mut brokers = BTreeMap::new();
        let mut leaders = BTreeMap::new();
        for _ in 0..reply.int()? {
            brokers.insert(reply.int()?, reply.address()?);
            let _rack = reply.text()?;
        }
        let _cluster = reply.text()?;
        let _controller = reply.int()?;
        for _ in 0..reply.int()? {
            let code = reply.short()?;
            let topic = reply.name()?;
            let _is_internal = reply.take(1)?;
            check(code, format_args!("topic {topic}"))?;
            for _ in 0..reply.int()? {
                let _code = reply.short()?;
                let number = reply.int()?;
                let leader = reply.int()?;
                leaders.insert((topic.clone(), number), brokers.get(&leader).cloned());
                for _replicas_then_those_in_sync in 0..2 {
                    (0..reply.int()?).try_for_each(|_| reply.int().map(drop))?;
                }
            }
        }
        Ok(leaders)
    }

    /// Of `partitions`, or of all. One with no commit is left out. Only the coordinator knows.
    pub(crate) async fn commits(
        &self,
        context: &ScalerContext,
        group: &str,
        partitions: Option<&[&Partition]>,
    ) -> Fallible<Offsets> {
        let request = match partitions {
            Some(partitions) => Request::default().text(group).by_topic(partitions, Request::int),
            None => Request::default().text(group).int(-1),
        };
        let mut reply = self.call(context, OFFSET_FETCH, request).await?;
        let mut commits = reply.by_topic(|reply| {
            let offset = reply.long()?;
            let _metadata = reply.text()?;
            let code = reply.short()?;
            Ok((code, offset))
        })?;
        check(reply.short()?, format_args!("group {group}"))?;
        commits.retain(|_, offset| *offset >= 0);
        Ok(commits)
    }

    /// Only a partition's leader knows.
    pub(crate) async fn offsets(
        &self,
        context: &ScalerContext,
        partitions: &[&Partition],
        end: End,
    ) -> Fallible<Offsets> {
        let request = Request::default()
            .int(-1)
            .by_topic(partitions, |request, number| request.int(number).long(end as i64));
        self.call(context, LIST_OFFSETS, request).await?.by_topic(|reply| {
            let code = reply.short()?;
            let _time = reply.long()?;
            let offset = reply.long()?;
            Ok((code, offset))
        })
    }

    async fn call(&self, context: &ScalerContext, api: Api, request: Request) -> Fallible<Reply> {
        let request = &request;
        pool::with(context, self, |mut connection| async move {
            connection.call(api, request).await.map(|reply| (connection, reply))
        })
        .await
    }
}

#[derive(Clone, Copy)]
pub(crate) enum End {
    Newest = -1,
    Oldest = -2,
}

pub(crate) struct Connection {
    stream: Stream,
    calls: i32,
}

impl pool::Server for Broker<'_> {
    type Connection = Connection;

    async fn connect(&self, context: &ScalerContext) -> Fallible<Connection> {
        let stream = net::connect(context, self.address, self.access.tls.as_ref()).await?;
        let mut connection = Connection { stream, calls: 0 };
        if let Some((mechanism, login)) = &self.access.sasl {
            connection.log_in(*mechanism, login).await?;
        }
        Ok(connection)
    }
}

impl Connection {
    async fn log_in(&mut self, mechanism: Mechanism, login: &Login) -> Fallible<()> {
        let name = match mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(sasl::Hash::Sha256) => "SCRAM-SHA-256",
            Mechanism::Scram(sasl::Hash::Sha512) => "SCRAM-SHA-512",
        };
        check(self.call(SASL_HANDSHAKE, &Request::default().text(name)).await?.short()?, name)?;
        let Mechanism::Scram(hash) = mechanism else {
            return self.authenticate(&sasl::plain(login)).await.map(drop);
        };
        let scram = Scram::new(hash, login)?;
        let challenge = self.authenticate(&scram.greeting()).await?;
        let (proof, expected) =
            scram.respond(&challenge).ok_or("the broker's SCRAM challenge is not valid")?;
        if self.authenticate(&proof).await? == expected {
            Ok(())
        } else {
            Err("the broker cannot prove that it knows the password".into())
        }
    }

    async fn authenticate(&mut self, message: &str) -> Fallible<String> {
        let request =
            Request::default().list(message.as_bytes(), |request, byte| request.byte(*byte));
        let mut reply = self.call(SASL_AUTHENTICATE, &request).await?;
        check(reply.short()?, "SASL")?;
        let _message = reply.text()?;
        let length = reply.int()?;
        reply.take(length)
    }

    async fn call(&mut self, (key, version): Api, body: &Request) -> Fallible<Reply> {
        self.calls = self.calls.wrapping_add(1);
        let head = Request::default().short(key).short(version).int(self.calls).text("wakeline");
        let size = Request::default().int((head.0.len() + body.0.len()) as i32);
        let exchange = async {
            self.stream.write_all(&[&size.0[..], &head.0, &body.0].concat()).await?;
            self.stream.flush().await?;
            Ok((self.stream.read_u32().await? as usize, self.stream.read_i32().await?))
        };
        let (size, call) = exchange.await.map_err(|error| {
            format!("{}; see whether it expects TLS or SASL", net::broken(error))
        })?;
        if call != self.calls {
            return Err(NOT_KAFKA.into());
        }
        if size > MAX_ANSWER {
            return Err(net::too_large());
        }
        let mut rest = vec![0; size.saturating_sub(4)];
        self.stream.read_exact(&mut rest).await.map_err(net::broken)?;
        Ok(Reply(rest.into()))
    }
}

fn check(code: i16, subject: impl std::fmt::Display) -> Fallible<()> {
    let meaning = match code {
        0 => return Ok(()),
        3 => "it does not exist",
        5 | 6 => "its leader is changing",
        14..=16 => "its coordinator is not ready",
        17 | 24 => "the name is not valid",
        29..=31 => "this user may not describe it",
        33 | 34 => "the broker does not offer it on this port",
        35 => "the broker is older than 1.0",
        58 => "authentication failed",
        _ => "the broker refused",
    };
    Err(format!("{subject}: {meaning} (error {code})"))
}

#[derive(Default)]
struct Request(Vec<u8>);

impl Request {
    fn put(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    fn byte(self, value: u8) -> Self {
        self.put(&[value])
    }

    fn short(self, value: i16) -> Self {
        self.put(&value.to_be_bytes())
    }

    fn int(self, value: i32) -> Self {
        self.put(&value.to_be_bytes())
    }

    fn long(self, value: i64) -> Self {
        self.put(&value.to_be_bytes())
    }

    fn text(self, text: &str) -> Self {
        self.short(text.len() as i16).put(text.as_bytes())
    }

    fn list<T>(self, items: &[T], put: impl Fn(Self, &T) -> Self) -> Self {
        items.iter().fold(self.int(items.len() as i32), put)
    }

    /// `partitions` are in order.
    fn by_topic(self, partitions: &[&Partition], put: impl Fn(Self, i32) -> Self) -> Self {
        let topics: Vec<_> = partitions.chunk_by(|a, b| a.0 == b.0).collect();
        self.list(&topics, |request, own| {
            request.text(&own[0].0).list(own, |request, (_, number)| put(request, *number))
        })
    }
}

/// No length in it is believed before its bytes have been seen.
struct Reply(Bytes);

impl Reply {
    fn short(&mut self) -> Fallible<i16> {
        self.0.try_get_i16().map_err(|_| NOT_KAFKA.into())
    }

    fn int(&mut self) -> Fallible<i32> {
        self.0.try_get_i32().map_err(|_| NOT_KAFKA.into())
    }

    fn long(&mut self) -> Fallible<i64> {
        self.0.try_get_i64().map_err(|_| NOT_KAFKA.into())
    }

    /// A negative length stands for null.
    fn take(&mut self, length: i32) -> Fallible<String> {
        let length = usize::try_from(length).unwrap_or(0);
        let text = String::from_utf8_lossy(self.0.get(..length).ok_or(NOT_KAFKA)?).into_owned();
        self.0.advance(length);
        Ok(text)
    }

    fn text(&mut self) -> Fallible<String> {
        let length = self.short()?;
        self.take(length.into())
    }

    /// It is copied for each partition.
    fn name(&mut self) -> Fallible<String> {
        Some(self.text()?).filter(|name| name.len() <= MAX_NAME).ok_or(NOT_KAFKA.into())
    }

    fn address(&mut self) -> Fallible<Address> {
        Ok(Address { host: self.name()?, port: self.int()?.try_into().map_err(|_| NOT_KAFKA)? })
    }

    /// `entry` reads what follows a partition's number, for its error code and its offset.
    fn by_topic(&mut self, entry: impl Fn(&mut Self) -> Fallible<(i16, i64)>) -> Fallible<Offsets> {
        let mut offsets = Offsets::new();
        for _ in 0..self.int()? {
            let topic = self.name()?;
            for _ in 0..self.int()? {
                let (number, (code, offset)) = (self.int()?, entry(self)?);
                check(code, format_args!("partition {number} of {topic}"))?;
                offsets.insert((topic.clone(), number), offset);
            }
        }
        Ok(offsets)
    }
}
