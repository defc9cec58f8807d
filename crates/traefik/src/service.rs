//! A container or a service as Traefik's own provider sees it.

use std::collections::BTreeMap;

use serde_json::Value;
use wakeline_model::{WorkloadId, parse_boolean};

use crate::labels::Labels;

/// A container or a service that Traefik may know.
pub struct Service {
    /// The workload that it belongs to, with the port that the gateway sends its requests to.
    pub(crate) workload: Option<(WorkloadId, Option<u16>)>,
    pub(crate) labels: Labels,
    /// The name of Traefik's provider that reads the labels.
    pub(crate) provider: &'static str,
    /// The name that Traefik gives its service if no label does.
    pub(crate) implicit_service: String,
    /// The value of `traefik.enable`, if it has that label.
    pub(crate) is_enabled: Option<bool>,
}

/// A platform that Traefik reads too.
pub trait ServiceSource: Send + Sync {
    /// Returns the services, or `None` until the platform has responded once, since an empty document
    /// would take the routes away. `constraint` is a label and a value that Traefik requires.
    fn services(&self, constraint: Option<(&str, &str)>) -> Option<Vec<Service>>;

    /// Returns a receiver that is signalled whenever the services may have changed.
    fn changes(&self) -> tokio::sync::watch::Receiver<()>;
}

impl Service {
    /// Reads the labels. Returns `None` for a service that Traefik ignores.
    pub fn new(
        provider: &'static str,
        name: &str,
        labels: &BTreeMap<String, String>,
        workload: Option<(WorkloadId, Option<u16>)>,
        constraint: Option<(&str, &str)>,
    ) -> Option<Self> {
        let label = |key: &str| labels.get(key).map(String::as_str);
        let is_enabled = label("traefik.enable").map(|text| parse_boolean(text) == Some(true));
        if is_enabled == Some(false)
            || constraint.is_some_and(|(key, value)| label(key) != Some(value))
        {
            return None;
        }
        let implicit_service = name.to_lowercase().replace(['_', '.'], "-");
        Some(Self {
            workload,
            labels: Labels::read(labels),
            provider,
            implicit_service,
            is_enabled,
        })
    }

    /// Returns its workload, if Traefik needs the document to reach that.
    pub fn fronted(&self) -> Option<&WorkloadId> {
        self.workload_routers().next()?;
        self.workload_id()
    }

    pub(crate) fn workload_id(&self) -> Option<&WorkloadId> {
        self.workload.as_ref().map(|(id, _)| id)
    }

    /// Returns `name` as it is keyed in the labels: in lower case, and without its own provider's suffix.
    pub(crate) fn local_name(&self, name: &str) -> String {
        name.strip_suffix(self.provider)
            .and_then(|rest| rest.strip_suffix('@'))
            .unwrap_or(name)
            .to_lowercase()
    }

    /// Returns `name` as another provider has to refer to it.
    pub(crate) fn qualified_name(&self, name: &str) -> String {
        if name.contains('@') { name.to_owned() } else { format!("{name}@{}", self.provider) }
    }

    pub(crate) fn defines_service(&self, name: &str) -> bool {
        let name = self.local_name(name);
        self.labels.services.contains_key(&name)
            || (self.labels.services.is_empty() && name == self.implicit_service)
    }

    /// Returns whether `router` leads to the port of the workload.
    pub(crate) fn routes_to_workload(&self, router: &Value) -> bool {
        let Some((_, Some(workload_port))) = self.workload else { return false };
        let services = &self.labels.services;
        let port = match router["service"].as_str() {
            Some(name) if self.defines_service(name) => services.get(&self.local_name(name)),
            None if services.len() <= 1 => services.values().next(),
            _ => return false,
        };
        router["rule"].is_string()
            && port.copied().flatten().is_none_or(|port| port == workload_port)
    }

    /// Returns the routers that lead to the workload, by name.
    pub(crate) fn workload_routers(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.labels.routers.iter().filter(|(_, router)| self.routes_to_workload(router))
    }

    /// Returns why Traefik may not, or could not, use its labels.
    pub(crate) fn blocker(&self, exposed_by_default: bool) -> Option<String> {
        if self.is_enabled.is_none() && !exposed_by_default {
            return Some(
                "it lacks `traefik.enable=true`, and Traefik's URL lacks `?exposedByDefault=true`"
                    .into(),
            );
        }
        let label = self.labels.unreadable.as_ref()?;
        Some(format!("Wakeline cannot read its label `{label}`"))
    }
}
