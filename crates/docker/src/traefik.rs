//! A document for Traefik's HTTP provider. Traefik drops the routers and middlewares of a container
//! that is stopped, so this has a copy of each, with Wakeline as the service.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use wakeline_core::{WorkloadId, parse_boolean};

use crate::DockerEngine;
use crate::container::Container;
use crate::world::{World, port};

/// A label gives these as one text with commas, and a document must give them as lists.
const LISTS: &[&str] = &[
    "accesscontrolallowheaders",
    "accesscontrolallowmethods",
    "accesscontrolalloworiginlist",
    "accesscontrolalloworiginlistregex",
    "accesscontrolexposeheaders",
    "addauthcookiestoresponse",
    "allowedhosts",
    "authrequestheaders",
    "authresponseheaders",
    "alloworigins",
    "encodings",
    "endpoints",
    "entrypoints",
    "excludedcontenttypes",
    "excludedips",
    "hostsproxyheaders",
    "includedcontenttypes",
    "middlewares",
    "prefixes",
    "sans",
    "sourcerange",
    "status",
    "users",
];
/// Below these, keys are the user's own, and keep their letter case.
const FREE_FORM: &[&str] =
    &["customrequestheaders", "customresponseheaders", "sslproxyheaders", "plugin"];
/// A label turns these on with `true`, and a document with an empty map.
const SWITCHES: &[&str] = &["tls", "compress", "contenttype", "ipstrategy", "grpcweb"];
const DEEPEST: usize = 10;
const LONGEST_LIST: usize = 100;

/// How Traefik reaches the gateway.
pub struct Door<'a> {
    pub url: &'a str,
    /// The header that names a workload, and its value for each.
    pub header: &'a str,
    pub key: &'a dyn Fn(&WorkloadId) -> String,
}

/// A workload's `traefik.http.` labels as a tree.
struct Labelled {
    id: WorkloadId,
    port: Option<u16>,
    tree: Value,
}

impl DockerEngine {
    /// `None` until the daemon has answered once, since an empty document would take the routes away.
    pub fn traefik_document(&self, door: &Door<'_>) -> Option<Value> {
        self.documents.borrow().as_ref()?;
        Some(document(&labelled(&self.world.lock()), door))
    }

    /// Those that a Traefik would need that document for.
    pub fn behind_traefik(&self) -> Vec<WorkloadId> {
        labelled(&self.world.lock())
            .into_iter()
            .filter(|it| it.routers().next().is_some())
            .map(|it| it.id)
            .collect()
    }
}

fn labelled(world: &World) -> Vec<Labelled> {
    let is_on = |it: &&Container| it.label("traefik.enable").and_then(parse_boolean) != Some(false);
    let one = |id: &WorkloadId| {
        let workload = &world
            .groups
            .get(id)?
            .definition()
            .filter(|it| it.workload.run.adopt.is_some())?
            .workload;
        let container = world.members(id).max_by_key(|it| it.created).filter(is_on)?;
        let port = port(container, workload).filter(|_| workload.route.is_some());
        Some(Labelled { id: id.clone(), port, tree: tree(&container.config.labels) })
    };
    world.groups.keys().collect::<BTreeSet<_>>().into_iter().filter_map(one).collect()
}

impl Labelled {
    fn all(&self, heading: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.tree[heading].as_object().into_iter().flatten().filter(|(_, value)| value.is_object())
    }

    /// Those that lead to the workload's port. Others are left to Traefik.
    fn routers(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.all("routers").filter(|(_, router)| {
            let service = match router["service"].as_str() {
                Some(name) => self.tree["services"].get(name.trim_end_matches("@docker")),
                None => self.all("services").map(|(_, service)| service).next(),
            };
            let is_elsewhere = service.is_none()
                && router["service"]
                    .as_str()
                    .is_some_and(|name| name.trim_end_matches("@docker").contains('@'));
            let port =
                service.and_then(|it| it["loadbalancer"]["server"]["port"].as_str()?.parse().ok());
            router["rule"].is_string()
                && self.port.is_some()
                && !is_elsewhere
                && port.is_none_or(|port| Some(port) == self.port)
        })
    }
}

