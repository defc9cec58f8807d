//! Every route of the admin port, in one table.

use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::handler::Handler;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, any, on};
use http::StatusCode;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use wakeline_controller::SecretStore;
use wakeline_gateway::Certificates;
use wakeline_ha::{Service, forward};

use super::access::{Access, guard};
use super::api::Api;
use super::error::ApiError;
use super::tokens::Scope;
use super::{dashboard, handlers, tls, traefik};

struct Route {
    path: &'static str,
    access: Access,
    served_by: ServedBy,
    handler: MethodRouter<Arc<Api>>,
    #[cfg(test)]
    method: MethodFilter,
}

/// The peer that handles a route.
#[derive(Clone, Copy)]
enum ServedBy {
    /// The peer that receives the request responds.
    AnyPeer,
    /// The request is relayed to the leader.
    Leader,
    /// The request is relayed to the leader, and changes something there.
    LeaderWrite,
}

#[rustfmt::skip]
fn routes() -> Vec<Route> {
    use Access::{Link, Open, Session, Token};
    use MethodFilter as M;
    use ServedBy::{AnyPeer, Leader, LeaderWrite};
    use handlers as h;
    let metrics = Access::Scoped(Scope::Metrics);
    let proxy = Access::Scoped(Scope::Traefik);
    let apply = h::apply.layer(DefaultBodyLimit::max(2 * wakeline_manifest::SIZE_LIMIT));
    let set_secret = h::set_secret.layer(DefaultBodyLimit::max(SecretStore::MAX_BYTES));
    vec![
        route(M::GET,    "/",                                        Open,     AnyPeer,     dashboard::page),
        route(M::GET,    "/assets/{file}",                           Open,     AnyPeer,     dashboard::asset),
        route(M::GET,    "/healthz",                                 Open,     AnyPeer,     h::health),
        route(M::GET,    "/readyz",                                  Open,     AnyPeer,     h::readiness),
        route(M::GET,    "/metrics",                                 metrics,  AnyPeer,     h::metrics),
        route(M::GET,    traefik::PATH,                              proxy,    AnyPeer,     h::traefik),
        route(M::GET,    "/v1/tokens/{scope}",                       Token,    AnyPeer,     h::token),
        route(M::POST,   "/v1/sign-in-links",                        Token,    Leader,      h::make_link),
        route(M::POST,   "/v1/sessions",                             Link,     Leader,      h::sign_in),
        route(M::DELETE, "/v1/sessions",                             Session,  Leader,      h::sign_out),
        route(M::GET,    "/v1/overview",                             Session,  Leader,      h::overview),
        route(M::GET,    "/v1/workloads",                            Session,  Leader,      h::list),
        route(M::GET,    "/v1/workloads/{namespace}/{name}",         Session,  Leader,      h::explain),
        route(M::GET,    "/v1/workloads/{namespace}/{name}/history", Session,  Leader,      h::history),
        route(M::GET,    "/v1/workloads/{namespace}/{name}/chart",   Session,  Leader,      h::chart),
        route(M::GET,    "/v1/workloads/{namespace}/{name}/logs",    Session,  Leader,      h::logs),
        route(M::POST,   "/v1/workloads/{namespace}/{name}/exec",    Token,    LeaderWrite, h::exec),
        route(M::POST,   "/v1/workloads/{namespace}/{name}/{verb}",  Session,  LeaderWrite, h::command),
        route(M::DELETE, "/v1/workloads/{namespace}/{name}",         Token,    LeaderWrite, h::delete),
        route(M::POST,   "/v1/apply",                                Token,    LeaderWrite, apply),
        route(M::GET,    "/v1/secrets",                              Token,    Leader,      h::list_secrets),
        route(M::PUT,    "/v1/secrets/{namespace}/{name}",           Token,    LeaderWrite, set_secret),
        route(M::DELETE, "/v1/secrets/{namespace}/{name}",           Token,    LeaderWrite, h::remove_secret),
    ]
}

