//! OpenFaaS's gateway API, in terms of workloads: calls at once, from a queue and on a schedule, and `/system/`.
//!
//! This API is internal to Wakeline and may change in any release.

mod call;
mod callback;
mod cron;
mod error;
mod function_index;
mod metrics;
mod queue;
mod schema;
mod system;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::response::IntoResponse;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tower::ServiceExt;
use wakeline_controller::Controller;
use wakeline_gateway::{Handler, PathMatch, RequestHandle, ResponseBody};
use wakeline_ha::Replicas;
use wakeline_model::HostPattern;
use wakeline_platform::StoreError;
use wakeline_sqlite::Database;

use self::call::{Address, CallMode};
use self::callback::DEFAULT_NAMES;
pub use self::callback::ListedHost;
use self::error::ApiError;
pub use self::function_index::FunctionIndex;
pub use self::queue::Nats;
use self::queue::Queue;
pub use self::schema::refuse_newer;
pub use self::system::Login;

pub struct Settings {
    /// Otherwise `/system/` is closed, and calls are not taken until the first function is defined.
    pub always_on: bool,
    /// Where the API answers, besides at addresses and at its usual names.
    pub hosts: Vec<HostPattern>,
    pub database: PathBuf,
    pub logins: Vec<Login>,
    /// Where the gateway listens.
    pub listen: SocketAddr,
    pub callback_hosts: Vec<ListedHost>,
    /// How many async calls one function may have waiting.
    pub backlog: u64,
    /// Findings to pass over in a deployment.
    pub allow: Vec<String>,
    /// The engine's name, for `/system/info`.
    pub orchestration: String,
    pub replicas: Option<Arc<Replicas>>,
    /// With it, async calls are kept there, and not on this replica's disk.
    pub nats: Option<Nats>,
}

pub struct OpenFaas {
    always_on: bool,
    hosts: Vec<HostPattern>,
    function_index: Arc<FunctionIndex>,
    queue: Arc<Queue>,
    system: axum::Router,
    /// The controller's, where whatever changes workloads has to run.
    control: Handle,
}

impl OpenFaas {
    /// Takes up the calls that are on disk, so every function must have been defined by now.
    pub fn open(
        controller: &Arc<Controller>,
        function_index: &Arc<FunctionIndex>,
        settings: Settings,
    ) -> Result<Arc<Self>, StoreError> {
        let database = Arc::new(Database::open(&settings.database, schema::MIGRATIONS)?);
        Ok(Arc::new(Self {
            always_on: settings.always_on,
            hosts: settings.hosts.clone(),
            function_index: Arc::clone(function_index),
            queue: Queue::resume(controller, function_index, Arc::clone(&database), &settings)?,
            system: system::router(controller, function_index, database, settings),
            control: Handle::current(),
        }))
    }

    /// Gives the async calls that are on this replica's disk to another, as they become free, and returns
    /// when `drained` has returned and none is left. At `deadline` even those that are under way go.
    pub async fn hand_over(
        &self,
        replicas: &Replicas,
        drained: impl Future<Output = ()>,
        deadline: Instant,
    ) {
        self.queue.hand_over(replicas, drained, deadline).await;
    }

    /// The API is not at every host that nobody routes, since a tenant could then route the one that
    /// its callers use.
    fn answers_at(&self, authority: &str) -> bool {
        let host = HostPattern::bare(authority);
        let is_address = host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok();
        is_address
            || ["", "localhost", "wakeline"].iter().chain(&DEFAULT_NAMES).any(|name| *name == host)
            || self.hosts.iter().any(|pattern| pattern.covers(&host))
    }
}

#[async_trait]
impl Handler for OpenFaas {
    fn claim(&self, authority: &str, path: &str) -> PathMatch {
        let claim = match path {
            "/healthz" => PathMatch::IfUnrouted,
            _ if CallMode::of(path).is_some() => PathMatch::Firm,
            _ if path.starts_with("/system/") && self.always_on => PathMatch::Firm,
            _ => return PathMatch::None,
        };
        let is_on = self.always_on || self.function_index.has_been_used();
        if is_on && self.answers_at(authority) { claim } else { PathMatch::None }
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> Response<ResponseBody> {
        let answer = match Address::of(request.uri()) {
            Some((CallMode::AtOnce, address)) => match self.function_index.find(&address.called) {
                Ok(function) => return call::at_once(&function, address, request, handle).await,
                Err(unknown) => call::unserved(request.headers_mut(), unknown.into_response()),
            },
            Some((CallMode::Queued, address)) => {
                self.queue.answer(address, request, handle).await.into_response()
            }
            // In a task of its own, so that a client that hangs up cannot leave a change half made.
            None => match self.control.spawn(self.system.clone().oneshot(request)).await {
                Ok(Ok(answer)) => answer,
                Err(error) => ApiError::internal(error).into_response(),
            },
        };
        answer.map(ResponseBody::streamed)
    }
}
