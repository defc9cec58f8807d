//! Compose files. The labels of each service that opts in are put in the shape of a native file, with
//! their places, so the native reader and every lint apply to them.
//!
//! The Docker engine describes its containers in this format too, with an `x-wakeline` key for what
//! only it can know.

mod labels;
mod sablier;
mod settings;

use std::collections::BTreeSet;

use wakeline_core::{Match, Objection};

use self::labels::Labels;
use self::settings::Settings;
use crate::field::Field;
use crate::report::Report;
use crate::tree::{Entry, Node, Span, Value};
use crate::{native, traefik, values};

/// Of `run`, what describes a container without changing it.
const RUN: &[&str] = &["port", "ready", "busy", "startTimeout", "stopTimeout", "cpu", "memory"];
const LISTS: &[&str] = &["hosts", "paths", "userAgents", "needs", "groups"];

struct Service<'n> {
    entry: &'n Entry<'n>,
    labels: Labels,
}

struct Project<'n> {
    name: String,
    services: Vec<Service<'n>>,
    /// From the engine.
    live: Option<&'n Node<'n>>,
    report: &'n Report<'n>,
}

/// `None` if `root` is no Compose file, or one in a folder that has nothing for us.
pub(crate) fn as_native<'n>(root: &'n Node<'n>, report: &'n Report<'n>) -> Option<Node<'static>> {
    let all = Field::root(root, report).get("services")?;
    let services = root
        .get("services")?
        .entries()
        .iter()
        .map(|entry| Service { entry, labels: Labels::of(&entry.node) });
    let services: Vec<_> = services.filter(|service| service.labels.opt_in(report)).collect();
    if services.is_empty() {
        (!report.source.is_from_folder).then_some(())?;
        let objection =
            Objection::warning("none-opted-in", "", "no service here is Wakeline's to manage");
        all.object_to_key(objection.help("give one the label `wakeline.enable: true`"));
    }
    let name = project_name(root, report);
    let project = Project { name, services, live: root.get("x-wakeline"), report };

    let workloads = project.services.iter().map(|service| {
        let Entry { key, key_span, .. } = service.entry;
        let node = project.workload(service).into_node(*key_span);
        Entry { key: values::nearest_name(key).to_string().into(), key_span: *key_span, node }
    });
    let map = |entries| Node { span: root.span, value: Value::Map(entries) };
    Some(map([Entry {
        key: "workloads".into(),
        key_span: root.span,
        node: map(workloads.collect()),
    }]
    .into()))
}

/// As Compose makes it, from `name` or else from the folder.
fn project_name(root: &Node<'_>, report: &Report<'_>) -> String {
    let written = root
        .get("name")
        .and_then(Node::as_str)
        .and_then(labels::interpolated)
        .filter(|name| !name.is_empty());
    let name = match written {
        Some(name) if root.get("x-wakeline").is_some() => return name,
        Some(name) => name,
        None => report.source.dir.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let name =
        name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), "");
    Some(name.trim_start_matches(['_', '-']))
        .filter(|name| !name.is_empty())
        .unwrap_or("default")
        .to_owned()
}

