//! The admin port: its API, its dashboard and its metrics.

mod access;
mod dashboard;
mod handlers;
mod metrics;
mod platform;
mod routes;
mod secure;
mod sessions;
mod sign_outs;
mod tokens;
mod views;
pub(crate) mod wire;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use parking_lot::Mutex;
use wakeline_controller::{Controller, Error};
use wakeline_gateway::Certificates;
use wakeline_ha::{Replicas, Service};
use wakeline_openfaas::FunctionIndex;

pub(crate) use self::platform::PlatformView;
use self::sessions::Sessions;
pub(crate) use self::tokens::{Scope, Tokens};

pub(crate) const IN_SHADOW: &str =
    "in shadow, Wakeline changes nothing, and cannot see HTTP requests that do not pass through it";

pub(crate) struct Api {
    controller: Arc<Controller>,
    functions: Arc<FunctionIndex>,
    pub(crate) tokens: Tokens,
    passes: Sessions,
    /// Held while the list of ended sessions is changed.
    signing_out: tokio::sync::Mutex<()>,
    /// Where the gateway listens.
    listen: SocketAddr,
    ready: AtomicBool,
    /// A line for each watched file whose last edit was refused.
    pub(crate) refused_files: Arc<Mutex<Vec<String>>>,
    platform: Option<PlatformView>,
    replicas: Option<Arc<Replicas>>,
}

impl Api {
    pub(crate) fn new(
        controller: Arc<Controller>,
        functions: Arc<FunctionIndex>,
        tokens: Tokens,
        listen: SocketAddr,
        platform: Option<PlatformView>,
        replicas: Option<Arc<Replicas>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            controller,
            functions,
            passes: Sessions::new(&tokens.admin),
            tokens,
            signing_out: tokio::sync::Mutex::default(),
            listen,
            ready: AtomicBool::new(false),
            refused_files: Arc::default(),
            platform,
            replicas,
        })
    }

    /// Ready is from when every source has been read, until the shutdown begins.
    pub(crate) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Release);
    }

    /// What is wrong with no one workload.
    fn warnings(&self) -> Vec<String> {
        let shadow = self.controller.is_shadow().then(|| IN_SHADOW.to_owned());
        let outage = self.controller.engine().outage().map(|cause| cause.to_string());
        shadow
            .into_iter()
            .chain(outage)
            .chain(self.controller.gateway().warning())
            .chain(self.refused_files.lock().clone())
            .chain(self.replicas.iter().flat_map(|replicas| replicas.warnings()))
            .chain(self.platform.iter().flat_map(PlatformView::warnings))
            .collect()
    }

    /// From now on, the gateway refuses Traefik's keys for rules that the labels no longer have.
    pub(crate) fn follow_proxy_rules(&self) {
        self.platform.iter().for_each(|view| view.follow_rules(&self.controller));
    }

    fn readiness(&self) -> Result<(), ApiError> {
        if self.ready.load(Ordering::Acquire) {
            Ok(())
        } else {
            Err(ApiError(
                StatusCode::SERVICE_UNAVAILABLE,
                "Wakeline is starting or shutting down".into(),
            ))
        }
    }

    pub(crate) fn serve(
        self: &Arc<Self>,
        listener: TcpListener,
        certificates: Option<&Arc<Certificates>>,
    ) -> std::io::Result<()> {
        let router = routes::router(self);
        self.replicas.iter().for_each(|replicas| replicas.offer(Service::Admin, &router));
        let listener = tokio::net::TcpListener::from_std(listener)?;
        match certificates {
            Some(certificates) => drop(tokio::spawn(
                axum::serve(secure::Listener::new(listener, certificates), router).into_future(),
            )),
            None => drop(tokio::spawn(axum::serve(listener, router).into_future())),
        }
        Ok(())
    }
}

struct ApiError(StatusCode, String);

impl ApiError {
    fn internal(error: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error.http_status(), error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(wire::ApiError { error: self.1 })).into_response()
    }
}
