use std::collections::BTreeSet;

use wakeline_testkit::{Traffic, wait_for};

use crate::up;

#[test]
fn requests_at_a_sleeping_workload_wait_for_it_and_all_succeed() {
    let w = up("app: {run: {command: [APP, --start-after, 2s]}, scale: {idle: 500ms}}");
    w.wait("app", r#"{"state": "asleep", "ready": 0}"#);
    let requests: Vec<_> = (0..100).map(|_| w.send("app", "POST /echo", b"order")).collect();
    for mut request in requests {
        let answer = request.answer();
        assert_eq!((answer.verdict(), answer.text().as_str()), ((200, None), "order"));
    }
    w.wait(
        "app",
        r#"{"state": "asleep", "draining": 0, "requests": 100, "reason": "idle for 500ms"}"#,
    );
    assert_eq!((w.journal("start").len(), w.alive().len()), (1, 0));

    assert_eq!(w.get("app", "/").status, 200);
    assert_eq!(w.journal("start").len(), 2);
    w.wait_for_log("app sleeps, 1 -> 0: idle for 500ms");

    w.wait_for_log(&format!("app is at http://app.localhost:{}/", w.gateway.port()));
}

#[test]
fn one_request_starts_as_many_instances_as_wake_says() {
    let w = up("app: {run: {command: [APP]}, scale: {wake: 2, max: 10}}");
    assert_eq!(w.get("app", "/").status, 200);
    w.wait("app", r#"{"desired": 2, "ready": 2}"#);
    w.wait_for_log("app wakes, 0 -> 2: in use by requests (1 held, 0 in flight)");
    assert_eq!(w.journal("start").len(), 2);
}

#[test]
fn load_raises_the_count_from_min_to_max_and_back_with_no_failed_request() {
    let w = up(
        "app: {run: {command: [APP]}, scale: {min: 3, max: 5, downWindow: 1s}, triggers: [{type: http, concurrency: 5}]}",
    );
    assert_eq!(w.status("app")["desired"], 3);
    w.wait("app", r#"{"ready": 3, "requests": 0, "reason": "scale.min is 3"}"#);
    // A little traffic runs throughout, so that the instances that go are stopped under it.
    let trickle = Traffic::start(w.gateway, "app.localhost", "/?delay=100ms", 5);
    let flood = Traffic::start(w.gateway, "app.localhost", "/?delay=200ms", 40);
    w.wait("app", r#"{"desired": 5, "ready": 5}"#);
    w.wait_for_reason("app", "and scale.max is 5");
    let flooded = flood.finish();
    w.wait("app", r#"{"desired": 3, "ready": 3, "draining": 0}"#);
    let sent = flooded + trickle.finish();
    assert_eq!(w.json("status app")["workloads"][0]["requests"], sent);
    assert_eq!(w.journal("start").len(), 5);
}

#[test]
fn held_requests_raise_the_count_from_zero_before_any_instance_is_ready() {
    let w = up(
        "app: {run: {command: [APP, --start-after, 1h]}, scale: {max: 10}, route: {maxInFlight: 3}}",
    );
    let _requests: Vec<_> = (0..10).map(|_| w.send("app", "GET /", b"")).collect();
    w.wait("app", r#"{"state": "waking", "held": 10, "desired": 4, "starting": 4}"#);
}

#[test]
fn a_request_rate_raises_the_count() {
    let w = up("app: {run: {command: [APP]}, scale: {max: 2}, triggers: [{type: http, rate: 2}]}");
    let traffic = Traffic::start(w.gateway, "app.localhost", "/?delay=10ms", 1);
    w.wait("app", r#"{"ready": 2}"#);
    w.wait_for_reason("app", "requests a second, 2 per instance");
    traffic.finish();
}

#[test]
fn cpu_use_anywhere_in_the_process_tree_keeps_a_workload_awake_with_no_requests() {
    // The work is done by grandchildren that each live for only a moment.
    let w = up("app: {
        run: {command: 'touch burning; (while [ -e burning ]; do ls -R /usr/lib | wc; done) >/dev/null 2>&1 & wakeline sample', cpu: 100m},
        scale: {idle: 2s}, triggers: [{type: http}, {type: cpu, value: 10}]}");
    let pid = w.get("app", "/").pid();
    w.wait("app", r#"{"keptAwakeBy": ["trigger cpu"]}"#);
    w.stays(4.0, "app", r#"{"state": "awake", "ready": 1, "requests": 1}"#);
    assert!(wakeline_testkit::is_alive(pid));
    std::fs::remove_file(w.path("burning")).unwrap();
    w.wait("app", r#"{"state": "asleep", "draining": 0}"#);
}

#[test]
fn memory_use_keeps_a_workload_awake_with_no_requests() {
    let w = up(
        "app: {run: {command: [APP], memory: 400Mi}, scale: {idle: 1s}, triggers: [{type: http}, {type: memory, value: 50}]}",
    );
    // Memory is measured once a second, so an open request has to cover the time until it is seen.
    let mut open_request = w.send("app", "GET /drip?count=2&delay=1h", b"");
    assert_eq!(open_request.head().status, 200);
    assert_eq!(w.get("app", "/hold?mib=300&for=10s").status, 200);
    wait_for(|| w.status("app"), |status| status["votes"][1]["active"] == true);
    drop(open_request);
    w.wait("app", r#"{"keptAwakeBy": ["trigger memory"]}"#);
    w.stays(3.0, "app", r#"{"state": "awake", "ready": 1}"#);
    w.wait("app", r#"{"state": "asleep", "draining": 0, "requests": 2}"#);
    assert_eq!(w.journal("start").len(), 1);
}

#[test]
fn an_open_schedule_keeps_one_process_however_idle_http_is() {
    let hour = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).hour();
    let (start, end) = ((hour + 22) % 24, (hour + 2) % 24);
    let w = up(&format!(
        "app: {{run: {{command: [APP]}}, scale: {{idle: 100ms, downWindow: 0}}, triggers: [{{type: http}},
         {{type: cron, name: office, timezone: UTC, start: '0 {start} * * *', end: '0 {end} * * *', desiredReplicas: 1}}]}}"
    ));
    w.wait(
        "app",
        &format!(
            r#"{{"ready": 1, "requests": 0, "reason": "cron office wants 1 until {end:02}:00"}}"#
        ),
    );
    assert_eq!(w.get("app", "/").status, 200);
    w.stays(2.0, "app", r#"{"desired": 1, "ready": 1}"#);
    assert_eq!(w.journal("start").len(), 1);
}

#[test]
fn scaling_down_stops_the_idle_instances_and_lets_the_busy_finish() {
    let w = up("app: {run: {command: [APP]}, scale: {min: 3, max: 3}}");
    w.wait("app", r#"{"ready": 3}"#);
    let pids: BTreeSet<_> = (0..6).map(|_| w.get("app", "/").pid()).collect();
    assert_eq!(pids.len(), 3, "requests are spread");
    let mut upload = wakeline_testkit::Connection::open(w.gateway);
    upload.send("app.localhost", "POST /echo", "Content-Length: 4\r\n", b"").write("ab");
    w.wait("app", r#"{"inFlight": 1}"#);

    w.cli("pause app --replicas 1").assert(0, "paused at 1");
    w.wait("app", r#"{"ready": 1, "draining": 0, "inFlight": 1}"#);
    w.cli("pause app --replicas 0").assert(0, "paused at 0");
    w.stays(0.5, "app", r#"{"ready": 0, "draining": 1}"#);
    assert_eq!(upload.write("cd").answer().text(), "abcd");
    wait_for(|| w.alive(), Vec::is_empty);
}

#[test]
fn a_request_that_outlasts_the_drain_timeout_does_not_keep_its_instance() {
    let w = up(
        "app: {run: {command: [APP, --ignore-term], stopTimeout: 200ms}, route: {drainTimeout: 200ms}}",
    );
    let mut slow = w.send("app", "POST /?delay=1h", b"order");
    w.wait("app", r#"{"inFlight": 1}"#);
    w.cli("pause app --replicas 0").assert(0, "");
    assert_eq!(slow.answer().verdict(), (502, Some("instance-broke")));
    w.wait("app", r#"{"draining": 0}"#);
    w.cli("history app").assert(0, "was told to stop, and was killed by signal 9");
}

#[test]
fn how_soon_a_held_request_follows_readiness_does_not_depend_on_the_timeouts() {
    let timeouts = ["2s", "5s", "20s"];
    let workload = |t| {
        format!(
            "t{t}: {{run: {{command: [APP, --start-after, 600ms], startTimeout: {t}}}, route: {{hold: {{timeout: 1m}}}}, scale: {{idle: 0}}}}"
        )
    };
    let w = up(&timeouts.map(workload).join(",\n "));
    // A busy machine only adds to the lag, and a probe that backs off adds to every wake. So the least
    // lag is Wakeline's own. The typical one is the benchmark's to measure.
    let least_lag = |name: String| {
        let lag = |_| {
            assert_eq!(w.get(&name, "/").status, 200);
            let answered = jiff::Timestamp::now();
            w.wait(&name, r#"{"state": "asleep", "draining": 0}"#);
            let logs = w.cli(&format!("logs {name}")).text;
            let listening = logs.lines().rfind(|line| line.contains("listening")).unwrap();
            answered.duration_since(listening.split(' ').next().unwrap().parse().unwrap())
        };
        let lags: Vec<_> = (0..10).map(lag).collect();
        assert!(lags.iter().any(|lag| lag.as_millis() <= 50), "{name}: {lags:?}");
    };
    std::thread::scope(|scope| {
        timeouts.iter().for_each(|t| drop(scope.spawn(move || least_lag(format!("t{t}")))))
    });
}