fn document(workloads: &[Labelled], door: &Door<'_>) -> Value {
    let defined: BTreeMap<_, _> = workloads
        .iter()
        .flat_map(|it| it.all("middlewares"))
        .map(|(name, it)| (name.as_str(), it))
        .collect();
    let is_sablier = |middleware: &Value| middleware["plugin"].get("sablier").is_some();
    let refer = |names: &Value| -> Vec<Value> {
        let one = |name: &str| match defined.get_key_value(name.trim_end_matches("@docker")) {
            Some((_, middleware)) if is_sablier(middleware) => None,
            Some((name, _)) => Some(json!(name)),
            None if name.contains('@') => Some(json!(name)),
            None => Some(json!(format!("{name}@docker"))),
        };
        names.as_array().into_iter().flatten().filter_map(|name| one(name.as_str()?)).collect()
    };

    let (mut routers, mut middlewares) = (Map::new(), Map::new());
    for (name, middleware) in defined.iter().filter(|(_, it)| !is_sablier(it)) {
        let mut middleware = (*middleware).clone();
        if let Some(chained) = middleware.pointer_mut("/chain/middlewares") {
            *chained = refer(chained).into();
        }
        if let Some(Value::String(service)) = middleware.pointer_mut("/errors/service") {
            service.push_str(if service.contains('@') { "" } else { "@docker" });
        }
        middlewares.insert((*name).to_owned(), middleware);
    }
    for workload in workloads {
        let own = format!("wakeline_{}_{}", workload.id.namespace, workload.id.name);
        for (name, router) in workload.routers() {
            let mut router = router.clone();
            // Traefik's own default is the length of the rule.
            let written = router["priority"]
                .as_str()
                .and_then(|text| text.parse::<i64>().ok())
                .filter(|it| *it != 0);
            let priority = written
                .unwrap_or(router["rule"].as_str().map_or(0, str::len) as i64)
                .saturating_add(1);
            router["priority"] = (if priority == 0 { 1 } else { priority }).into();
            router["service"] = "wakeline".into();
            router["middlewares"] =
                refer(&router["middlewares"]).into_iter().chain([json!(own)]).collect();
            routers.insert(format!("{own}_{name}"), router);
            middlewares.insert(own.clone(), json!({"headers": {"customRequestHeaders": {door.header: (door.key)(&workload.id)}}}));
        }
    }
    // Traefik refuses an empty map here.
    let mut http =
        json!({"services": {"wakeline": {"loadBalancer": {"servers": [{"url": door.url}]}}}});
    for (heading, map) in [("routers", routers), ("middlewares", middlewares)]
        .into_iter()
        .filter(|(_, map)| !map.is_empty())
    {
        http[heading] = map.into();
    }
    json!({"http": http})
}

fn tree(labels: &BTreeMap<String, String>) -> Value {
    let mut tree = Value::Null;
    for (key, text) in labels {
        let mut path: Vec<_> = key.split('.').map(str::to_owned).collect();
        let free_from = path
            .iter()
            .skip(4)
            .position(|step| FREE_FORM.contains(&&*step.to_lowercase()))
            .map(|index| index + 5);
        // The fourth step is a name.
        let fixed = path
            .iter_mut()
            .take(free_from.unwrap_or(DEEPEST))
            .enumerate()
            .filter(|(index, _)| *index != 3);
        fixed.for_each(|(_, step)| *step = step.to_lowercase());
        let [first, second, _, _, .., last] = &path[..] else { continue };
        let is_list = LISTS.contains(&&**last)
            || path.ends_with(&["stripprefixregex".into(), "regex".into()]);
        let value = match parse_boolean(text) {
            _ if (&**first, &**second) != ("traefik", "http") || path.len() > DEEPEST => continue,
            _ if free_from.is_some() => json!(text),
            Some(false) if SWITCHES.contains(&&**last) => continue,
            _ if SWITCHES.contains(&&**last) => json!({}),
            _ if is_list => {
                text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
            }
            _ => json!(text),
        };
        if let Some(place) = path[2..]
            .iter()
            .try_fold(&mut tree, |node, step| descend(node, step))
            .filter(|place| place.is_null())
        {
            *place = value;
        }
    }
    tree
}

