//! `route:`

use wakeline_core::{HostPattern, Match, Name, Quiet, Route, Run};

use super::keys;
use crate::field::Field;
use crate::tree::Value;
use crate::values::{self, Parsed};

pub(super) const KEYS: &[&str] =
    &["hosts", "paths", "also", "maxInFlight", "hold", "drainTimeout", "quiet", "waitingPage"];
pub(super) const QUIET: &[&str] = &["paths", "userAgents", "connections"];
pub(super) const MATCH: &[&str] = &["hosts", "paths"];
pub(super) const HOLD: &[&str] = &["timeout", "max"];

pub(super) fn usual(name: &Name, run: &Run) -> Route {
    Route::new(HostPattern::Exact(format!("{name}.localhost")), run)
}

/// What is written changes `route`, whose first match `hosts` and `paths` are about.
pub(super) fn read(workload: Field<'_>, mut route: Route, is_default: bool) -> Option<Route> {
    let Some(field) = workload.get("route") else {
        return is_default.then_some(route);
    };
    if let Value::Scalar(_) = field.value() {
        let routed = field.parse(|text| {
            values::boolean(text).map_err(|_| "expected a map, or false for no route")
        });
        return routed.unwrap_or(true).then_some(route);
    }

    let field = field.with_keys(keys(KEYS, &["tcp"]));
    read_match(field, &mut route.matches[0]);
    for item in field.list("also") {
        item.with_keys(keys(MATCH, &[])).require("hosts");
        read_match(item, route.matches.push_mut(Match::host(HostPattern::Any)));
    }

    route.max_in_flight = field.read("maxInFlight", values::positive);
    field.set(&mut route.drain_timeout, "drainTimeout", values::duration);
    if let Some(hold) = field.get("hold") {
        let hold = hold.with_keys(keys(HOLD, &[]));
        hold.set(&mut route.hold.timeout, "timeout", values::positive_duration);
        hold.set(&mut route.hold.max, "max", |text| values::positive(text).map(u32::from));
    }
    route.quiet =
        field.get("quiet").map(quiet).filter(|it| *it != Quiet::default()).map(Into::into);
    field.set(&mut route.waiting_page, "waitingPage", values::boolean);
    Some(route)
}

fn quiet(field: Field<'_>) -> Quiet {
    let field = field.with_keys(keys(QUIET, &[]));
    let all = |key, parse: fn(&str) -> Parsed<String>| {
        field.list(key).into_iter().filter_map(|item| item.parse(parse)).collect()
    };
    Quiet {
        paths: all("paths", values::path_prefix),
        user_agents: all("userAgents", |text| match text {
            "" => Err("an empty text would match every request"),
            _ => Ok(text.to_owned()),
        }),
        connections: field.read("connections", values::positive_duration),
    }
}

fn read_match(field: Field<'_>, into: &mut Match) {
    list(field, "hosts", &mut into.hosts, values::host);
    list(field, "paths", &mut into.paths, values::path_prefix);
}

fn list<T>(route: Field<'_>, key: &str, setting: &mut Vec<T>, parse: fn(&str) -> Parsed<T>) {
    let Some(field) = route.get(key) else { return };
    let items = field.items();
    if items.is_empty() && !matches!(field.value(), Value::Map(_) | Value::Unknown) {
        field.invalid("with none, no request would ever match");
    }
    *setting = items.into_iter().filter_map(|item| item.parse(parse)).collect();
}
