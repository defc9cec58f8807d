//! What the API has only on Docker: the document for Traefik, and warnings about the whole.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Query, State};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use wakeline_docker::{Answer, Asker, DockerEngine};
use wakeline_gateway::ROUTE_HEADER;

use super::{Api, Problem};

pub(super) const TRAEFIK_PATH: &str = "/v1/traefik";
/// Traefik asks every 5 s unless it is told otherwise.
const OVERDUE: Duration = Duration::from_mins(2);

pub(crate) struct Docker {
    engine: Arc<DockerEngine>,
    /// The findings in the containers' labels.
    complaints: watch::Receiver<Vec<String>>,
    /// When Traefik last asked, and what it was not given.
    fetched: Mutex<Option<(Instant, Vec<String>)>>,
}

impl Docker {
    pub(crate) fn new(engine: Arc<DockerEngine>, complaints: watch::Receiver<Vec<String>>) -> Self {
        Self { engine, complaints, fetched: Mutex::default() }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let left_out =
            self.fetched.lock().clone().filter(|(at, _)| at.elapsed() < OVERDUE).map(|(_, it)| it);
        let stranded = if left_out.is_some() { Vec::new() } else { self.engine.behind_traefik() };
        let stranded = stranded.first().map(|id| {
            let others = if stranded.len() > 1 { format!(" and {} more have", stranded.len() - 1) } else { " has".to_owned() };
            format!("{id}{others} Traefik labels, but nobody fetches {TRAEFIK_PATH}, so requests through Traefik wake nothing")
        });
        let outage = self.engine.outage().map(|cause| cause.to_string());
        outage
            .into_iter()
            .chain(self.complaints.borrow().iter().cloned())
            .chain(stranded)
            .chain(left_out.unwrap_or_default())
            .collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Options {
    /// Where Traefik reaches the gateway, if not at the host that it asks.
    gateway: Option<String>,
    #[serde(default)]
    exposed_by_default: bool,
    /// `KEY=VALUE`
    label: Option<String>,
}

pub(super) async fn traefik(
    State(api): State<Arc<Api>>,
    Query(options): Query<Options>,
    headers: HeaderMap,
) -> Result<Json<serde_json::Value>, Problem> {
    let docker = api
        .docker
        .as_ref()
        .ok_or(Problem(StatusCode::NOT_FOUND, "this is for `--engine docker`".into()))?;
    // On an error, Traefik keeps the document that it has.
    api.readiness()?;
    let asked =
        headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let url =
        options.gateway.or(asked.map(|it| format!("http://{}:{}", it.host(), api.listen.port())));
    let url =
        url.ok_or(Problem(StatusCode::BAD_REQUEST, "give a Host header, or ?gateway=URL".into()))?;
    let header = ROUTE_HEADER;
    let asker = Asker {
        gateway: &url,
        header: header.as_str(),
        key: &|id| api.controller.gateway().key(id),
        exposed_by_default: options.exposed_by_default,
        constraint: options
            .label
            .as_deref()
            .map(|label| label.split_once('=').unwrap_or((label, ""))),
    };
    let unheard = || Problem(StatusCode::SERVICE_UNAVAILABLE, "Docker has not answered yet".into());
    let Answer { document, warnings } = docker.engine.for_traefik(&asker).ok_or_else(unheard)?;
    *docker.fetched.lock() = Some((Instant::now(), warnings));
    Ok(Json(document))
}
