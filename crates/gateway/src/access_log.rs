//! The access log, which gets an entry for each request or TCP connection when it ends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Uri, Version};
use parking_lot::Mutex;
use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::clock;

use crate::rejection::Rejection;

/// The receiver of the log's entries. It is called on the gateway's threads, and must not block.
pub type AccessLog = Arc<dyn Fn(Access) + Send + Sync>;

/// One entry of the log.
#[derive(Clone)]
pub struct Access {
    /// The wall-clock time of the arrival.
    pub at: Time,
    pub client: IpAddr,
    /// The request, or `None` for a TCP connection.
    pub request: Option<RequestLine>,
    pub workload: Option<WorkloadId>,
    pub instance: Option<InstanceId>,
    /// The response's status, or `None` if the client left before there was one.
    pub status: Option<u16>,
    pub rejection: Option<Rejection>,
    /// The size of the response's body.
    pub bytes: u64,
    pub held: Duration,
    pub took: Duration,
}

#[derive(Clone)]
pub struct RequestLine {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub host: Option<HeaderValue>,
    pub user_agent: Option<HeaderValue>,
    pub traceparent: Option<HeaderValue>,
}

/// A guard that collects an [`Access`], and logs it when it is dropped. With no log it does
/// nothing.
#[derive(Default)]
pub(crate) struct AccessLogGuard(Option<Box<Fields>>);

struct Fields {
    access: Mutex<Access>,
    began: Time,
    log: AccessLog,
}

/// A timer that adds to the entry's `held` until it is dropped.
pub(crate) struct HoldTimer<'t>(Option<(&'t Fields, Time)>);

impl AccessLogGuard {
    pub(crate) fn begin(log: Option<&AccessLog>, client: IpAddr) -> Self {
        Self(log.cloned().map(|log| {
            let access = Access {
                at: clock::wall(),
                client,
                request: None,
                workload: None,
                instance: None,
                status: None,
                rejection: None,
                bytes: 0,
                held: Duration::ZERO,
                took: Duration::ZERO,
            };
            Box::new(Fields { access: access.into(), began: clock::now(), log })
        }))
    }

    pub(crate) fn record(&self, change: impl FnOnce(&mut Access)) {
        if let Some(fields) = &self.0 {
            change(&mut fields.access.lock());
        }
    }

    pub(crate) fn start_hold_timer(&self) -> HoldTimer<'_> {
        HoldTimer(self.0.as_deref().map(|fields| (fields, clock::now())))
    }
}

impl RequestLine {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let header = |name| request.headers().get(name).cloned();
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            version: request.version(),
            host: header("host"),
            user_agent: header("user-agent"),
            traceparent: header("traceparent"),
        }
    }
}

impl Drop for HoldTimer<'_> {
    fn drop(&mut self) {
        if let Some((fields, since)) = self.0 {
            fields.access.lock().held += clock::now().since(since);
        }
    }
}

impl Drop for Fields {
    fn drop(&mut self) {
        (self.log)(Access {
            took: clock::now().since(self.began),
            ..self.access.get_mut().clone()
        });
    }
}
