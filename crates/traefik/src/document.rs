//! Builds the document: a copy of each workload's routers and middlewares, with the gateway as the service.

use serde_json::{Map, Value, json};
use wakeline_model::WorkloadId;

use crate::digest::digest;
use crate::labels;
use crate::priority::{above, may_overlap, priority};
use crate::service::Service;

/// The middleware that has a request wait for about half a minute while Wakeline is being replaced.
/// Traefik tries again only if it could not connect, so no request is sent twice.
const RETRY: &str = "wakeline-retry";

/// The Traefik that fetches the document.
pub struct Client<'a> {
    /// The URL at which it reaches the gateway.
    pub gateway: &'a str,
    /// The header that names a workload to the gateway.
    pub header: &'a str,
    /// Gives that header's value for a workload, and for the digest of one of its routers.
    pub key: &'a dyn Fn(&WorkloadId, u64) -> String,
    /// The setting of that name in Traefik's own provider.
    pub exposed_by_default: bool,
}

pub struct ProviderDocument {
    pub document: Value,
    /// The messages that say what was left out, and why.
    pub warnings: Vec<String>,
}

/// Builds the document for `client`.
pub fn provider_document(services: &[Service], client: &Client<'_>) -> ProviderDocument {
    let mut builder = Builder::new(services, client);
    for (id, service) in builder.copied.clone() {
        builder.copy_middlewares(id, service);
        for (name, router) in service.workload_routers() {
            builder.copy_router(id, service, name, router);
        }
    }
    builder.finish()
}

