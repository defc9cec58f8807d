//! `route:`

use wakeline_core::{HostPattern, Kind, Name, Route, Run};

use super::keys;
use crate::field::Field;
use crate::tree::Value;
use crate::values::{self, Parsed};

pub(super) const KEYS: &[&str] = &["hosts", "paths", "maxInFlight", "hold", "drainTimeout"];
/// Hosts times paths, for one workload.
const MOST_CLAIMS: usize = 10_000;

pub(super) fn read(workload: Field<'_>, name: &Name, kind: Kind, run: &Run) -> Option<Route> {
    let mut route = Route::new(HostPattern::Exact(format!("{name}.localhost")), run);
    let Some(field) = workload.get("route") else {
        return (kind == Kind::Service).then_some(route);
    };
    if let Value::Scalar(_) = field.value() {
        let routed = field.parse(|text| {
            values::boolean(text).map_err(|_| "expected a map, or false for no route")
        });
        return routed.unwrap_or(true).then_some(route);
    }

    let field = field.with_keys(keys(KEYS, &["tcp", "quiet"]));
    list(field, "hosts", &mut route.hosts, values::host);
    list(field, "paths", &mut route.paths, values::path_prefix);
    if route.hosts.len().saturating_mul(route.paths.len()) > MOST_CLAIMS {
        field.invalid(format!("at most {MOST_CLAIMS} pairs of host and path"));
        route.hosts.clear();
    }
    route.max_in_flight = field.read("maxInFlight", values::positive);
    field.set(&mut route.drain_timeout, "drainTimeout", values::duration);
    if let Some(hold) = field.get("hold") {
        let hold = hold.with_keys(keys(&["timeout", "max"], &[]));
        hold.set(&mut route.hold.timeout, "timeout", values::positive_duration);
        hold.set(&mut route.hold.max, "max", |text| values::positive(text).map(u32::from));
    }
    Some(route)
}

fn list<T>(route: Field<'_>, key: &str, setting: &mut Vec<T>, parse: fn(&str) -> Parsed<T>) {
    let Some(field) = route.get(key) else { return };
    let items = field.items();
    if items.is_empty() && !matches!(field.value(), Value::Map(_)) {
        field.invalid("with none, no request would ever match");
    }
    *setting = items.into_iter().filter_map(|item| item.parse(parse)).collect();
}
