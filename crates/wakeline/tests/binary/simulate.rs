//! `simulate`, against a real run and as a command.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use wakeline_testkit::{Server, Signal, Wakeline, wait_for};

use crate::{up_with, wakeline};

/// The pauses are the trace. They are far from `idle` on either side, so that a busy machine makes the same wakes.
fn predicts_a_real_run(format: &str) {
    let mut w = up_with(
        &format!("--access-log access --access-log-format {format}"),
        "app: {run: {command: [APP, --start-after, 400ms]}, route: {quiet: {paths: [/healthz]}},
         scale: {max: 4, idle: 4s, downWindow: 2s}, triggers: [{type: http, concurrency: 4}]}",
    );
    for (clients, path) in [(1, "/"), (10, "/?delay=3s"), (2, "/?delay=500ms")] {
        for _ in 0..2 {
            let open =
                Vec::from_iter((0..clients).map(|_| w.send("app", &format!("GET {path}"), b"")));
            open.into_iter().for_each(|mut request| assert_eq!(request.answer().status, 200));
            sleep(Duration::from_millis(500));
        }
        w.wait("app", r#"{"state": "asleep", "instances": []}"#);
        w.get("app", "/healthz");
        sleep(Duration::from_secs(1));
    }
    let history = w.json("history app");
    w.stop(Signal::TERM);
    let wakes = history["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|decision| decision["kind"] == "wake")
        .count();
    let time = |value: &serde_json::Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    let ended = history["ended"].as_array().unwrap();
    assert_eq!(ended.len(), w.journal("start").len(), "the history has dropped some");
    let real: f64 = ended
        .iter()
        .map(|instance| {
            time(&instance["ended"]).duration_since(time(&instance["started"])).as_secs_f64()
        })
        .sum();

    let result = &w.json("simulate wakeline.yaml --trace access")["results"][0];
    let predicted = result["instanceSeconds"].as_f64().unwrap();
    println!(
        "{wakes} wakes and {real:.2} instance-seconds; predicted {} and {predicted}",
        result["coldStarts"]
    );
    assert_eq!(
        json!([result["coldStarts"], result["requests"], result["peak"]]),
        json!([wakes, 26, 3])
    );
    assert!((predicted / real - 1.0).abs() < 0.1, "{predicted} against {real}");
}

#[test]
fn from_the_text_log_of_a_real_run_it_predicts_the_wakes_and_the_instance_seconds() {
    predicts_a_real_run("text");
}

#[test]
fn from_the_json_log_of_a_real_run_it_predicts_the_wakes_and_the_instance_seconds() {
    predicts_a_real_run("json");
}

fn with_trace(workloads: &str, trace: &str) -> Wakeline {
    let w = wakeline();
    std::fs::write(w.write("app.yaml", workloads).path("trace"), trace).unwrap();
    w
}

const APP: &str = "app: {run: {command: [APP]}, scale: {max: 9}}";
/// Three minutes apart, and then twenty.
const VISITS: &str =
    "time,duration\n2027-01-04 09:00:00,0\n2027-01-04 09:03:00,0\n2027-01-04 09:23:00,0\n";

#[test]
fn settings_are_compared_side_by_side_in_a_table_in_json_and_in_a_chart() {
    let w = with_trace(APP, VISITS);
    let command = "simulate app.yaml --trace trace --start-time 2s --vary scale.idle=1m,5m,30m";
    let results = w.json(command)["results"].take();
    let figures = results.as_array().unwrap().iter().map(|result| {
        json!([
            result["settings"]["scale.idle"],
            result["coldStarts"],
            result["waitSeconds"]["total"],
            result["instanceSeconds"].as_f64().unwrap().round()
        ])
    });
    assert_eq!(
        Vec::from_iter(figures),
        [
            json!(["1m", 3, 6.0, 186.0]),
            json!(["5m", 2, 4.0, 782.0]),
            json!(["30m", 1, 2.0, 3180.0])
        ]
    );
    w.cli(&format!("{command} --svg chart.svg")).assert(
        0,
        "app scale.idle=5m   3         2            2     4.0s     2.0s     0        0.217",
    );
    assert_eq!(
        std::fs::read_to_string(w.path("chart.svg")).unwrap().matches(">app scale.idle=").count(),
        3
    );
}

#[test]
fn a_setting_that_cannot_be_tried_is_named() {
    let w = with_trace(APP, VISITS);
    for (flag, code, words) in [
        ("scale.idel=1m", 1, "idle"),
        ("scale.idle=soon", 1, "--vary scale.idle=soon for app: "),
        ("scale.min=10", 1, "scale.min is 10, but scale.max is 9"),
        ("triggers.cpu.value=5", 1, "no workload has that"),
        ("route.hosts=a", 2, "route.hosts cannot be varied"),
        ("scale.max=1,2,3,4,5,6,7,8,9 --vary scale.idle=1,2,3,4,5,6,7,8", 1, "more than 64"),
        (
            "triggers.http.concurrency=1,2 --vary route.hold.max=5",
            0,
            "app triggers.http.concurrency=2 route.hold.max=5",
        ),
    ] {
        w.cli(&format!("simulate app.yaml --trace trace --vary {flag}")).assert(code, words);
    }
}

#[test]
fn a_varied_key_means_what_it_would_in_the_file_and_only_for_those_that_can_have_it() {
    let w = with_trace(
        "app: {run: {command: [APP]}, needs: [db]}, db: {run: {command: [APP]}, route: {tcp: 127.0.0.1:5432}},
         job: {kind: job, run: {command: [APP]}, triggers: [{type: redis, address: 'redis:6379', listName: work}]}",
        VISITS,
    );
    let figures = |flags: &str, field: &str| {
        let results = w.json(&format!("simulate app.yaml --trace trace {flags}"))["results"].take();
        json!(Vec::from_iter(results.as_array().unwrap().iter().map(|result| &result[field])))
    };
    assert_eq!(figures("--vary scale.idle=1m", "coldStarts"), json!([3, 3, 0]));
    assert_eq!(figures("--vary db:scale.min=0,3", "peak"), json!([1, 1, 1, 3, 0, 0]));

    std::fs::write(
        w.path("trace"),
        format!("time,workload,duration\n{}", "0,job,600\n".repeat(20)),
    )
    .unwrap();
    assert_eq!(figures("--workload job --vary scale.max=1,20", "unserved"), json!([0, 0]));
}

#[test]
fn with_no_trace_it_shows_the_week_in_the_zone_that_is_asked_for() {
    let w = with_trace(
        "app: {run: {command: [APP]}, scale: {idle: 10m},
         triggers: [{type: cron, name: office, timezone: Europe/Paris, start: 0 9 * * 1-5, end: 0 19 * * 1-5, desiredReplicas: 2}]}",
        "",
    );
    // The clocks go forward on the Sunday.
    let command = "simulate app.yaml --from 2027-03-25 --timezone Europe/London";
    w.cli(command)
        .assert(0, "Fri 2027-03-26 08:00:00  0 -> 2  cron office wants 2 until 19:00")
        .assert(0, "Mon 2027-03-29 18:10:00  1 -> 0");
    let result = &w.json(command)["results"][0];
    assert_eq!(
        (&result["coldStarts"], result["instanceHours"].as_f64().unwrap().round()),
        (&json!(5), 101.0)
    );
}

