//! The behaviour that a function's image expects of any platform, because OpenFaaS's watchdog runs
//! in it.

use http::{HeaderMap, StatusCode, Uri};
use wakeline_model::WorkloadId;

pub const SECRETS: &str = "/var/openfaas/secrets";
/// The label by which policies and dashboards that were made for OpenFaaS select a function.
pub const FUNCTION_LABEL: &str = "faas_function";

/// Returns the variables for the watchdog. After SIGTERM it goes on serving for
/// `healthcheck_interval`, 30 s by default, until a load balancer has noticed. Here the instance
/// has been drained by then, so one second is left for its child to end in.
pub fn variables(id: &WorkloadId) -> [(String, String); 2] {
    [("OPENFAAS_NAME".into(), id.name.to_string()), ("healthcheck_interval".into(), "1s".into())]
}

/// Returns the port of the watchdog's child. In `http` mode the watchdog is healthy at once, and
/// answers 500 until its child listens there.
pub fn child_port<'e>(variable: impl Fn(&str) -> Option<&'e str>) -> Option<u16> {
    if variable("mode")? != "http" {
        return None;
    }
    let url: Uri = variable("http_upstream_url").or(variable("upstream_url"))?.parse().ok()?;
    let is_local = ["127.0.0.1", "localhost", "0.0.0.0", "[::1]"].contains(&url.host()?);
    if is_local { Some(url.port_u16().unwrap_or(80)) } else { None }
}

/// Returns whether the response is from the `max_inflight` limiter, which proves that the function
/// has not run.
pub fn is_turned_away(status: StatusCode, headers: &HeaderMap) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        && headers.get("x-openfaas-internal").is_some_and(|part| part == "faas-middleware")
}

/// The longest time that a refused connection is taken to need. On loopback it takes far less, even
/// on a busy node.
const MAX_REFUSAL_SECONDS: f64 = 0.05;

/// Returns whether the response is the watchdog's own, because the function's server does not
/// listen yet. The watchdog sends the same one when the server dies during a call, and only the
/// time that it reports tells the two apart.
pub fn is_child_absent(status: StatusCode, headers: &HeaderMap) -> bool {
    let seconds = || headers.get("x-duration-seconds")?.to_str().ok()?.parse::<f64>().ok();
    status == StatusCode::INTERNAL_SERVER_ERROR
        && headers.get("x-openfaas-internal").is_some_and(|part| part == "of-watchdog")
        && seconds().is_some_and(|seconds| seconds < MAX_REFUSAL_SECONDS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_child_that_has_died_during_a_call_is_not_taken_for_absent() {
        let is_absent = |seconds: &str| {
            let response = http::Response::builder()
                .header("X-OpenFaaS-Internal", "of-watchdog")
                .header("X-Duration-Seconds", seconds);
            super::is_child_absent(
                http::StatusCode::INTERNAL_SERVER_ERROR,
                response.headers_ref().unwrap(),
            )
        };
        assert_eq!(["0.000412", "0.731009", "soon"].map(is_absent), [true, false, false]);
    }

    #[test]
    fn only_a_child_in_the_same_container_is_waited_for() {
        let port = |mode, url| {
            super::child_port(|name| match name {
                "mode" => Some(mode),
                "upstream_url" => Some(url),
                _ => None,
            })
        };
        assert_eq!(port("http", "http://127.0.0.1:3000"), Some(3000));
        assert_eq!(port("http", "http://localhost"), Some(80));
        assert_eq!(port("http", "http://backend:3000"), None);
        assert_eq!(port("streaming", "http://127.0.0.1:3000"), None);
    }
}
