//! An API on the gateway's own port, and the ways in which it reaches workloads.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};

use crate::access::AccessLogGuard;
use crate::body::RequestBody;
use crate::downstream::RequestContext;
use crate::limits::STALL_TIMEOUT;
use crate::proxy::{self, OverloadPredicate};
use crate::stats::RequestSummary;
use crate::{Rejection, ResponseBody, Service, headers};

/// The largest body that is kept so that it can be sent again.
const MAX_KEPT: usize = 64 << 10;

#[async_trait]
pub trait Handler: Send + Sync {
    /// `authority` is the host as the request gives it.
    fn claim(&self, authority: &str, path: &str) -> PathMatch;

    async fn answer(
        &self,
        request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> Response<ResponseBody>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathMatch {
    None,
    IfUnrouted,
    /// Before any route, so that no workload can collect the credentials that are meant for the handler.
    Firm,
}

/// Whoever has sent a request to the handler.
#[derive(Clone, Copy)]
pub struct RequestHandle<'c>(pub(crate) &'c RequestContext<'c>);

impl RequestHandle<'_> {
    pub const PATIENCE: Duration = STALL_TIMEOUT;

    /// As if a route had led to `service`. If that has a limit for each instance, a small request that is
    /// `turned_away` goes back to the queue.
    pub async fn forward(
        self,
        service: &Arc<Service>,
        request: Request<Incoming>,
        turned_away: OverloadPredicate,
    ) -> Result<Response<ResponseBody>, Rejection> {
        let (head, body) = request.into_parts();
        let is_small = body.size_hint().exact().is_some_and(|size| size <= MAX_KEPT as u64);
        let body = if is_small && service.has_limit() {
            let whole = tokio::time::timeout(STALL_TIMEOUT, Limited::new(body, MAX_KEPT).collect());
            let Ok(Ok(whole)) = whole.await else { return Err(Rejection::BadRequest) };
            RequestBody::Whole(whole.to_bytes())
        } else {
            RequestBody::streamed(body, false)
        };
        let request = Request::from_parts(head, body).into();
        proxy::forward(self.0, service, request, turned_away)
            .await
            .inspect_err(|why| service.count(*why))
    }

    /// Makes a head fit to be kept and sent on later.
    pub fn add_forwarded_headers(self, head: &mut Parts) {
        headers::prepare_headers(&mut head.headers, self.0);
        headers::detach(&mut head.headers);
    }
}

impl Service {
    /// For a request that has no client.
    pub async fn deliver(
        self: &Arc<Self>,
        request: Request<Bytes>,
        turned_away: OverloadPredicate,
    ) -> Result<Response<ResponseBody>, Rejection> {
        let sent = async {
            let arrival = self.admit_counted(RequestSummary::of(&request))?;
            proxy::dispatch(
                self,
                arrival,
                request.map(RequestBody::Whole).into(),
                None,
                &AccessLogGuard::default(),
                turned_away,
            )
            .await
        };
        let (mut response, exchange) = sent.await.inspect_err(|why| self.count(*why))?;
        headers::detach(response.headers_mut());
        Ok(response.map(|body| ResponseBody::relayed(body, exchange)))
    }
}