struct Builder<'a> {
    services: &'a [Service],
    client: &'a Client<'a>,
    /// The services whose routers and middlewares are copied.
    copied: Vec<(&'a WorkloadId, &'a Service)>,
    routers: Map<String, Value>,
    middlewares: Map<String, Value>,
    warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    fn new(services: &'a [Service], client: &'a Client<'a>) -> Self {
        let mut copied = Vec::new();
        let mut warnings = Vec::new();
        for service in services {
            let Some(id) = service.workload_id() else { continue };
            match service.blocker(client.exposed_by_default) {
                None => copied.push((id, service)),
                Some(reason) if service.fronted().is_some() => {
                    warnings.push(format!("Traefik cannot wake {id}: {reason}"));
                }
                Some(_) => {}
            }
        }
        Self { services, client, copied, routers: Map::new(), middlewares: Map::new(), warnings }
    }

    fn copy_middlewares(&mut self, id: &WorkloadId, owner: &Service) {
        for (name, original) in &owner.labels.middlewares {
            if self.is_dropped(original) {
                if original.get("errors").is_some() {
                    self.warnings.push(format!(
                        "the middleware {name} of {id} is left out, since its pages come from a service that sleeps"
                    ));
                }
                continue;
            }
            let mut middleware = original.clone();
            if let Some(chained) = middleware.pointer_mut("/chain/middlewares") {
                *chained = self.resolve_all(owner, chained).into();
            }
            if let Some(Value::String(service)) = middleware.pointer_mut("/errors/service") {
                *service = owner.qualified_name(service);
            }
            self.middlewares.insert(copy_name(id, name), middleware);
        }
    }

    /// Copies a router, and gives it two last middlewares: one that names the workload to the
    /// gateway, and [`RETRY`].
    fn copy_router(&mut self, id: &WorkloadId, owner: &Service, name: &str, original: &Value) {
        let copy_priority = match self.tied_router(original) {
            Some(tied) => {
                self.warnings.push(format!(
                    "the router {name} of {id} may bypass Wakeline: set its priority 2 or more below that of {tied}"
                ));
                priority(original)
            }
            None => above(priority(original)),
        };
        let key_middleware = copy_name(id, &format!("_key_{name}"));
        let mut middlewares = self.resolve_all(owner, &original["middlewares"]);
        middlewares.extend([key_middleware.clone(), RETRY.to_owned()]);

        let mut router = original.clone();
        router["priority"] = copy_priority.to_string().into();
        router["service"] = if owner.labels.is_h2c { "wakeline-h2c" } else { "wakeline" }.into();
        router["middlewares"] = middlewares.into();
        self.routers.insert(copy_name(id, name), router);

        let key = (self.client.key)(id, digest(self.services, owner, original));
        let set_header = json!({"headers": {"customRequestHeaders": {self.client.header: key}}});
        self.middlewares.insert(key_middleware, set_header);
        let retry = json!({"retry": {"attempts": "100", "initialInterval": "200ms"}});
        self.middlewares.insert(RETRY.into(), retry);
    }

    fn finish(mut self) -> ProviderDocument {
        let gateway = self.client.gateway;
        let load_balancer = |url: &str| json!({"loadBalancer": {"servers": [{"url": url}]}});
        let mut http = json!({"services": {"wakeline": load_balancer(gateway)}});
        if self.copied.iter().any(|(_, service)| service.labels.is_h2c) {
            http["services"]["wakeline-h2c"] =
                load_balancer(&gateway.replacen("http://", "h2c://", 1));
        }
        // Traefik refuses an empty map, here or as a router or a middleware.
        self.middlewares.retain(|_, middleware| *middleware != json!({}));
        for (heading, map) in [("routers", self.routers), ("middlewares", self.middlewares)] {
            if !map.is_empty() {
                http[heading] = map.into();
            }
        }
        labels::close_gaps(&mut http);
        ProviderDocument { document: json!({"http": http}), warnings: self.warnings }
    }

    /// Returns the workload that `service` is copied for, if it is copied.
    fn copied_for(&self, service: &Service) -> Option<&'a WorkloadId> {
        self.copied.iter().find(|(_, copied)| std::ptr::eq(*copied, service)).map(|(id, _)| *id)
    }

    /// Returns whether a middleware is left out. Sablier's has nothing more to do, and error pages
    /// from a service that sleeps would disable their router.
    fn is_dropped(&self, middleware: &Value) -> bool {
        let may_sleep = |name| self.copied.iter().any(|(_, service)| service.defines_service(name));
        middleware["plugin"].get("sablier").is_some()
            || middleware["errors"]["service"].as_str().is_some_and(may_sleep)
    }

    /// Translates a list of middlewares in `owner`'s labels to the names that the document needs.
    fn resolve_all(&self, owner: &Service, names: &Value) -> Vec<String> {
        let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
        names.filter_map(|name| self.resolve(owner, name)).collect()
    }

    /// Returns the name of the middleware's copy, or else of the original, or `None` if it is dropped.
    fn resolve(&self, owner: &Service, name: &str) -> Option<String> {
        let local_name = owner.local_name(name);
        let Some((definer, middleware)) = self.definition(owner, &local_name) else {
            return Some(owner.qualified_name(name));
        };
        if self.is_dropped(middleware) {
            return None;
        }
        Some(match self.copied_for(definer) {
            Some(id) => copy_name(id, &local_name),
            None => owner.qualified_name(name),
        })
    }

    /// Finds a middleware, and the service that defines it. `owner`'s own definition comes first. One
    /// that others disagree on is left to Traefik, which refuses it.
    fn definition<'s>(
        &'s self,
        owner: &'s Service,
        name: &str,
    ) -> Option<(&'s Service, &'s Value)> {
        if let Some(middleware) = owner.labels.middlewares.get(name) {
            return Some((owner, middleware));
        }
        let mut definitions = self
            .services
            .iter()
            .filter(|service| service.provider == owner.provider)
            .filter_map(|service| Some((service, service.labels.middlewares.get(name)?)));
        let (definer, last) = definitions.next_back()?;
        if definitions.all(|(_, other)| other == last) { Some((definer, last)) } else { None }
    }

    /// Names a router that is not copied, and whose priority a copy of `router` would tie with.
    fn tied_router(&self, router: &Value) -> Option<&'a str> {
        let copy_priority = above(priority(router));
        for service in self.services {
            for (name, other) in &service.labels.routers {
                let is_copied =
                    || service.routes_to_workload(other) && self.copied_for(service).is_some();
                if priority(other) == copy_priority && !is_copied() && may_overlap(router, other) {
                    return Some(name);
                }
            }
        }
        None
    }
}

fn copy_name(id: &WorkloadId, name: &str) -> String {
    format!("wakeline_{}_{}_{name}", id.namespace, id.name)
}
