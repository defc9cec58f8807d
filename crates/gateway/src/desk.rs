//! An API on the gateway's own port, and the ways in which it reaches workloads.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};

use crate::access::Trail;
use crate::body::RequestBody;
use crate::client::Visit;
use crate::ledger::Glimpse;
use crate::limits::STALL_TIMEOUT;
use crate::proxy::{self, TurnedAway};
use crate::{AnswerBody, Lane, Rejection, headers};

/// The largest body that is kept so that it can be sent again.
const LARGEST_KEPT: usize = 64 << 10;

#[async_trait]
pub trait Desk: Send + Sync {
    /// `authority` is the host as the request gives it.
    fn claim(&self, authority: &str, path: &str) -> Claim;

    async fn answer(
        &self,
        request: Request<Incoming>,
        visitor: Visitor<'_>,
    ) -> Response<AnswerBody>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    None,
    IfUnrouted,
    /// Before any route, so that no workload can collect the credentials that are meant for the desk.
    Firm,
}

/// Whoever has sent a request to the desk.
#[derive(Clone, Copy)]
pub struct Visitor<'c>(pub(crate) &'c Visit<'c>);

impl Visitor<'_> {
    pub const PATIENCE: Duration = STALL_TIMEOUT;

    /// As if a route had led to `lane`. If that has a limit for each instance, a small request that is
    /// `turned_away` goes back to the queue.
    pub async fn forward(
        self,
        lane: &Arc<Lane>,
        request: Request<Incoming>,
        turned_away: TurnedAway,
    ) -> Result<Response<AnswerBody>, Rejection> {
        let (head, body) = request.into_parts();
        let is_small = body.size_hint().exact().is_some_and(|size| size <= LARGEST_KEPT as u64);
        let body = if is_small && lane.has_limit() {
            let whole =
                tokio::time::timeout(STALL_TIMEOUT, Limited::new(body, LARGEST_KEPT).collect());
            let Ok(Ok(whole)) = whole.await else { return Err(Rejection::BadRequest) };
            RequestBody::Whole(whole.to_bytes())
        } else {
            RequestBody::streamed(body, false)
        };
        let request = Request::from_parts(head, body).into();
        proxy::forward(self.0, lane, request, turned_away).await.inspect_err(|why| lane.count(*why))
    }

    /// Makes a head fit to be kept and sent on later.
    pub fn introduce(self, head: &mut Parts) {
        headers::prepare_headers(&mut head.headers, self.0);
        headers::detach(&mut head.headers);
    }
}

impl Lane {
    /// For a request that has no client.
    pub async fn deliver(
        self: &Arc<Self>,
        request: Request<Bytes>,
        turned_away: TurnedAway,
    ) -> Result<Response<AnswerBody>, Rejection> {
        let sent = async {
            let arrival = self.arrive_as_use(Glimpse::of(&request))?;
            proxy::dispatch(
                self,
                arrival,
                request.map(RequestBody::Whole).into(),
                None,
                &Trail::default(),
                turned_away,
            )
            .await
        };
        let (mut response, exchange) = sent.await.inspect_err(|why| self.count(*why))?;
        headers::detach(response.headers_mut());
        Ok(response.map(|body| AnswerBody::relayed(body, exchange)))
    }
}
