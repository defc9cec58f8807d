//! Has the leader answer the API calls that come to a follower.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{HeaderValue, StatusCode, Version, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use tower::ServiceExt;
use wakeline_platform::Backoff;

use crate::client::LeaderClient;
use crate::leader::Leader;
use crate::protocol::{Hello, Service};

/// How long a change waits for a leader. It outlasts the election that follows a crash.
const LEADER_TIMEOUT: Duration = Duration::from_secs(25);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const MAX_RETRY: Duration = Duration::from_millis(250);

/// It marks a request that a follower has forwarded, which must go no further.
#[derive(Clone)]
struct Forwarded;

/// The follower's side.
pub(crate) struct Forwarder {
    pub(crate) client: Arc<LeaderClient>,
    pub(crate) leader: Arc<Leader>,
}

impl Forwarder {
    pub(crate) async fn handle(&self, service: Service, request: Request, next: Next) -> Response {
        let deadline = Instant::now() + LEADER_TIMEOUT;
        let mut backoff = Backoff::new(FIRST_RETRY, MAX_RETRY);
        let only_reads = request.method().is_safe();
        let is_forwarded = request.extensions().get::<Forwarded>().is_some();
        while !is_forwarded && !self.leader.leads() {
            let is_connected = *self.client.is_connected.borrow();
            if is_connected
                && let Some(leader) = self.client.leader()
                && let Ok(stream) = self.client.connect(leader, &Hello::Forward(service)).await
            {
                let broken = "the leader broke off, and may have carried out the request";
                return send(stream, request)
                    .await
                    .unwrap_or_else(|_| error_response(StatusCode::BAD_GATEWAY, broken));
            }
            if only_reads && !is_connected {
                break;
            }
            if Instant::now() > deadline {
                let message = "no replica leads at the moment, so nothing can be changed";
                return error_response(StatusCode::SERVICE_UNAVAILABLE, message);
            }
            backoff.wait().await;
        }
        let response = next.run(request).await;
        if !only_reads {
            self.leader.wait_for_followers().await;
        }
        response
    }

    pub(crate) async fn post(
        &self,
        service: Service,
        message: &impl Serialize,
    ) -> Result<(), String> {
        let leader = self.client.leader().ok_or("no other replica leads")?;
        let body = serde_json::to_vec(message).map_err(|error| error.to_string())?;
        let request =
            Request::post("/").header(header::CONTENT_TYPE, "application/json").body(body.into());
        let request = request.map_err(|error| error.to_string())?;
        let failed = |cause: &dyn std::fmt::Display| format!("the leader at {leader}: {cause}");
        let stream = self
            .client
            .connect(leader, &Hello::Forward(service))
            .await
            .map_err(|error| failed(&error))?;
        let status = send(stream, request).await.map_err(|error| failed(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(failed(&status)) }
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mut request: Request,
) -> hyper::Result<Response> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("leader"));
    let mut response = sender.send_request(request).await?;
    for hop_by_hop in [header::CONNECTION, header::TRANSFER_ENCODING] {
        response.headers_mut().remove(hop_by_hop);
    }
    Ok(response.map(Body::new))
}

fn error_response(status: StatusCode, message: &str) -> Response {
    (status, Json(serde_json::json!({ "error": message }))).into_response()
}

/// The leader's side: one router for each [`Service`].
#[derive(Default)]
pub(crate) struct Routers([OnceLock<Router>; 3]);

impl Routers {
    pub(crate) fn set(&self, service: Service, router: &Router) {
        self.0[service as usize].get_or_init(|| router.clone());
    }

    pub(crate) async fn serve(
        &self,
        service: Service,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        let Some(router) = self.0[service as usize].get() else { return };
        let handler = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(Forwarded);
            // It has a task of its own, so that a follower that hangs up cannot leave a change half made.
            let task = tokio::spawn(router.clone().oneshot(request));
            async { task.await.map(|Ok(response)| response) }
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), handler)
            .await;
    }
}
