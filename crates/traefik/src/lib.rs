//! A document for Traefik's HTTP provider. Traefik drops the routers and middlewares of a container or an
//! allocation that is stopped, so this has a copy of each, with Wakeline as the service.
//!
//! A copy must never let in a request that the original would not. In doubt, there is none.
//!
//! This API is internal to Wakeline and may change in any release.

mod grammar;
mod labels;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use wakeline_model::{WorkloadId, parse_boolean};

use self::labels::Labels;

/// The Traefik that asks.
pub struct Client<'a> {
    /// Where it reaches the gateway.
    pub gateway: &'a str,
    /// The header that names a workload, and its value for a router with the digest of [`rules`].
    pub header: &'a str,
    pub key: &'a dyn Fn(&WorkloadId, u64) -> String,
    /// As its own provider has it.
    pub exposed_by_default: bool,
}

pub struct Answer {
    pub document: Value,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

/// A container or a service that Traefik may know.
pub struct Service {
    /// With the port that the gateway sends its requests to.
    workload: Option<(WorkloadId, Option<u16>)>,
    labels: Labels,
    /// The one of Traefik's that reads the labels.
    provider: &'static str,
    /// What Traefik calls its service if no label does.
    implicit_service: String,
    is_enabled: Option<bool>,
}

/// A platform that Traefik reads too.
pub trait ServiceSource: Send + Sync {
    /// `None` until the platform has answered once, since an empty document would take the routes away.
    /// `constraint` is a label and a value that Traefik insists on.
    fn sites(&self, constraint: Option<(&str, &str)>) -> Option<Vec<Service>>;

    /// It changes whenever the sites may have.
    fn changes(&self) -> tokio::sync::watch::Receiver<()>;
}

impl Service {
    /// `None` for one that Traefik passes over.
    pub fn new(
        provider: &'static str,
        name: &str,
        labels: &BTreeMap<String, String>,
        workload: Option<(WorkloadId, Option<u16>)>,
        constraint: Option<(&str, &str)>,
    ) -> Option<Self> {
        let label = |key: &str| labels.get(key).map(String::as_str);
        let is_enabled = label("traefik.enable").map(|text| parse_boolean(text) == Some(true));
        let is_seen = is_enabled != Some(false)
            && constraint.is_none_or(|(key, value)| label(key) == Some(value));
        let implicit_service = name.to_lowercase().replace(['_', '.'], "-");
        is_seen.then(|| Self {
            workload,
            labels: Labels::read(labels),
            provider,
            implicit_service,
            is_enabled,
        })
    }

    /// Its workload, if Traefik needs the document to reach that.
    pub fn fronted(&self) -> Option<&WorkloadId> {
        self.ours().next().and(self.workload.as_ref()).map(|(id, _)| id)
    }

    /// A name of its provider's, as it is known here.
    fn local(&self, name: &str) -> String {
        name.strip_suffix(self.provider)
            .and_then(|rest| rest.strip_suffix('@'))
            .unwrap_or(name)
            .to_lowercase()
    }

    fn qualified(&self, name: &str) -> String {
        if name.contains('@') { name.to_owned() } else { format!("{name}@{}", self.provider) }
    }

    fn has_service(&self, name: &str) -> bool {
        let name = self.local(name);
        self.labels.services.contains_key(&name)
            || (self.labels.services.is_empty() && name == self.implicit_service)
    }

    /// Whether it leads to the port of this site's workload.
    fn is_ours(&self, router: &Value) -> bool {
        let (Some((_, Some(ours))), services) = (&self.workload, &self.labels.services) else {
            return false;
        };
        let port = match router["service"].as_str() {
            Some(name) if self.has_service(name) => services.get(&self.local(name)),
            None if services.len() <= 1 => services.values().next(),
            _ => return false,
        };
        router["rule"].is_string() && port.copied().flatten().is_none_or(|port| port == *ours)
    }

    fn ours(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.labels.routers.iter().filter(|(_, router)| self.is_ours(router))
    }

