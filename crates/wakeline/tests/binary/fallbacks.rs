//! Routes by header, and what answers in an instance's place.

use wakeline_testkit::{Answer, Connection, Server, Wakeline, wait_for};

use crate::up;

const NEVER_READY: &str = "run: {command: [APP, --start-after, 1h]}";

fn ask(w: &Wakeline, path: &str, headers: &str) -> Answer {
    Connection::open(w.gateway).send("app.localhost", &format!("GET {path}"), headers, b"").answer()
}

#[test]
fn among_rules_for_one_path_the_one_with_most_headers_wins() {
    let app = |name, route| {
        format!(
            "{name}: {{run: {{command: [APP, --name, {name}]}}, route: {{hosts: app.localhost, {route}}}}}"
        )
    };
    let w = up(&[
        app("plain", ""),
        app("any", "headers: {X-Beta: ~}"),
        app("both", "headers: {x-beta: 'yes', x-team: a}"),
        app("deeper", "paths: /deep"),
    ]
    .join(", "));
    for (path, headers, expected) in [
        ("/", "", "plain"),
        ("/", "x-beta: no\r\nx-team: a\r\n", "any"),
        ("/", "X-BETA: no\r\nX-Beta: yes\r\nX-Team: a\r\n", "both"),
        ("/deep", "x-beta: yes\r\nx-team: a\r\n", "deeper"),
    ] {
        assert!(ask(&w, path, headers).text().contains(expected), "{expected}");
    }
}

#[test]
fn fixed_answers_wake_nothing_and_a_placeholder_stands_in_for_the_wake_that_it_starts() {
    let w = up("app: {run: {command: [APP]}, route: {
        fixed: [{paths: /robots.txt, always: true, answer: {files: {robots.txt: Go away}}}, {paths: /up, answer: {status: 204}}],
        placeholder: {body: Soon, headers: {Retry-After: 1, Content-Length: 99}}}}");
    assert_eq!(
        (ask(&w, "/robots.txt", "").text(), ask(&w, "/up", "").status),
        ("Go away".into(), 204)
    );
    w.wait("app", r#"{"state": "asleep", "requests": 0}"#);

    let first = ask(&w, "/", "");
    assert_eq!(
        (first.status, first.header("retry-after"), &*first.text()),
        (503, Some("1"), "Soon")
    );
    w.wait("app", r#"{"ready": 1}"#);
    wait_for(|| ask(&w, "/up", "").text(), |text| text.contains("Hello"));
    assert_eq!(ask(&w, "/robots.txt", "").text(), "Go away");
}

#[test]
fn a_request_that_finds_the_queue_full_gets_the_overflow_answer() {
    let w = up(&format!(
        "app: {{{NEVER_READY}, route: {{hold: {{max: 1}}, overflow: {{status: 429}}}}}}"
    ));
    let _held = w.send("app", "GET /", b"");
    w.wait("app", r#"{"held": 1}"#);
    assert_eq!(ask(&w, "/", "").verdict(), (429, None));
}

#[test]
fn a_standby_takes_the_whole_request_that_would_have_been_refused() {
    let mut standby =
        Server::start(&format!("{} sample --port PORT", env!("CARGO_BIN_EXE_wakeline")), &[]);
    let w = up(&format!(
        "app: {{{NEVER_READY}, route: {{hold: {{timeout: 100ms}}, standby: '{}'}}}}",
        standby.address()
    ));
    assert_eq!(w.send("app", "POST /echo", b"order").answer().text(), "order");
    standby.kill();
    assert_eq!(ask(&w, "/", "").verdict(), (504, Some("hold-timeout")));
}

#[test]
fn the_limit_on_an_answer_counts_neither_the_wake_nor_a_body() {
    let w = up("app: {run: {command: [APP, --start-after, 3s]}, route: {answerTimeout: 2s}}");
    assert_eq!(ask(&w, "/drip?count=2&delay=2500ms", "").text(), "drop 0\ndrop 1\n");
    let mut upload = Connection::open(w.gateway);
    upload.write(
        "POST /?delay=2500ms HTTP/1.1\r\nHost: app.localhost\r\nContent-Length: 9\r\n\r\nhalf",
    );
    assert_eq!(upload.answer().status, 200);
    drop(upload);
    assert_eq!(
        w.send("app", "POST /?delay=1h", b"whole").answer().verdict(),
        (504, Some("answer-timeout"))
    );
    w.wait("app", r#"{"inFlight": 0, "ready": 1}"#);
}
