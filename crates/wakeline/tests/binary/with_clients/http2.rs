//! HTTP/2 and gRPC, in cleartext.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use wakeline_testkit::{Outcome, Signal, Wakeline};

use super::{ASLEEP, curl, nginx};
use crate::up;

const APP: &str = "app: {run: {command: [APP]}, scale: {idle: 100ms}}";

/// For the shell. It reads its messages from standard input.
pub(super) fn grpcurl(
    flags: &str,
    host: &str,
    address: impl std::fmt::Display,
    method: &str,
) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../sample");
    format!(
        "grpcurl {flags} -max-time 60 -import-path {folder} -proto echo.proto -authority {host} -d @ {address} sample.Echo/{method}"
    )
}

/// Each word is one message.
fn call(w: &Wakeline, name: &str, method: &str, words: &[&str]) -> Outcome {
    let messages: String = words.iter().map(|word| format!(r#"{{"words": ["{word}"]}}"#)).collect();
    let mut outcome = w.shell(&format!(
        "echo '{messages}' | {}",
        grpcurl("-plaintext", &format!("{name}.localhost"), w.gateway, method)
    ));
    outcome.text.retain(|c| !" \n\"".contains(c));
    outcome
}

#[test]
#[ignore = "needs curl"]
fn an_authority_is_routed_as_a_host_is_and_either_version_reaches_either() {
    let w = up(&format!(
        "{APP}, new: {{run: {{command: [APP], ready: /healthz}}, route: {{protocol: http2}}}}"
    ));
    let port = w.gateway.port();
    let ask = |flags: &str, host: &str| {
        curl(
            &w,
            &format!("{flags} -H 'Cookie: a=1' -H 'Cookie: b=2' http://{host}:{port}/headers?line"),
        )
    };
    ask("--http2-prior-knowledge", "other.localhost").assert(0, "No route");
    w.wait("app", r#"{"state": "asleep", "requests": 0}"#);

    let seen =
        ask("--http2-prior-knowledge", "APP.localhost").assert(0, "GET /headers?line HTTP/1.1\n");
    seen.assert(0, &format!("host: APP.localhost:{port}\n")).assert(0, "cookie: a=1; b=2\n");
    for flags in ["--http1.1", "--http2-prior-knowledge", "--http2"] {
        ask(flags, "new.localhost")
            .assert(0, &format!("GET http://new.localhost:{port}/headers?line HTTP/2.0\n"));
    }
}

#[test]
#[ignore = "needs curl"]
fn a_large_body_of_unknown_length_goes_through_every_pair_of_versions() {
    let w = up(&format!("{APP}, new: {{run: {{command: [APP]}}, route: {{protocol: http2}}}}"));
    w.shell("head -c 20000000 /dev/urandom >sent").assert(0, "");
    for (flags, name) in [
        ("--http2-prior-knowledge", "app"),
        ("--http2-prior-knowledge", "new"),
        ("--http1.1", "new"),
    ] {
        let url = format!("http://{name}.localhost:{}/echo", w.gateway.port());
        curl(&w, &format!("{flags} -X GET -T - {url} <sent | cmp - sent")).assert(0, "");
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn each_kind_of_call_works_from_asleep_and_keeps_its_status() {
    let w = up(APP);
    for (method, words, code, expected) in [
        ("Once", &["a"][..], 0, "{words:[a]}"),
        ("Thrice", &["a"], 0, "{words:[a]}{words:[a]}{words:[a]}"),
        ("Join", &["a", "b"], 0, "{words:[a,b]}"),
        ("Each", &["a", "b"], 0, "{words:[a]}{words:[b]}"),
        ("Missing", &["a"], 64 + 5, "Code:NotFound"),
    ] {
        w.wait("app", ASLEEP);
        call(&w, "app", method, words).assert(code, expected);
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn a_stream_carries_each_message_at_once_counts_as_use_and_outlasts_a_shutdown() {
    let mut w = up(APP);
    let mut command =
        w.wrapped(&["sh", "-c", &grpcurl("-plaintext", "app.localhost", w.gateway, "Each")]);
    let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
    let mut exchange = |word: &str| {
        writeln!(input, r#"{{"words": ["{word}"]}}"#).unwrap();
        assert!(output.any(|line| line.unwrap().contains(word)));
    };
    exchange("first");
    w.stays(1.0, "app", r#"{"state": "awake", "inFlight": 1}"#);
    wakeline_testkit::signal(w.pid(), Signal::TERM);
    w.stays(1.0, "app", r#"{"inFlight": 1}"#);
    exchange("second");
    drop(input);
    assert!(client.wait().unwrap().success() && w.exit().success());
}

#[test]
#[ignore = "needs grpcurl"]
fn the_gateways_own_refusals_have_grpc_statuses() {
    let w = up("app: {run: {command: [APP, --start-after, 1h]}, route: {hold: {timeout: 100ms}}},
        full: {run: {command: [APP, --start-after, 1h]}, route: {hold: {max: 1}}}");
    call(&w, "nobody", "Once", &["a"]).assert(64 + 12, "Noroutematches");
    call(&w, "app", "Once", &["a"]).assert(64 + 4, "intime");
    let _held = w.send("full", "GET /", b"");
    w.wait("full", r#"{"held": 1}"#);
    call(&w, "full", "Once", &["a"]).assert(64 + 8, "Toomany");
    w.cli("pause app --replicas 0").assert(0, "");
    call(&w, "app", "Once", &["a"]).assert(64 + 14, "paused");
}

#[test]
#[ignore = "needs nghttp"]
fn each_stream_of_a_connection_counts_as_a_request() {
    let w = up(
        "app: {run: {command: [APP]}, route: {hosts: '*', protocol: http2}, scale: {max: 10}, triggers: [{type: http, concurrency: 5}]}",
    );
    let url = format!("http://{}/?delay=1h", w.gateway);
    let mut client = w.wrapped(&["nghttp", "--multiply", "20", &url]).spawn().unwrap();
    w.wait("app", r#"{"inFlight": 20, "desired": 4, "ready": 4}"#);
    client.kill().and_then(|()| client.wait()).unwrap();
    w.wait("app", r#"{"inFlight": 0}"#);
    w.shell(&format!("nghttp --verbose http://{}/", w.gateway))
        .assert(0, "MAX_CONCURRENT_STREAMS(0x03):256");
}

#[test]
#[ignore = "needs h2load"]
fn uploads_that_are_held_do_not_starve_the_one_in_flight_on_their_connection() {
    let w = up("app: {run: {command: [APP]}, route: {hosts: '*', maxInFlight: 1}}");
    let line = format!(
        "head -c 300000 /dev/zero >body; h2load -T 60 -c 1 -m 200 -n 200 -d body http://{}/echo",
        w.gateway
    );
    w.shell(&line).assert(0, "200 succeeded");
}

#[test]
#[ignore = "needs nginx and h2load"]
fn requests_that_an_instance_declines_by_goaway_or_for_want_of_streams_are_sent_again_whole() {
    let mut w = crate::wakeline();
    let echo = wakeline_testkit::Server::start(
        &format!("{} sample --port PORT", env!("CARGO_BIN_EXE_wakeline")),
        &[],
    );
    let server = format!(
        "listen 127.0.0.1:PORT http2; keepalive_requests 10; http2_max_concurrent_streams 20; location / {{ proxy_pass http://{}; }}",
        echo.address()
    );
    w.write(
        "wakeline.yaml",
        &format!(
            "app: {{run: {{command: '{}'}}, route: {{hosts: '*', protocol: http2}}}}",
            nginx(&w, &server)
        ),
    );
    w.start("up");
    let line = format!(
        "head -c 1000 /dev/zero >body; h2load -T 60 -c 1 -m 50 -n 300 -d body http://{}/echo",
        w.gateway
    );
    w.shell(&line).assert(0, "300 2xx").assert(0, "(300000) data");
}

#[test]
#[ignore = "needs nghttp"]
fn a_client_that_takes_none_of_its_answer_or_leaves_while_held_stops_counting() {
    let w = crate::up_with(
        "--idle-timeout 500ms",
        "app: {run: {command: [APP]}, route: {hosts: '*'}}, never: {run: {command: [APP, --start-after, 1h]}}",
    );
    w.shell(&format!("nghttp --window-bits 0 'http://{}/bytes?kib=1024'", w.gateway));
    w.wait("app", r#"{"requests": 1, "inFlight": 0}"#);
    let url = format!("http://{}/", w.gateway);
    let mut client =
        w.wrapped(&["nghttp", "-H", ":authority: never.localhost", &url]).spawn().unwrap();
    w.wait("never", r#"{"held": 1}"#);
    w.stays(1.5, "never", r#"{"held": 1}"#);
    client.kill().and_then(|()| client.wait()).unwrap();
    w.wait("never", r#"{"held": 0}"#);
}

#[test]
#[ignore = "needs grpcurl"]
fn a_stream_ends_as_unavailable_when_its_instance_dies_or_is_in_the_way() {
    let w = up(APP);
    for crashes in [true, false] {
        let mut command =
            w.wrapped(&["sh", "-c", &grpcurl("-plaintext", "app.localhost", w.gateway, "Each")]);
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = client.stdin.take().unwrap();
        let mut output = BufReader::new(client.stdout.take().unwrap()).lines();
        writeln!(input, r#"{{"words": ["first"]}}"#).unwrap();
        assert!(output.any(|line| line.unwrap().contains("first")));
        if crashes {
            wakeline_testkit::signal(w.alive()[0].pid, Signal::KILL);
        } else {
            w.cli("restart app --wait").assert(0, "");
        }
        w.wait("app", r#"{"inFlight": 0}"#);
        drop(input);
        assert_eq!(client.wait().unwrap().code(), Some(64 + 14));
    }
}
