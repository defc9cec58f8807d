//! The readiness and busy checks of an instance, and their results.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::{InstanceId, PlatformCheck, Time, Transport};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeSpec {
    pub id: InstanceId,
    pub address: SocketAddr,
    pub ready: Option<ReadyCheck>,
    /// The path that answers 200 while the instance is at work.
    pub busy: Option<Arc<str>>,
    pub transport: Option<Arc<Transport>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadyCheck {
    Connect,
    /// An answer of any kind, or a connection that stays open.
    AnyHttpResponse,
    /// The same without a word of HTTP.
    StaysOpen,
    /// Any answer to a login but that it is too early for one.
    Postgres,
    Http(Arc<str>),
    Platform(Arc<PlatformCheck>),
}

/// What an instance has said about itself. `None` is no answer yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    pub ready: Option<bool>,
    /// Why it is not ready, for people.
    pub failure: Option<ProbeFailure>,
    pub busy: Option<BusyProbe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeFailure {
    Closed(SocketAddr),
    Silent(SocketAddr),
    Status(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusyProbe {
    pub asked: Time,
    pub busy: bool,
}
