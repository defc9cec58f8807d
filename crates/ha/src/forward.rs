//! Has the leader answer the API calls that come to a follower.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{HeaderValue, StatusCode, Version, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;

use crate::Replicas;
use crate::listener::Hello;

/// For a change, which waits out the election that follows a crash.
const PATIENCE: Duration = Duration::from_secs(25);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Admin,
    OpenFaas,
    /// Takes the async calls of a replica that stops.
    Calls,
}

pub(crate) type Services = [OnceLock<Router>; 3];

/// On a request that a follower has passed on, which must go no further.
#[derive(Clone)]
struct Relayed;

/// A middleware, for within the check of credentials. With no leader, a request that only reads is answered here.
pub async fn relay(
    State((replicas, service)): State<(Option<Arc<Replicas>>, Service)>,
    request: Request,
    next: Next,
) -> Response {
    let Some(replicas) = replicas else { return next.run(request).await };
    let began = Instant::now();
    let only_reads = request.method().is_safe();
    let is_relayed = request.extensions().get::<Relayed>().is_some();
    while !is_relayed && !replicas.controller.leads() {
        let is_linked = *replicas.is_linked.borrow();
        if let Some(leader) = replicas.leader().filter(|_| is_linked)
            && let Ok(link) = replicas.call(leader, &Hello::Relay(service)).await
        {
            let broken = |_| {
                problem(
                    StatusCode::BAD_GATEWAY,
                    "the leader broke off, and may have carried out the request",
                )
            };
            return pass_on(link, request).await.unwrap_or_else(broken);
        }
        if only_reads && !is_linked {
            break;
        }
        if began.elapsed() > PATIENCE {
            return problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "no replica leads at the moment, so nothing can be changed",
            );
        }
        tokio::time::sleep(RETRY).await;
    }
    let response = next.run(request).await;
    if !only_reads {
        replicas.spread().await;
    }
    response
}

async fn pass_on(
    link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mut request: Request,
) -> hyper::Result<Response> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(link)).await?;
    tokio::spawn(connection);
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("leader"));
    let mut response = sender.send_request(request).await?;
    for of_this_hop in [header::CONNECTION, header::TRANSFER_ENCODING] {
        response.headers_mut().remove(of_this_hop);
    }
    Ok(response.map(Body::new))
}

fn problem(status: StatusCode, error: &str) -> Response {
    (status, Json(serde_json::json!({ "error": error }))).into_response()
}

impl Replicas {
    /// Sends `message` to the leader's `service`, and succeeds if that does.
    pub async fn post(&self, service: Service, message: &impl Serialize) -> Result<(), String> {
        let leader = self.leader().ok_or("no other replica leads")?;
        let body = serde_json::to_vec(message).map_err(|error| error.to_string())?;
        let request =
            Request::post("/").header(header::CONTENT_TYPE, "application/json").body(body.into());
        let request = request.map_err(|error| error.to_string())?;
        let failed = |cause: &dyn std::fmt::Display| format!("the leader at {leader}: {cause}");
        let link =
            self.call(leader, &Hello::Relay(service)).await.map_err(|error| failed(&error))?;
        let status = pass_on(link, request).await.map_err(|error| failed(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(failed(&status)) }
    }

    /// Has `router` answer what followers pass on.
    pub fn offer(&self, service: Service, router: &Router) {
        self.services[service as usize].get_or_init(|| router.clone());
    }

    pub(crate) async fn serve(
        &self,
        service: Service,
        link: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        let Some(router) = self.services[service as usize].get() else { return };
        let answer = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(Relayed);
            // In a task of its own, so that a follower that hangs up cannot leave a change half made.
            let answer = tokio::spawn(router.clone().oneshot(request));
            async { answer.await.map(|Ok(response)| response) }
        });
        let _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(link), answer)
            .await;
    }
}
