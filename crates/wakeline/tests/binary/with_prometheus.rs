use wakeline_testkit::{Prometheus, Redis};

use crate::up;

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
