//! The priorities of routers, and whether two of them can match the same request.

use std::collections::BTreeSet;

use serde_json::Value;

/// Returns the router's priority. Traefik's default is the length of the rule.
pub(crate) fn priority(router: &Value) -> i64 {
    let written = router["priority"]
        .as_str()
        .and_then(|text| text.parse().ok())
        .filter(|priority| *priority != 0);
    written.unwrap_or(router["rule"].as_str().map_or(0, str::len) as i64)
}

/// Returns the next higher priority. To Traefik, 0 means that none is set.
pub(crate) fn above(priority: i64) -> i64 {
    if priority == -1 { 1 } else { priority.saturating_add(1) }
}

/// Returns whether a request may match both routers. It cannot only if each is for named hosts alone,
/// and they share none.
pub(crate) fn may_overlap(one: &Value, other: &Value) -> bool {
    hosts(one).zip(hosts(other)).is_none_or(|(one, other)| !one.is_disjoint(&other))
}

/// Returns the hosts that the router's rule names, or `None` if it may match others too.
fn hosts(router: &Value) -> Option<BTreeSet<String>> {
    let rule = router["rule"].as_str()?.to_lowercase();
    if rule.contains('!') || !rule.split("||").all(|branch| branch.contains("host(")) {
        return None;
    }
    let quoted = rule.split(['`', '"']).skip(1).step_by(2);
    Some(quoted.filter(|text| !text.starts_with('/')).map(str::to_owned).collect())
}
