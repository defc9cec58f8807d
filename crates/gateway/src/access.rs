//! What is told of each request or TCP connection, once it is over.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Uri, Version};
use parking_lot::Mutex;
use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::clock;

use crate::{Gateway, Rejection};

#[derive(Clone)]
pub struct Access {
    /// Its arrival, by the calendar.
    pub at: Time,
    pub client: IpAddr,
    /// `None` for a TCP connection.
    pub request: Option<RequestLine>,
    pub workload: Option<WorkloadId>,
    pub instance: Option<InstanceId>,
    /// `None` if the client left before there was one.
    pub status: Option<u16>,
    pub rejection: Option<Rejection>,
    /// Of the answer's body.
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

/// Gathers an [`Access`], and hands it in when it is dropped. With no log it does nothing.
#[derive(Default)]
pub(crate) struct AccessLogGuard(Option<Box<Fields>>);

struct Fields {
    access: Mutex<Access>,
    began: Time,
    log: Arc<dyn Fn(Access) + Send + Sync>,
}

/// Counts as held until it is dropped.
pub(crate) struct HoldTimer<'t>(Option<(&'t Fields, Time)>);

impl AccessLogGuard {
    pub(crate) fn begin(gateway: &Gateway, client: IpAddr) -> Self {
        Self(gateway.settings.access_log.clone().map(|log| {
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

    pub(crate) fn note(&self, change: impl FnOnce(&mut Access)) {
        if let Some(notes) = &self.0 {
            change(&mut notes.access.lock());
        }
    }

    pub(crate) fn holding(&self) -> HoldTimer<'_> {
        HoldTimer(self.0.as_deref().map(|notes| (notes, clock::now())))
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
        if let Some((notes, since)) = self.0 {
            notes.access.lock().held += clock::now().since(since);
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
