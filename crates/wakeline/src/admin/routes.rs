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
use wakeline_controller::SecretStore;
use wakeline_gateway::Certificates;
use wakeline_ha::{Service, relay};

use super::access::{Access, guard};
use super::api::Api;
use super::error::ApiError;
use super::tokens::Scope;
use super::{dashboard, handlers, tls, traefik};

struct Endpoint {
    path: &'static str,
    access: Access,
    served_by: ServedBy,
    handler: MethodRouter<Arc<Api>>,
    #[cfg(test)]
    method: MethodFilter,
}

#[derive(Clone, Copy)]
enum ServedBy {
    /// The replica that is asked answers.
    Here,
    Leader,
    /// The leader changes something.
    Change,
}

#[rustfmt::skip]
fn endpoints() -> Vec<Endpoint> {
    use Access::{Link, Open, Session, Token};
    use MethodFilter as M;
    use ServedBy::{Change, Here, Leader};
    use handlers as h;
    let metrics = Access::Scoped(Scope::Metrics);
    let proxy = Access::Scoped(Scope::Traefik);
    let apply = h::apply.layer(DefaultBodyLimit::max(2 * wakeline_manifest::SIZE_LIMIT));
    let set_secret = h::set_secret.layer(DefaultBodyLimit::max(SecretStore::LARGEST));
    vec![
        at(M::GET,    "/",                                        Open,     Here,   dashboard::page),
        at(M::GET,    "/assets/{file}",                           Open,     Here,   dashboard::asset),
        at(M::GET,    "/healthz",                                 Open,     Here,   h::health),
        at(M::GET,    "/readyz",                                  Open,     Here,   h::readiness),
        at(M::GET,    "/metrics",                                 metrics,  Here,   h::metrics),
        at(M::GET,    traefik::PATH,                              proxy,    Here,   h::traefik),
        at(M::GET,    "/v1/tokens/{scope}",                       Token,    Here,   h::token),
        at(M::POST,   "/v1/sign-in-links",                        Token,    Leader, h::make_link),
        at(M::POST,   "/v1/sessions",                             Link,     Leader, h::sign_in),
        at(M::DELETE, "/v1/sessions",                             Session,  Leader, h::sign_out),
        at(M::GET,    "/v1/overview",                             Session,  Leader, h::overview),
        at(M::GET,    "/v1/workloads",                            Session,  Leader, h::list),
        at(M::GET,    "/v1/workloads/{namespace}/{name}",         Session,  Leader, h::explain),
        at(M::GET,    "/v1/workloads/{namespace}/{name}/history", Session,  Leader, h::history),
        at(M::GET,    "/v1/workloads/{namespace}/{name}/chart",   Session,  Leader, h::chart),
        at(M::GET,    "/v1/workloads/{namespace}/{name}/logs",    Session,  Leader, h::logs),
        at(M::POST,   "/v1/workloads/{namespace}/{name}/{verb}",  Session,  Change, h::command),
        at(M::DELETE, "/v1/workloads/{namespace}/{name}",         Token,    Change, h::delete),
        at(M::POST,   "/v1/apply",                                Token,    Change, apply),
        at(M::GET,    "/v1/secrets",                              Token,    Leader, h::list_secrets),
        at(M::PUT,    "/v1/secrets/{namespace}/{name}",           Token,    Change, set_secret),
        at(M::DELETE, "/v1/secrets/{namespace}/{name}",           Token,    Change, h::remove_secret),
    ]
}

fn at<T: 'static>(
    method: MethodFilter,
    path: &'static str,
    access: Access,
    served_by: ServedBy,
    handler: impl Handler<T, Arc<Api>>,
) -> Endpoint {
    Endpoint {
        path,
        access,
        served_by,
        handler: on(method, handler),
        #[cfg(test)]
        method,
    }
}

pub(crate) fn serve(
    api: &Arc<Api>,
    listener: TcpListener,
    certificates: Option<&Arc<Certificates>>,
) -> std::io::Result<()> {
    let router = router(api);
    if let Some(replicas) = &api.replicas {
        replicas.offer(Service::Admin, &router);
    }
    let listener = tokio::net::TcpListener::from_std(listener)?;
    match certificates {
        Some(certificates) => tokio::spawn(
            axum::serve(tls::Listener::new(listener, certificates), router).into_future(),
        ),
        None => tokio::spawn(axum::serve(listener, router).into_future()),
    };
    Ok(())
}

fn router(api: &Arc<Api>) -> Router {
    let guarded = |access| from_fn_with_state((Arc::clone(api), access), guard);
    let relayed = from_fn_with_state((api.replicas.clone(), Service::Admin), relay);
    let unknown =
        async || ApiError(StatusCode::NOT_FOUND, "the admin API has no such route".into());
    let mut router = Router::new().fallback(any(unknown).layer(guarded(Access::Token)));
    for Endpoint { path, access, served_by, handler, .. } in endpoints() {
        let handler = match served_by {
            ServedBy::Here => handler,
            ServedBy::Leader => handler.route_layer(relayed.clone()),
            ServedBy::Change => handler
                .route_layer(relayed.clone())
                .route_layer(from_fn_with_state(Arc::clone(api), change)),
        };
        router = router.route(path, handler.route_layer(guarded(access)));
    }
    router.with_state(Arc::clone(api))
}

async fn change(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    api.check_ready()?;
    if api.controller.is_shadow() {
        return Err(ApiError(StatusCode::CONFLICT, wakeline_platform::SHADOW_REFUSAL.into()));
    }
    // In a task of its own, so that a client that hangs up cannot leave a change half made.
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
        let mut served = Vec::from_iter(endpoints().iter().map(|endpoint| {
            format!("{} {:?} {:?}", endpoint.path, endpoint.method, endpoint.access)
        }));
        served.sort();
        documented.sort();
        assert_eq!(documented, served);
    }
}
