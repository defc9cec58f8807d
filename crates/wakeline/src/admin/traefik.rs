//! What the API has only on a platform that defines workloads: the document for Traefik, and their findings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Query, State};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use wakeline_controller::Controller;
use wakeline_gateway::{Gateway, ROUTE_HEADER};
use wakeline_traefik::{Answer, Client, Service, ServiceSource};

use super::{Api, ApiError};

pub(super) const TRAEFIK_PATH: &str = "/v1/traefik";
/// Traefik asks every 5 s unless it is told otherwise.
const OVERDUE: Duration = Duration::from_mins(2);

/// With many jobs, working out their rules takes a while, and may use only a small share of a thread.
const REST_FACTOR: u32 = 20;

pub(crate) struct PlatformView {
    sites: Option<Arc<dyn ServiceSource>>,
    /// The findings in its documents.
    complaints: watch::Receiver<Vec<String>>,
    /// When Traefik last asked, and what it was not given.
    fetched: Mutex<Option<(Instant, Vec<String>)>>,
}

impl PlatformView {
    pub(crate) fn new(
        sites: Option<Arc<dyn ServiceSource>>,
        complaints: watch::Receiver<Vec<String>>,
    ) -> Self {
        Self { sites, complaints, fetched: Mutex::default() }
    }

    pub(super) fn follow_rules(&self, controller: &Arc<Controller>) {
        let Some(sites) = self.sites.clone() else { return };
        let controller = Arc::clone(controller);
        let mut changes = sites.changes();
        publish_rules(&*sites, controller.gateway());
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                let began = Instant::now();
                publish_rules(&*sites, controller.gateway());
                tokio::time::sleep(began.elapsed() * REST_FACTOR).await;
            }
        });
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let left_out = self
            .fetched
            .lock()
            .clone()
            .filter(|(at, _)| at.elapsed() < OVERDUE)
            .map(|(_, left_out)| left_out);
        let sites =
            self.sites.as_ref().filter(|_| left_out.is_none()).and_then(|sites| sites.sites(None));
        let stranded: Vec<_> = sites.iter().flatten().filter_map(Service::fronted).collect();
        let stranded = stranded.first().map(|id| {
            let others = if stranded.len() > 1 { format!(" and {} more have", stranded.len() - 1) } else { " has".to_owned() };
            format!("{id}{others} Traefik labels, but nobody fetches {TRAEFIK_PATH}, so requests through Traefik wake nothing")
        });
        let complaints = self.complaints.borrow().clone();
        complaints.into_iter().chain(stranded).chain(left_out.unwrap_or_default()).collect()
    }
}

/// A workload whose container is being replaced has no site for a moment, and keeps its rules.
fn publish_rules(sites: &dyn ServiceSource, gateway: &Gateway) {
    let sites = sites.sites(None).unwrap_or_default();
    for (id, rules) in wakeline_traefik::rules(&sites) {
        gateway.set_proxy_rules(id, rules);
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
) -> Result<Json<serde_json::Value>, ApiError> {
    let (platform, sites) = api
        .platform
        .as_ref()
        .and_then(|platform| Some((platform, platform.sites.as_ref()?)))
        .ok_or(ApiError(
            StatusCode::NOT_FOUND,
            "this is for `--engine docker` and `--engine nomad`".into(),
        ))?;
    // On an error, Traefik keeps the document that it has.
    api.readiness()?;
    let asked =
        headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let url = options
        .gateway
        .or(asked.map(|authority| format!("http://{}:{}", authority.host(), api.listen.port())));
    let url =
        url.ok_or(ApiError(StatusCode::BAD_REQUEST, "give a Host header, or ?gateway=URL".into()))?;
    let header = ROUTE_HEADER;
    let asker = Client {
        gateway: &url,
        header: header.as_str(),
        key: &|id, rules| api.controller.gateway().proxy_key(id, rules),
        exposed_by_default: options.exposed_by_default,
    };
    let constraint =
        options.label.as_deref().map(|label| label.split_once('=').unwrap_or((label, "")));
    let unheard =
        || ApiError(StatusCode::SERVICE_UNAVAILABLE, "the engine has not answered yet".into());
    let document_sites = sites.sites(constraint).ok_or_else(unheard)?;
    publish_rules(&**sites, api.controller.gateway());
    let Answer { document, warnings } = wakeline_traefik::answer(&document_sites, &asker);
    *platform.fetched.lock() = Some((Instant::now(), warnings));
    Ok(Json(document))
}