#[test]
fn a_trace_that_cannot_be_read_gets_its_name_its_line_and_the_cause() {
    let w = with_trace(APP, "time\n\n03/04/2027 09:00\n");
    w.cli("simulate app.yaml --trace trace")
        .assert(1, "trace: line 3: \"03/04/2027 09:00\" may have the day or the month first");
    w.cli("simulate app.yaml --trace trace --time-format day-first")
        .assert(0, "From Sat 2027-04-03 09:00:00");
    w.cli_with_input("simulate app.yaml --trace -", "time\n1999-01-01\n2027-01-01\n")
        .assert(1, "more than 400 days");
    w.cli("simulate app.yaml --trace missing").assert(1, "cannot read missing");
}

/// Sends a request through a real proxy, and replays its log.
fn replays_the_log_of(mut proxy: Server) {
    let ask = || {
        wakeline_testkit::Connection::open(proxy.address())
            .send("app.localhost", "GET /?delay=1500ms", "", b"")
            .answer()
            .status
    };
    wait_for(ask, |status| *status == 200);
    let log = wait_for(
        || std::fs::read_to_string(proxy.path("access.log")).unwrap(),
        |log| log.contains("200") && log.ends_with('\n'),
    );
    proxy.kill();
    let result = with_trace(APP, &log).json("simulate app.yaml --trace trace");
    assert_eq!(
        json!([result["results"][0]["requests"], result["results"][0]["coldStarts"]]),
        json!([log.lines().count(), 1]),
        "{log}"
    );
}

fn sample() -> Server {
    Server::start(concat!(env!("CARGO_BIN_EXE_wakeline"), " sample --port PORT"), &[])
}

#[test]
#[ignore = "needs nginx"]
fn it_reads_what_nginx_writes_with_clients() {
    let app = sample();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
         http {{ access_log access.log; server {{ listen 127.0.0.1:PORT; location / {{ proxy_pass http://{}; }} }} }}",
        app.address()
    );
    replays_the_log_of(Server::start(
        "nginx -p . -e stderr -c nginx.conf",
        &[("nginx.conf", &config)],
    ));
}

#[test]
#[ignore = "needs traefik"]
fn it_reads_what_traefik_writes_with_docker() {
    let app = sample();
    let routes = format!(
        "http: {{routers: {{app: {{rule: 'PathPrefix(`/`)', service: app}}}}, services: {{app: {{loadBalancer: {{servers: [{{url: 'http://{}'}}]}}}}}}}}",
        app.address()
    );
    for format in ["common", "json"] {
        let line = format!(
            "traefik --global.checknewversion=false --entrypoints.web.address=127.0.0.1:PORT --providers.file.filename=routes.yaml
             --accesslog.filepath=access.log --accesslog.format={format} --accesslog.filters.statuscodes=200"
        );
        replays_the_log_of(Server::start(&line, &[("routes.yaml", &routes)]));
    }
}