    /// Why Traefik may not, or could not, use its labels.
    fn obstacle(&self, asker: &Client<'_>) -> Option<String> {
        match &self.labels.unreadable {
            _ if self.is_enabled.is_none() && !asker.exposed_by_default => Some(
                "it lacks `traefik.enable=true`, and Traefik's URL lacks `?exposedByDefault=true`"
                    .into(),
            ),
            label => {
                label.as_ref().map(|label| format!("Wakeline cannot read its label `{label}`"))
            }
        }
    }
}

fn copy_name(id: &WorkloadId, name: &str) -> String {
    format!("wakeline_{}_{}_{name}", id.namespace, id.name)
}

/// Traefik's own default is the length of the rule.
fn priority(router: &Value) -> i64 {
    let written = router["priority"]
        .as_str()
        .and_then(|text| text.parse().ok())
        .filter(|priority| *priority != 0);
    written.unwrap_or(router["rule"].as_str().map_or(0, str::len) as i64)
}

/// False only if each is for named hosts alone, and they share none.
fn may_overlap(one: &Value, other: &Value) -> bool {
    let hosts = |router: &Value| {
        let rule = router["rule"].as_str()?.to_lowercase();
        let is_plain =
            rule.split("||").all(|branch| branch.contains("host(")) && !rule.contains('!');
        is_plain.then(|| {
            rule.split(['`', '"'])
                .skip(1)
                .step_by(2)
                .filter(|text| !text.starts_with('/'))
                .map(str::to_owned)
                .collect::<BTreeSet<_>>()
        })
    };
    hosts(one).zip(hosts(other)).is_none_or(|(one, other)| !one.is_disjoint(&other))
}

struct Copier<'s> {
    sites: &'s [Service],
    /// Those whose routers and middlewares are copied.
    copied: Vec<(&'s WorkloadId, &'s Service)>,
}

impl Copier<'_> {
    /// Sablier's has no more to do. An error page that a sleeping service gives would disable its router.
    fn is_dropped(&self, middleware: &Value) -> bool {
        let has_page = |name| self.copied.iter().any(|(_, site)| site.has_service(name));
        middleware["plugin"].get("sablier").is_some()
            || middleware["errors"]["service"].as_str().is_some_and(has_page)
    }

    /// `home`'s own definition comes first. One that others disagree on is left to Traefik, which refuses it.
    fn refer(&self, home: &Service, names: &Value) -> Vec<Value> {
        let one = |name: &str| {
            let key = home.local(name);
            let own = home.labels.middlewares.get(&key).map(|middleware| (home, middleware));
            let all: Vec<_> = self
                .sites
                .iter()
                .filter(|site| site.provider == home.provider)
                .filter_map(|site| Some((site, site.labels.middlewares.get(&key)?)))
                .collect();
            let agreed =
                all.last().copied().filter(|(_, last)| all.iter().all(|(_, each)| each == last));
            let found = own.or(agreed);
            let copy = found.and_then(|(site, _)| {
                self.copied.iter().find(|(_, copied)| std::ptr::eq(*copied, site))
            });
            match (found, copy) {
                (Some((_, middleware)), _) if self.is_dropped(middleware) => None,
                (_, Some((id, _))) => Some(copy_name(id, &key)),
                _ => Some(home.qualified(name)),
            }
        };
        names
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| one(name.as_str()?).map(Value::from))
            .collect()
    }

    fn middleware(&self, home: &Service, mut middleware: Value) -> Value {
        if let Some(chained) = middleware.pointer_mut("/chain/middlewares") {
            *chained = self.refer(home, chained).into();
        }
        if let Some(Value::String(service)) = middleware.pointer_mut("/errors/service") {
            *service = home.qualified(service);
        }
        middleware
    }

    /// One that stays Traefik's own, and that a copy of `router` would tie with.
    fn rival(&self, router: &Value) -> Option<&String> {
        let is_copied = |site: &Service, other| {
            site.is_ours(other) && self.copied.iter().any(|(_, copied)| std::ptr::eq(*copied, site))
        };
        let mut others = self.sites.iter().flat_map(|site| {
            site.labels.routers.iter().filter(move |(_, other)| !is_copied(site, other))
        });
        others
            .find(|(_, other)| {
                priority(other) == above(priority(router)) && may_overlap(router, other)
            })
            .map(|(name, _)| name)
    }
}

