use serde_json::Value;
use wakeline_testkit::{Connection, Prometheus, Redis, Server, wait_for};

use crate::{ROOT, up};

const QUICK: &str =
    "route: false, run: {command: [APP]}, scale: {max: 20, idle: 0, downWindow: 0, poll: 100ms}";

fn trigger(prometheus: &Prometheus, query: &str) -> String {
    format!(
        "{{type: prometheus, serverAddress: 'http://{}', query: '{query}', threshold: 100}}",
        prometheus.server.address()
    )
}

#[test]
#[ignore = "needs prometheus"]
fn an_empty_result_and_nan_are_no_data_and_only_a_true_zero_scales_down() {
    let prometheus = Prometheus::start();
    let workload =
        |name, query| format!("{name}: {{{QUICK}, triggers: [{}]}}", trigger(&prometheus, query));
    let w = up(&[
        workload("app", "depth"),
        workload("typo", "sum(depth"),
        workload("many", "{job=\"test\"}"),
    ]
    .join(",\n "));
    prometheus.set(Some("1000"));
    w.wait(
        "app",
        r#"{"ready": 10, "reason": "prometheus wants 10 (reads 1000, 100 per instance)"}"#,
    );
    w.wait_for_reason("typo", "parse error");
    w.wait_for_reason("many", "series, not one");

    for value in [None, Some("NaN")] {
        prometheus.set(value);
        w.wait_for_reason("app", "trigger prometheus has no data");
        w.stays(2.0, "app", r#"{"desired": 10, "ready": 10}"#);
    }
    prometheus.set(Some("0"));
    w.wait("app", r#"{"state": "asleep"}"#);
}

#[test]
#[ignore = "needs prometheus and redis-server"]
fn while_one_trigger_fails_another_may_raise_the_count_but_not_lower_it_with_redis() {
    let (mut prometheus, redis) = (Prometheus::start(), Redis::start(""));
    let queue = format!(
        "{{type: redis, address: '{}', listName: work, listLength: 1}}",
        redis.server.address()
    );
    let w = up(&format!("app: {{{QUICK}, triggers: [{}, {queue}]}}", trigger(&prometheus, "600")));
    redis.run::<()>("RPUSH work 1 2 3");
    w.wait("app", r#"{"desired": 6}"#);
    prometheus.server.kill();
    w.wait_for_reason("app", "trigger prometheus fails");
    w.stays(1.0, "app", r#"{"desired": 6}"#);
    redis.run::<()>("RPUSH work 4 5 6 7 8");
    w.wait("app", r#"{"desired": 8}"#);
}

#[test]
#[ignore = "needs prometheus"]
fn the_alerts_fire_when_they_should_and_name_only_metrics_that_exist() {
    let w = up("app: {run: {command: [APP]}}");
    w.get("app", "/");
    w.shell(&format!("cd '{ROOT}/deploy/monitoring' && promtool check rules alerts.yaml && promtool test rules alerts.test.yaml")).assert(0, "SUCCESS");
    let page = w.metrics();
    let rules = std::fs::read_to_string(format!("{ROOT}/deploy/monitoring/alerts.yaml")).unwrap();
    for name in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("wakeline_"))
    {
        assert!(page.contains(&format!("# TYPE {} ", name.trim_end_matches("_total"))), "{name}");
    }
}

#[test]
#[ignore = "needs prometheus"]
fn every_query_of_the_grafana_dashboard_finds_data() {
    let w = up(
        "app: {run: {command: [APP]}}, broken: {run: {command: [sh, -c, exit 1]}}, unused: {run: {command: [APP]}}",
    );
    assert_eq!([w.get("app", "/").status, w.get("broken", "/").status], [200, 503]);
    let config = format!(
        "global: {{scrape_interval: 200ms}}\nscrape_configs: [{{job_name: w, authorization: {{credentials: '{}'}}, static_configs: [{{targets: ['{}']}}]}}]",
        w.token_for("metrics"),
        w.admin
    );
    let line = "prometheus --config.file=config.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:PORT";
    let server = Server::start(line, &[("config.yml", &config)]);
    let dashboard: Value = serde_json::from_slice(
        &std::fs::read(format!("{ROOT}/deploy/monitoring/grafana.json")).unwrap(),
    )
    .unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let variables = [
            ("$namespace", ".*"),
            ("$workload", ".*"),
            ("$__rate_interval", "1m"),
            ("$__range", "1h"),
            (" or vector(0)", ""),
        ];
        let query = variables
            .iter()
            .fold(target["expr"].as_str().unwrap().to_owned(), |query, (name, value)| {
                query.replace(name, value)
            });
        let form = format!("query={}", query.replace('+', "%2B"));
        let ask = || {
            let header = "Content-Type: application/x-www-form-urlencoded\r\n";
            (
                &query,
                Connection::open(server.address())
                    .send("test", "POST /api/v1/query", header, form.as_bytes())
                    .answer()
                    .text(),
            )
        };
        wait_for(ask, |(_, answer)| answer.contains(r#""result":[{"#));
    }
}
