//! Requests that are not use, and the page for browsers that wait.

use std::io::Read;

use wakeline_testkit::{Answer, Connection, Wakeline, wait_for};

use crate::up;

const BROWSER: &str = "Accept: text/html,*/*\r\nSec-Fetch-Mode: navigate\r\n";

fn ask(w: &Wakeline, request: &str, headers: &str) -> Answer {
    Connection::open(w.gateway).send("app.localhost", request, headers, b"").answer()
}

#[test]
fn monitors_get_a_fixed_answer_while_it_sleeps_reach_it_while_it_is_up_and_keep_nothing_awake() {
    let w = up(
        "app: {run: {command: [APP]}, route: {quiet: {paths: /healthz, userAgents: uptimerobot}}, scale: {idle: 500ms}}",
    );
    let monitors = || {
        [ask(&w, "GET /healthz", ""), ask(&w, "GET /", "User-Agent: x UptimeRobot/2.0\r\n")]
            .map(|answer| (answer.status, answer.text().contains("Hello")))
    };
    assert_eq!(monitors(), [(200, false); 2]);
    assert_eq!(w.journal("start"), []);

    let mut real = w.send("app", "GET /drip?count=2&delay=1h", b"");
    real.head();
    assert_eq!(monitors(), [(200, true); 2]);
    drop(real);
    wait_for(monitors, |answers| {
        assert!(answers.iter().all(|(status, _)| *status == 200));
        w.alive().is_empty()
    });
    assert_eq!(w.journal("start").len(), 1);
    assert!(ask(&w, "POST /healthz", "").text().contains("Hello"));
    wait_for(|| w.alive(), Vec::is_empty);
    assert!(ask(&w, "GET /healthz-report", "").text().contains("Hello"));
}

#[test]
fn a_silent_connection_stops_being_use_and_a_talking_one_does_not() {
    let w = up(
        "app: {run: {command: [APP]}, route: {quiet: {connections: 2s}}, scale: {idle: 50ms, sleep: freeze}}",
    );
    let mut socket = Connection::open(w.gateway);
    assert_eq!(
        socket
            .send("app.localhost", "GET /", "Connection: upgrade\r\nUpgrade: echo\r\n", b"")
            .head()
            .status,
        101
    );
    wakeline_testkit::stays(3.0, || socket.write("a").bytes(1), |echo| echo == b"a");
    assert_eq!(socket.0.read(&mut [0]).unwrap(), 0, "it is closed once the workload sleeps");
    w.wait("app", r#"{"state": "asleep"}"#);
}

#[test]
fn a_browser_gets_a_page_that_wakes_the_workload_and_other_clients_are_held() {
    let w = up(
        "app: {run: {command: 'until [ -e go ]; do sleep 0.02; done; exec wakeline sample'}, route: {waitingPage: true}}",
    );
    let page = ask(&w, "GET /", BROWSER);
    assert_eq!((page.status, page.header("cache-control")), (503, Some("no-store")));
    assert!(
        page.header("content-type").unwrap().starts_with("text/html")
            && page.text().contains("refresh")
    );
    w.wait("app", r#"{"state": "waking", "held": 0}"#);

    let mut held = [w.send("app", "GET /", b""), Connection::open(w.gateway)];
    held[1].send("app.localhost", "POST /echo", BROWSER, b"a form");
    w.wait("app", r#"{"held": 2}"#);
    std::fs::write(w.path("go"), "").unwrap();
    assert_eq!(held.map(|mut request| request.answer().status), [200; 2]);
    assert!(ask(&w, "GET /", BROWSER).text().contains("Hello"));
}
