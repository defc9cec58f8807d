//! The document for Traefik's HTTP provider, which has it send requests to the gateway.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use wakeline_controller::Controller;
use wakeline_gateway::{Gateway, ROUTE_HEADER};
use wakeline_platform::supervise::spawn_essential;
use wakeline_traefik::{Client, ProviderDocument, Service, ServiceSource};

use super::error::ApiError;

pub(super) const PATH: &str = "/v1/traefik";
/// The time after which Traefik counts as no longer fetching. It fetches every 5 s by default.
const FETCH_OVERDUE: Duration = Duration::from_mins(2);
/// The pause after computing the rules, as a multiple of the time that it took. With many jobs the
/// computation is slow, and the pause keeps it to a small share of a thread.
const PAUSE_FACTOR: u32 = 20;

pub(crate) struct TraefikProvider {
    source: Arc<dyn ServiceSource>,
    /// The time of Traefik's last fetch, and the warnings about what was left out of that document.
    last_fetch: Mutex<Option<(Instant, Vec<String>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Options {
    /// The URL at which Traefik reaches the gateway, if that is not on the host that it fetches
    /// from.
    pub(super) gateway: Option<String>,
    #[serde(default)]
    exposed_by_default: bool,
    /// A `KEY=VALUE` that services must have.
    label: Option<String>,
}

impl TraefikProvider {
    pub(crate) fn new(source: Arc<dyn ServiceSource>) -> Self {
        Self { source, last_fetch: Mutex::default() }
    }

    pub(super) fn follow_rules(&self, controller: &Arc<Controller>) {
        let source = Arc::clone(&self.source);
        let controller = Arc::clone(controller);
        let mut changes = source.changes();
        publish_rules(&source.services(None).unwrap_or_default(), controller.gateway());
        spawn_essential("follows Traefik's rules", async move {
            while changes.changed().await.is_ok() {
                let started = Instant::now();
                publish_rules(&source.services(None).unwrap_or_default(), controller.gateway());
                tokio::time::sleep(started.elapsed() * PAUSE_FACTOR).await;
            }
        });
    }

    /// Makes the document for a Traefik that reaches the gateway at `gateway_url`.
    pub(super) fn document(
        &self,
        gateway: &Gateway,
        gateway_url: &str,
        options: &Options,
    ) -> Result<serde_json::Value, ApiError> {
        let constraint =
            options.label.as_deref().map(|label| label.split_once('=').unwrap_or((label, "")));
        let unavailable =
            || ApiError(StatusCode::SERVICE_UNAVAILABLE, "the engine has not answered yet".into());
        let services = self.source.services(constraint).ok_or_else(unavailable)?;
        // The gateway has to know every rule before Traefik can bring a key for it.
        match constraint {
            None => publish_rules(&services, gateway),
            Some(_) => publish_rules(&self.source.services(None).unwrap_or_default(), gateway),
        }
        let header = ROUTE_HEADER;
        let client = Client {
            gateway: gateway_url,
            header: header.as_str(),
            key: &|id, rules| gateway.proxy_key(id, rules),
            exposed_by_default: options.exposed_by_default,
        };
        let ProviderDocument { document, warnings } =
            wakeline_traefik::provider_document(&services, &client);
        *self.last_fetch.lock() = Some((Instant::now(), warnings));
        Ok(document)
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        if let Some((at, warnings)) = &*self.last_fetch.lock()
            && at.elapsed() < FETCH_OVERDUE
        {
            return warnings.clone();
        }
        let services = self.source.services(None).unwrap_or_default();
        let fronted: Vec<_> = services.iter().filter_map(Service::fronted).collect();
        let subject = match &fronted[..] {
            [] => return Vec::new(),
            [only] => format!("{only} has"),
            [first, others @ ..] => format!("{first} and {} more have", others.len()),
        };
        vec![format!(
            "{subject} Traefik labels, but nobody fetches {PATH}, so requests through Traefik wake nothing"
        )]
    }
}

/// Gives the gateway the rules of `services`. It removes none, because a workload whose container
/// is being replaced has no service for a moment and must keep its rules.
fn publish_rules(services: &[Service], gateway: &Gateway) {
    for (id, rules) in wakeline_traefik::rules(services) {
        gateway.set_proxy_rules(id, rules);
    }
}
