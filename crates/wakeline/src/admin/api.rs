//! The state that all handlers of the admin API share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::StatusCode;
use tokio::sync::watch;
use wakeline_controller::Controller;
use wakeline_ha::Replicas;
use wakeline_openfaas::FunctionIndex;

use super::error::ApiError;
use super::sessions::Sessions;
use super::tokens::Tokens;
use super::traefik::TraefikProvider;

pub(crate) const IN_SHADOW: &str =
    "in shadow, Wakeline changes nothing, and cannot see HTTP requests that do not pass through it";

pub(crate) struct Api {
    pub(super) controller: Arc<Controller>,
    pub(super) functions: Arc<FunctionIndex>,
    pub(crate) tokens: Tokens,
    pub(super) sessions: Sessions,
    /// The lock that is held while the list of ended sessions is changed.
    pub(super) sign_out_lock: tokio::sync::Mutex<()>,
    /// The address of the gateway.
    pub(super) listen: SocketAddr,
    is_ready: AtomicBool,
    /// The warnings about the watched files, and those about the platform's documents.
    source_warnings: [watch::Receiver<Vec<String>>; 2],
    pub(super) traefik: Option<TraefikProvider>,
    pub(super) replicas: Option<Arc<Replicas>>,
}

impl Api {
    pub(crate) fn new(
        controller: Arc<Controller>,
        functions: Arc<FunctionIndex>,
        tokens: Tokens,
        listen: SocketAddr,
        source_warnings: [watch::Receiver<Vec<String>>; 2],
        traefik: Option<TraefikProvider>,
        replicas: Option<Arc<Replicas>>,
    ) -> Self {
        Self {
            controller,
            functions,
            sessions: Sessions::new(&tokens.admin),
            tokens,
            sign_out_lock: tokio::sync::Mutex::default(),
            listen,
            is_ready: AtomicBool::new(false),
            source_warnings,
            traefik,
            replicas,
        }
    }

    /// The API is ready from when every source has been read, until the shutdown begins.
    pub(crate) fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Release);
    }

    pub(super) fn check_ready(&self) -> Result<(), ApiError> {
        if self.is_ready.load(Ordering::Acquire) {
            Ok(())
        } else {
            Err(ApiError(
                StatusCode::SERVICE_UNAVAILABLE,
                "Wakeline is starting or shutting down".into(),
            ))
        }
    }

    /// Returns the warnings that are not about a single workload.
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.controller.is_shadow() {
            warnings.push(IN_SHADOW.to_owned());
        }
        warnings.extend(self.controller.warnings());
        warnings.extend(self.controller.gateway().warning());
        warnings.extend(self.replicas.iter().flat_map(|replicas| replicas.warnings()));
        warnings.extend(self.source_warnings.iter().flat_map(|source| source.borrow().clone()));
        warnings.extend(self.traefik.iter().flat_map(TraefikProvider::warnings));
        warnings
    }

    /// From now on, the gateway refuses Traefik's keys for rules that the labels no longer have.
    pub(crate) fn follow_proxy_rules(&self) {
        if let Some(traefik) = &self.traefik {
            traefik.follow_rules(&self.controller);
        }
    }
}