/// To Traefik, 0 is no priority.
fn above(priority: i64) -> i64 {
    if priority == -1 { 1 } else { priority.saturating_add(1) }
}

/// For each workload that has a site, a digest of each of its routers.
pub fn rules(sites: &[Service]) -> BTreeMap<&WorkloadId, Vec<u64>> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for site in sites {
        if let Some((id, _)) = &site.workload {
            rules
                .entry(id)
                .or_default()
                .extend(site.ours().map(|(_, router)| digest(sites, site, router)));
        }
    }
    rules
}

/// Changes with whatever decides who gets through `router`: its own labels, and those of the
/// middlewares that it names, through chains too.
fn digest(sites: &[Service], home: &Service, router: &Value) -> u64 {
    let mut middlewares = BTreeMap::new();
    let mut ahead = vec![&router["middlewares"]];
    while let Some(names) = ahead.pop() {
        for name in names.as_array().into_iter().flatten().filter_map(Value::as_str) {
            let name = home.local(name);
            // Another workload's is copied too, and so can be out of date.
            let mut definers =
                [home].into_iter().chain(sites.iter().filter(|site| site.workload.is_some()));
            if let Some(middleware) = definers.find_map(|site| site.labels.middlewares.get(&name))
                && middlewares.insert(name, middleware).is_none()
            {
                ahead.push(&middleware["chain"]["middlewares"]);
            }
        }
    }
    wakeline_platform::digest(json!([router, middlewares]).to_string())
}

pub fn answer(sites: &[Service], asker: &Client<'_>) -> Answer {
    let mut copied = Vec::new();
    let mut warnings = Vec::new();
    for (id, site) in sites.iter().filter_map(|site| Some((&site.workload.as_ref()?.0, site))) {
        match site.obstacle(asker) {
            None => copied.push((id, site)),
            Some(why) => warnings
                .extend(site.ours().next().map(|_| format!("Traefik cannot wake {id}: {why}"))),
        }
    }
    let copier = Copier { sites, copied };
    let mut routers = Map::new();
    let mut middlewares = Map::new();
    for &(id, site) in &copier.copied {
        for (name, middleware) in &site.labels.middlewares {
            if !copier.is_dropped(middleware) {
                middlewares
                    .insert(copy_name(id, name), copier.middleware(site, middleware.clone()));
            } else if middleware.get("errors").is_some() {
                warnings.push(format!("the middleware {name} of {id} is left out, since its pages come from a service that sleeps"));
            }
        }
        for (name, original) in site.ours() {
            let marker = copy_name(id, &format!("_key_{name}"));
            let mut router = original.clone();
            let rival = copier.rival(original);
            warnings.extend(rival.map(|rival| format!("the router {name} of {id} may bypass Wakeline: set its priority 2 or more below that of {rival}")));
            router["priority"] =
                (if rival.is_some() { priority(original) } else { above(priority(original)) })
                    .to_string()
                    .into();
            router["service"] = if site.labels.is_h2c { "wakeline-h2c" } else { "wakeline" }.into();
            router["middlewares"] = copier
                .refer(site, &original["middlewares"])
                .into_iter()
                .chain([json!(marker)])
                .collect();
            routers.insert(copy_name(id, name), router);
            middlewares.insert(
                marker,
                json!({"headers": {"customRequestHeaders": {asker.header: (asker.key)(id, digest(sites, site, original))}}}),
            );
        }
    }
    let mut http =
        json!({"services": {"wakeline": {"loadBalancer": {"servers": [{"url": asker.gateway}]}}}});
    if copier.copied.iter().any(|(_, site)| site.labels.is_h2c) {
        let url = asker.gateway.replacen("http://", "h2c://", 1);
        http["services"]["wakeline-h2c"] = json!({"loadBalancer": {"servers": [{"url": url}]}});
    }
    // Traefik refuses an empty map, here or as a router or a middleware.
    middlewares.retain(|_, middleware| *middleware != json!({}));
    for (heading, map) in [("routers", routers), ("middlewares", middlewares)]
        .into_iter()
        .filter(|(_, map)| !map.is_empty())
    {
        http[heading] = map.into();
    }
    labels::close_gaps(&mut http);
    Answer { document: json!({"http": http}), warnings }
}
