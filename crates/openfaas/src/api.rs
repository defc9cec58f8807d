//! The gateway's handler for OpenFaaS's paths, which passes each request to the part that serves
//! it.

use std::net::Ipv4Addr;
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

use crate::call::{self, Address, CallId, CallMode};
use crate::call_report::CallReport;
use crate::callback::DEFAULT_NAMES;
use crate::error::ApiError;
use crate::function_index::FunctionIndex;
use crate::queue::Queue;
use crate::settings::Settings;
use crate::{schema, system};

pub struct OpenFaas {
    always_on: bool,
    hosts: Vec<HostPattern>,
    function_index: Arc<FunctionIndex>,
    queue: Queue,
    system: axum::Router,
    /// The controller's runtime, where whatever changes workloads has to run.
    control_runtime: Handle,
}

impl OpenFaas {
    /// Opens the API and takes up the calls that are on disk, so every function must have been
    /// defined by now.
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
            queue: Queue::start(controller, function_index, Arc::clone(&database), &settings)?,
            system: system::router(controller, function_index, database, settings),
            control_runtime: Handle::current(),
        }))
    }

    /// Gives the async calls on this peer's disk to the leader as they become free, and returns
    /// when `drained` has returned and none is left. At `deadline`, even those under way are given.
    pub async fn hand_over(
        &self,
        replicas: &Replicas,
        drained: impl Future<Output = ()>,
        deadline: Instant,
    ) {
        self.queue.hand_over(replicas, drained, deadline).await;
    }

    /// Returns the calls that a Wakeline which replaces this one has to know of.
    pub fn call_report(&self) -> CallReport {
        self.queue.report()
    }

    /// Returns whether the API is served at a host. It is not served at every unrouted host, since
    /// a tenant could then route the one that its callers use.
    fn serves_host(&self, authority: &str) -> bool {
        let host = HostPattern::bare(authority);
        let is_address = host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok();
        is_address
            || ["", "localhost", "wakeline"].iter().chain(&DEFAULT_NAMES).any(|name| *name == host)
            || self.hosts.iter().any(|pattern| pattern.covers(&host))
    }
}

#[async_trait]
impl Handler for OpenFaas {
    fn matches(&self, authority: &str, path: &str) -> PathMatch {
        let is_api =
            CallMode::of(path).is_some() || (self.always_on && path.starts_with("/system/"));
        let path_match = if is_api {
            PathMatch::BeforeRoutes
        } else if path == "/healthz" {
            PathMatch::IfUnrouted
        } else {
            return PathMatch::None;
        };
        let is_on = self.always_on || self.function_index.has_been_used();
        if is_on && self.serves_host(authority) { path_match } else { PathMatch::None }
    }

    async fn handle(
        &self,
        mut request: Request<Incoming>,
        handle: RequestHandle<'_>,
    ) -> Response<ResponseBody> {
        let response = match Address::of(request.uri()) {
            Some((CallMode::Sync, address)) => match self.function_index.find(&address.called) {
                Ok(function) => return function.invoke(address, request, handle).await,
                Err(error) => {
                    let mut response = error.into_response();
                    call::mark_internal(response.headers_mut());
                    CallId::assign(request.headers_mut()).add_to_response(response.headers_mut());
                    response
                }
            },
            Some((CallMode::Async, address)) => {
                self.queue.intake.handle(address, request, handle).await.into_response()
            }
            // The request has a task of its own, so that a client that hangs up cannot leave a
            // change half made.
            None => match self.control_runtime.spawn(self.system.clone().oneshot(request)).await {
                Ok(Ok(response)) => response,
                Err(error) => ApiError::internal(error).into_response(),
            },
        };
        response.map(ResponseBody::streamed)
    }
}
