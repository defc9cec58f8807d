//! `/system/`: its routes, and who may call them.
//!
//! Whatever succeeds answers 200 or 202, since faas-cli takes any other status for a failure.

mod functions;
mod logs;
mod namespaces;
mod scaling;
mod secrets;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use wakeline_controller::{Controller, SecretStore};
use wakeline_ha::{Service, relay};
use wakeline_model::Name;
use wakeline_sqlite::Database;

use crate::Settings;
use crate::error::{Answer, ApiError};
use crate::function_index::FunctionIndex;

/// faas-cli sends a secret twice, once as Base64.
const MAX_BODY: usize = 8 << 20;

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: SecretString,
}

struct System {
    controller: Arc<Controller>,
    function_index: Arc<FunctionIndex>,
    database: Arc<Database>,
    settings: Settings,
    /// Held for the whole of a change, so that "if it exists" is still true when the change is made.
    changing: tokio::sync::Mutex<()>,
}

type Shared = State<Arc<System>>;

pub(crate) fn router(
    controller: &Arc<Controller>,
    function_index: &Arc<FunctionIndex>,
    database: Arc<Database>,
    settings: Settings,
) -> Router {
    let controller = Arc::clone(controller);
    let function_index = Arc::clone(function_index);
    let replicas = settings.replicas.clone();
    let system = Arc::new(System {
        controller,
        function_index,
        database,
        settings,
        changing: Default::default(),
    });
    let router = Router::new()
        .route(
            "/system/functions",
            get(functions::list)
                .post(functions::create)
                .put(functions::update)
                .delete(functions::delete),
        )
        .route("/system/function/{name}", get(functions::describe))
        .route("/system/scale-function/{name}", post(scaling::scale))
        .route("/system/alert", post(scaling::alert))
        .route("/system/info", get(info))
        .route("/system/logs", get(logs::stream))
        .route(
            "/system/secrets",
            get(secrets::list).post(secrets::create).put(secrets::update).delete(secrets::delete),
        )
        .route("/system/namespaces", get(namespaces::list))
        .route("/system/namespace", post(namespaces::create))
        .route("/system/namespace/", post(namespaces::create))
        .route(
            "/system/namespace/{name}",
            get(namespaces::describe).put(namespaces::update).delete(namespaces::delete),
        )
        .fallback(async || ApiError::missing("Wakeline does not have this part of OpenFaaS's API."))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state((replicas.clone(), Service::OpenFaas), relay))
        .layer(middleware::from_fn_with_state(Arc::clone(&system), guard))
        .route("/healthz", get(async || "OK"))
        .with_state(system);
    replicas.inspect(|replicas| replicas.offer(Service::OpenFaas, &router));
    router
}

async fn guard(State(system): Shared, request: Request, next: Next) -> Answer<Response> {
    if !is_logged_in(&system.settings.logins, request.headers()) {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "The user or the password is missing or wrong. `wakeline token openfaas` prints the password.",
        ));
    }
    // A browser that has been given the password once adds it by itself, for any page, a function's too.
    if !request.method().is_safe() && request.headers().contains_key(header::ORIGIN) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "A web page may not make changes."));
    }
    Ok(next.run(request).await)
}

pub(crate) fn is_logged_in(logins: &[Login], request: &HeaderMap) -> bool {
    let given = request.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    given.is_some_and(|given| logins.iter().any(|login| login.admits(given)))
}

impl System {
    /// A function can read every secret of its namespace. So the login keeps out of the namespaces of
    /// other workloads, but for the one that is meant for functions.
    async fn require_own_namespace(&self, namespace: &Name) -> Answer<()> {
        if *namespace == Name::function_namespace() {
            return Ok(());
        }
        let running = self
            .controller
            .reconcilers()
            .into_iter()
            .map(|reconciler| reconciler.view().definition);
        let mut all =
            running.chain(self.controller.dormant().await).map(|definition| definition.workload);
        let is_others = *namespace == SecretStore::own_namespace()
            || all
                .any(|workload| workload.id.namespace == *namespace && workload.function.is_none());
        if is_others {
            let text = format!(
                "The namespace {namespace} has workloads that are not functions, so this API may not use it."
            );
            return Err(ApiError::new(StatusCode::FORBIDDEN, text));
        }
        Ok(())
    }
}

impl Login {
    fn admits(&self, authorization: &str) -> bool {
        let password = self.password.expose_secret();
        match authorization.split_once(' ') {
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
                STANDARD.decode(pair.trim()).is_ok_and(|pair| {
                    pair.ct_eq(format!("{}:{password}", self.user).as_bytes()).into()
                })
            }
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                token.as_bytes().ct_eq(password.as_bytes()).into()
            }
            _ => false,
        }
    }
}

async fn info(State(system): Shared) -> Json<Value> {
    let version = json!({"release": env!("CARGO_PKG_VERSION"), "sha": option_env!("WAKELINE_COMMIT").unwrap_or("unknown")});
    Json(json!({
        "provider": {"provider": "wakeline", "orchestration": system.settings.orchestration, "version": version},
        "version": version,
        "arch": std::env::consts::ARCH,
    }))
}

/// JSON, whatever `Content-Type` says: faas-cli does not always set it.
struct Sent<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Sent<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let body = tokio::time::timeout(
            wakeline_gateway::RequestHandle::PATIENCE,
            Bytes::from_request(request, state),
        )
        .await;
        let body = body.map_err(|_| ApiError::bad("The body broke off."))?;
        let body = body.map_err(|refusal| ApiError::new(refusal.status(), refusal.body_text()))?;
        serde_json::from_slice(&body).map(Self).map_err(|error| match error.to_string() {
            text if text.starts_with("missing field") || !error.is_data() => {
                ApiError::bad(format!("The body cannot be read: {text}."))
            }
            // The parser's own message would quote the value, which may be a secret.
            _ => ApiError::bad(format!(
                "The body has a value of the wrong type at line {} column {}.",
                error.line(),
                error.column()
            )),
        })
    }
}

/// In a query or in a body.
#[derive(Default, Deserialize)]
struct Scope {
    namespace: Option<String>,
}

impl Scope {
    /// Old clients name the namespace in the query, and new ones in the body.
    fn or(self, other: Self) -> Self {
        Self {
            namespace: self.namespace.filter(|namespace| !namespace.is_empty()).or(other.namespace),
        }
    }

    fn name(&self) -> Answer<Name> {
        self.namespace
            .as_deref()
            .filter(|namespace| !namespace.is_empty())
            .map_or(Ok(Name::function_namespace()), namespace_name)
    }
}

fn namespace_name(text: &str) -> Answer<Name> {
    text.parse().map_err(|problem| ApiError::bad(format!("The name of a namespace: {problem}.")))
}

fn is_true(text: Option<&str>) -> bool {
    text.and_then(wakeline_model::parse_boolean) == Some(true)
}