/// `step` is a key, or `key[index]`.
fn descend<'v>(node: &'v mut Value, step: &str) -> Option<&'v mut Value> {
    let (key, index) = step
        .strip_suffix(']')
        .and_then(|it| it.split_once('['))
        .map_or((step, None), |(key, index)| (key, Some(index)));
    if node.is_null() {
        *node = json!({});
    }
    let index =
        index.map(|index| index.parse::<usize>().ok().filter(|index| *index < LONGEST_LIST));
    let Some(index) = index else {
        return Some(node.as_object_mut()?.entry(key).or_insert(Value::Null));
    };
    let (index, items) =
        (index?, node.as_object_mut()?.entry(key).or_insert(json!([])).as_array_mut()?);
    items.resize(items.len().max(index + 1), Value::Null);
    items.get_mut(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document_of(labels: &[(&str, &str)]) -> Value {
        let labels = labels
            .iter()
            .map(|(key, value)| (format!("traefik.http.{key}"), (*value).to_owned()))
            .collect();
        let id = WorkloadId { namespace: "shop".parse().unwrap(), name: "web".parse().unwrap() };
        let door = Door { url: "http://wakeline:8080", header: "route", key: &|id| id.to_string() };
        document(&[Labelled { id, port: Some(80), tree: tree(&labels) }], &door)["http"].take()
    }

    #[test]
    fn a_router_keeps_its_rule_tls_and_middlewares_and_outranks_the_original() {
        let http = document_of(&[
            ("routers.Web.rule", "Host(`a.example`)"),
            ("routers.Web.entryPoints", "web, secure"),
            ("routers.Web.tls", "true"),
            ("routers.Web.tls.domains[0].sans", "b.example,c.example"),
            ("routers.Web.middlewares", "both@docker,waker,shared,limit@file"),
            ("middlewares.both.chain.middlewares", "Mark,other"),
            ("middlewares.Mark.headers.customRequestHeaders.Status", "a,b"),
            ("middlewares.waker.plugin.sablier.group", "shop"),
        ]);
        let router = json!({
            "rule": "Host(`a.example`)", "priority": 18, "service": "wakeline", "entrypoints": ["web", "secure"],
            "tls": {"domains": [{"sans": ["b.example", "c.example"]}]},
            "middlewares": ["both", "shared@docker", "limit@file", "wakeline_shop_web"],
        });
        assert_eq!(http["routers"], json!({"wakeline_shop_web_Web": router}));
        let middlewares = json!({
            "both": {"chain": {"middlewares": ["Mark", "other@docker"]}},
            "Mark": {"headers": {"customrequestheaders": {"Status": "a,b"}}},
            "wakeline_shop_web": {"headers": {"customRequestHeaders": {"route": "shop/web"}}},
        });
        assert_eq!(http["middlewares"], middlewares);
    }

    #[test]
    fn routers_to_other_ports_and_other_providers_are_left_alone() {
        let http = document_of(&[
            ("routers.admin.rule", "Path(`/admin`)"),
            ("routers.admin.service", "admin"),
            ("services.admin.loadbalancer.server.port", "81"),
            ("routers.board.rule", "Path(`/board`)"),
            ("routers.board.service", "api@internal"),
            ("routers.ruleless.tls[999999999]", "x"),
        ]);
        assert_eq!(http.get("routers"), None);
    }
}