impl Project<'_> {
    fn workload(&self, service: &Service<'_>) -> Settings {
        let Entry { key: name, key_span: home, node } = service.entry;
        let mut settings = self.own_labels(&service.labels);
        let zone = self.live.and_then(|live| live.get("timezone")?.as_str());
        sablier::read(&service.labels, zone.unwrap_or("UTC"), &mut settings, self.report);

        let adoptee = match self.live.and_then(|live| live.get("standalone")) {
            Some(_) => format!("container/{name}"),
            None => format!("service/{}/{name}", self.name),
        };
        settings.suggest("namespace", *home, values::nearest_name(&self.name));
        settings.suggest("run.adopt", *home, adoptee);
        // No container is ever added, so there is none to surge with.
        settings.suggest("rollout.surge", *home, 0);
        let copies = node.get("scale").or_else(|| node.get("deploy")?.get("replicas"));
        if let Some(copies) =
            copies.and_then(|it| values::positive_count(it.as_str()?).ok()).filter(|it| *it > 1)
        {
            settings.suggest("scale.max", *home, copies);
        }
        let needs: Vec<_> = depends_on(node)
            .filter(|it| self.services.iter().any(|other| other.entry.key == *it))
            .collect();
        if let Some(written) = node.get("depends_on") {
            settings.suggest_node(
                "needs",
                settings::list(written.span, needs.into_iter().map(values::nearest_name)),
            );
        }
        if !settings.is_off("route") {
            self.route(service, &mut settings);
        }
        settings
    }

    /// `wakeline.scale.idle`, or just `wakeline.idle`.
    fn own_labels(&self, labels: &Labels) -> Settings {
        let mut settings = Settings::default();
        for (rest, label) in labels.under("wakeline.").filter(|(rest, _)| *rest != "enable") {
            let mut path: Vec<_> = rest.split('.').collect();
            path.splice(0..0, native::heading_of(path[0]));
            let is_list = path.last().is_some_and(|key| LISTS.contains(key));
            let problem = match path[..] {
                ["run", key] if RUN.contains(&key) => None,
                ["run", key, ..]
                    if !RUN.contains(&key) && native::heading_of(key) != Some("run") =>
                {
                    None
                }
                ["namespace" | "kind" | "run" | "rollout", ..] => {
                    let message = format!(
                        "`{rest}` cannot be set by a label, since the container is not Wakeline's"
                    );
                    Some(Objection::error("not-applicable", "", message))
                }
                ["route" | "scale" | "triggers" | "needs" | "groups", ..] => None,
                _ => {
                    let objection = Objection::error(
                        "unknown-key",
                        "",
                        format!("unknown label `wakeline.{}`", path[0]),
                    );
                    Some(match native::nearest_setting(path[0]) {
                        Some(known) => objection.help(format!("did you mean `wakeline.{known}`?")),
                        None => objection.help(
                            "a label is a key of the native file, such as `wakeline.scale.idle`",
                        ),
                    })
                }
            };
            let twice = || {
                Objection::error(
                    "duplicate-key",
                    "",
                    format!("another label has set `{}`", path.join(".")),
                )
            };
            if let Some(objection) = problem
                .or_else(|| (!settings.set(&path, label.key_span, label.node(is_list))).then(twice))
            {
                self.report.add(label.key_span, objection);
            }
        }
        settings
    }

    fn route(&self, service: &Service<'_>, settings: &mut Settings) {
        let Entry { key: name, key_span: home, node } = service.entry;
        let traefik = || service.labels.under("traefik.http.");
        let is_proxied = settings.has("route") || traefik().next().is_some();
        let is_tied = settings.has("groups")
            || self.services.iter().any(|other| depends_on(&other.entry.node).any(|it| it == name));

        let of_traefik =
            traefik().filter(|(key, _)| key.to_lowercase().ends_with(".loadbalancer.server.port"));
        let of_traefik: BTreeSet<_> =
            of_traefik.filter_map(|(_, label)| label.value.clone()).collect();
        let ports = [of_traefik, ports(node, "ports"), ports(node, "expose")]
            .into_iter()
            .find(|ports| !ports.is_empty());
        match Vec::from_iter(ports.unwrap_or_default()).as_slice() {
            _ if settings.has("run.port") => {}
            [only] => settings.suggest("run.port", *home, only),
            // Its image may expose one.
            [] if self.live.is_none() => {}
            several if !is_proxied && (is_tied || several.is_empty()) => {
                return settings.suggest("route", *home, false);
            }
            several => {
                let found = if several.is_empty() {
                    "no port".to_owned()
                } else {
                    format!("the ports {}", several.join(", "))
                };
                let objection =
                    Objection::error("ambiguous-port", "", format!("{name} has {found}"));
                self.report.add(
                    *home,
                    objection.help(
                        "choose one with the label `wakeline.port`, or set `wakeline.route: false`",
                    ),
                );
            }
        }
        if !settings.has("route.hosts") {
            let rules =
                traefik().filter(|(key, _)| key.starts_with("routers.") && key.ends_with(".rule"));
            let mut pairs: Vec<_> = rules
                .filter_map(|(_, rule)| traefik::pairs(rule.value.as_ref()?))
                .flatten()
                .collect();
            // A rule for any host is for Traefik to apply.
            pairs.retain(|(host, _)| host.is_some());
            settings.suggest_node("route.hosts", settings::list(*home, self.hosts(name)));
            settings.suggest_node("route.also", also(*home, &traefik::matches(pairs)));
        }
    }

    fn hosts(&self, service: &str) -> Vec<String> {
        let (name, namespace) = (values::nearest_name(service), values::nearest_name(&self.name));
        let unique =
            self.live.and_then(|live| live.get("unique")).map(Node::items).unwrap_or_default();
        let short = unique
            .iter()
            .any(|it| it.as_str() == Some(service))
            .then(|| format!("{name}.localhost"));
        short.into_iter().chain([format!("{name}.{namespace}.localhost")]).collect()
    }
}

fn also(span: Span, matches: &[Match]) -> Node<'static> {
    let each = matches.iter().map(|Match { hosts, paths }| {
        let mut one = Settings::default();
        one.suggest_node("hosts", settings::list(span, hosts));
        one.suggest_node("paths", settings::list(span, paths));
        one.into_node(span)
    });
    Node { span, value: Value::List(each.collect()) }
}

/// A service that must run to its end is not one to wait for, or to keep awake.
fn depends_on<'n>(service: &'n Node<'n>) -> impl Iterator<Item = &'n str> {
    let lasts = |it: &&Entry<'_>| {
        it.node.get("condition").and_then(Node::as_str) != Some("service_completed_successfully")
    };
    service.get("depends_on").into_iter().flat_map(move |node| {
        node.items()
            .iter()
            .filter_map(Node::as_str)
            .chain(node.entries().iter().filter(lasts).map(|it| &*it.key))
    })
}

/// The container's side of its TCP ports.
fn ports(service: &Node<'_>, key: &str) -> BTreeSet<String> {
    let port = |item: &Node<'_>| {
        let text =
            labels::interpolated(item.get("target").unwrap_or(item).as_str()?.rsplit(':').next()?)?;
        let (port, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
        let is_tcp = item.get("protocol").and_then(Node::as_str).unwrap_or(protocol) == "tcp";
        let ends = port.split('-').filter(|end| is_tcp && values::port(end).is_ok());
        Some(ends.map(str::to_owned).collect::<Vec<_>>())
    };
    service
        .get(key)
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .filter_map(port)
        .flatten()
        .collect()
}