fn route<T: 'static>(
    method: MethodFilter,
    path: &'static str,
    access: Access,
    served_by: ServedBy,
    handler: impl Handler<T, Arc<Api>>,
) -> Route {
    Route {
        path,
        access,
        served_by,
        handler: on(method, handler),
        #[cfg(test)]
        method,
    }
}

/// Serves the API until `closing` is cancelled. The task then ends with the last request.
pub(crate) fn serve(
    api: &Arc<Api>,
    listener: TcpListener,
    certificates: Option<&Arc<Certificates>>,
    closing: CancellationToken,
) -> std::io::Result<JoinHandle<()>> {
    let router = router(api);
    if let Some(replicas) = &api.replicas {
        replicas.offer(Service::Admin, &router);
    }
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let closing = closing.cancelled_owned();
    Ok(match certificates {
        Some(certificates) => {
            let server = axum::serve(tls::Listener::new(listener, certificates), router);
            tokio::spawn(async { _ = server.with_graceful_shutdown(closing).await })
        }
        None => {
            let server = axum::serve(listener, router);
            tokio::spawn(async { _ = server.with_graceful_shutdown(closing).await })
        }
    })
}

fn router(api: &Arc<Api>) -> Router {
    let guarded = |access| from_fn_with_state((Arc::clone(api), access), guard);
    let forwarded = from_fn_with_state((api.replicas.clone(), Service::Admin), forward);
    let unknown =
        async || ApiError(StatusCode::NOT_FOUND, "the admin API has no such route".into());
    let mut router = Router::new().fallback(any(unknown).layer(guarded(Access::Token)));
    for Route { path, access, served_by, handler, .. } in routes() {
        let handler = match served_by {
            ServedBy::AnyPeer => handler,
            ServedBy::Leader => handler.route_layer(forwarded.clone()),
            ServedBy::LeaderWrite => handler
                .route_layer(forwarded.clone())
                .route_layer(from_fn_with_state(Arc::clone(api), guard_write)),
        };
        router = router.route(path, handler.route_layer(guarded(access)));
    }
    router.with_state(Arc::clone(api))
}

/// Middleware that refuses a write while Wakeline is not ready or is in shadow.
async fn guard_write(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    api.check_ready()?;
    if api.controller.is_shadow() {
        return Err(ApiError(StatusCode::CONFLICT, wakeline_platform::SHADOW_REFUSAL.into()));
    }
    // The write runs in a task of its own, so that a client that hangs up cannot leave it half
    // made.
    tokio::spawn(next.run(request)).await.map_err(ApiError::internal)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_openapi_document_has_every_route_and_no_other_and_says_who_may_call_each() {
        let text = std::fs::read_to_string("../../docs/openapi.yaml").unwrap();
        let document: Value = serde_saphyr::from_str(&text).unwrap();
        let mut documented = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in
                item.as_object().unwrap().iter().filter(|entry| entry.0 != "parameters")
            {
                let method: http::Method = method.to_uppercase().parse().unwrap();
                let security = operation.get("security").unwrap_or(&document["security"]);
                let schemes = security
                    .as_array()
                    .unwrap()
                    .iter()
                    .flat_map(|requirement| requirement.as_object().unwrap().keys());
                let access = match Vec::from_iter(schemes.map(String::as_str))[..] {
                    [] => Access::Open,
                    ["link"] => Access::Link,
                    ["token", "session"] => Access::Session,
                    ["token"] => Access::Token,
                    ["token", "traefikToken", "password"] => Access::Scoped(Scope::Traefik),
                    ["token", "metricsToken", "password"] => Access::Scoped(Scope::Metrics),
                    ref other => panic!("{path} takes {other:?}"),
                };
                documented.push(format!(
                    "{path} {:?} {access:?}",
                    MethodFilter::try_from(method).unwrap()
                ));
            }
        }
        let mut served = Vec::from_iter(
            routes()
                .iter()
                .map(|route| format!("{} {:?} {:?}", route.path, route.method, route.access)),
        );
        served.sort();
        documented.sort();
        assert_eq!(documented, served);
    }
}
