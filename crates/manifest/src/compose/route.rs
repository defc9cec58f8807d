//! A service's port and hosts, where no label of ours gives them.

use std::collections::BTreeSet;

use wakeline_model::{Diagnostic, Match};

use super::{Project, Service};
use crate::labels::{self, Settings, settings};
use crate::traefik::{self, Pair};
use crate::tree::{Entry, Node, Span, Value};
use crate::values;

impl Project<'_> {
    pub(super) fn route(&self, service: &Service<'_>, settings: &mut Settings) {
        let Entry { key: name, key_span: home, node } = service.entry;
        let is_proxied =
            settings.has("route") || service.labels.under("traefik.http.").next().is_some();
        let is_tied = || settings.has("groups") || self.is_needed(service);
        let mut ports = traefik_ports(service);
        if ports.is_empty() {
            ports.extend(
                ["ports", "expose"]
                    .iter()
                    .filter_map(|key| node.get(key))
                    .flat_map(Node::items)
                    .filter_map(tcp_ports)
                    .flatten(),
            );
        }
        match Vec::from_iter(ports).as_slice() {
            _ if settings.has("run.port") => {}
            [only] => settings.suggest("run.port", *home, only),
            // Its image may expose one.
            [] if self.live.is_none() => {}
            several if !is_proxied && (several.is_empty() || is_tied()) => {
                return settings.suggest("route", *home, false);
            }
            several => {
                let found = if several.is_empty() {
                    "no port".to_owned()
                } else {
                    format!("the ports {}", several.join(", "))
                };
                let diagnostic =
                    Diagnostic::error("ambiguous-port", "", format!("{name} has {found}"));
                let help =
                    "choose one with the label `wakeline.port`, or set `wakeline.route: false`";
                self.report.add(*home, diagnostic.help(help));
            }
        }
        if !settings.has("route.hosts") {
            let is_guarded = service.labels.under("").any(|(key, _)| traefik::is_guard(key));
            if is_guarded || (self.is_needed(service) && !is_proxied) {
                return settings.suggest_node("route.localHosts", settings::list(*home, [""; 0]));
            }
            // Traefik can tell apart two routers for one host, by their entry points. We cannot.
            let mut pairs = traefik_pairs(service);
            let others = self.managed().filter(|other| other.name() != name);
            if !pairs.is_empty() {
                let contested: Vec<_> = others.flat_map(traefik_pairs).collect();
                pairs.retain(|pair| !contested.contains(pair));
            }
            settings.suggest_node("route.localHosts", settings::list(*home, self.hosts(name)));
            settings.suggest_node("route.also", also(*home, &traefik::matches(pairs)));
        }
    }

    fn hosts(&self, service: &str) -> Vec<String> {
        let name = values::nearest_name(service);
        let namespace = values::nearest_name(&self.name);
        let unique =
            self.live.and_then(|live| live.get("unique")).map(Node::items).unwrap_or_default();
        let short = unique
            .iter()
            .any(|item| item.as_str() == Some(service))
            .then(|| format!("{name}.localhost"));
        short.into_iter().chain([format!("{name}.{namespace}.localhost")]).collect()
    }
}

fn traefik_ports(service: &Service<'_>) -> BTreeSet<String> {
    service.labels.of_traefik("services", "loadbalancer.server.port").map(str::to_owned).collect()
}

/// Only those that name a host, and surely lead to the one port.
fn traefik_pairs(service: &Service<'_>) -> Vec<Pair> {
    let has_one_port = traefik_ports(service).len() <= 1;
    let pairs = service.labels.of_traefik("routers", "rule").filter_map(traefik::pairs).flatten();
    pairs.filter(|(host, _)| has_one_port && host.is_some()).collect()
}

fn also(span: Span, matches: &[Match]) -> Node<'static> {
    let each = matches.iter().map(|Match { hosts, paths, .. }| {
        let mut one = Settings::default();
        one.suggest_node("hosts", settings::list(span, hosts));
        one.suggest_node("paths", settings::list(span, paths));
        one.into_node(span)
    });
    Node { span, value: Value::List(each.collect()) }
}

/// The container's side of an item of `ports` or `expose`: one port, or the ends of a range.
fn tcp_ports(item: &Node<'_>) -> Option<Vec<String>> {
    let text =
        labels::interpolated(item.get("target").unwrap_or(item).as_str()?.rsplit(':').next()?)?;
    let (port, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
    let is_tcp = item.get("protocol").and_then(Node::as_str).unwrap_or(protocol) == "tcp";
    Some(
        port.split('-')
            .filter(|end| is_tcp && values::port(end).is_ok())
            .map(str::to_owned)
            .collect(),
    )
}
