//! With real clients: curl, grpcurl, nghttp and a WebSocket client.

mod http2;
mod tls;

use std::process::Stdio;

use wakeline_testkit::{Outcome, Wakeline};

use crate::up;

const ASLEEP: &str = r#"{"state": "asleep", "instances": []}"#;

/// Every host is this machine.
fn curl(w: &Wakeline, arguments: &str) -> Outcome {
    w.shell(&format!("curl -sS --max-time 60 --connect-to ::127.0.0.1: {arguments}"))
}

/// The command of a workload that is nginx, with this inside of its `server` block.
fn nginx(w: &Wakeline, server: &str) -> &'static str {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|folder| format!("{folder}_temp_path .;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid.PORT; events {{}} http {{ access_log off; {folders} server {{ {server} }} }}"
    );
    std::fs::write(w.path("template"), config).unwrap();
    "sed s/PORT/$PORT/g template >$PORT.conf; exec nginx -e stderr -p . -c $PORT.conf"
}

#[test]
#[ignore = "needs websocketd and wsdump"]
fn a_websocket_wakes_its_server_and_carries_messages_both_ways() {
    use std::io::{BufRead, BufReader, Write};
    let w = up(
        "app: {run: {command: [websocketd, --address, 127.0.0.1, --port, $PORT, cat]}, route: {hosts: '*'}, scale: {idle: 100ms}}",
    );
    let mut command = w.wrapped(&["wsdump", "--raw", &format!("ws://{}/", w.gateway)]);
    let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (client.stdin.take().unwrap(), BufReader::new(client.stdout.take().unwrap()).lines());
    for message in ["one", "two"] {
        writeln!(input, "{message}").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), message);
        w.stays(0.5, "app", r#"{"state": "awake", "inFlight": 1}"#);
    }
    client.kill().and_then(|()| client.wait()).unwrap();
    w.wait("app", ASLEEP);
}

#[test]
#[ignore = "needs python3"]
fn a_wake_does_not_flood_a_server_with_a_short_listen_queue() {
    let command =
        "until [ -e go ]; do sleep 0.02; done; exec python3 -m http.server -b 127.0.0.1 $PORT";
    let w = up(&format!("app: {{run: {{command: '{command}'}}, route: {{answerTimeout: 20s}}}}"));
    let held: Vec<_> = (0..300).map(|_| w.send("app", "GET /wakeline.yaml", b"")).collect();
    w.wait("app", r#"{"held": 300}"#);
    std::fs::write(w.path("go"), "").unwrap();
    let answered = held.into_iter().map(|mut request| request.answer().status);
    assert_eq!(answered.filter(|status| *status == 200).count(), 300);
}

#[test]
#[ignore = "needs nginx"]
fn an_answer_may_have_hundreds_of_headers_and_the_bound_is_named() {
    let mut w = crate::wakeline();
    let many =
        |count| String::from_iter((0..count).map(|number| format!("add_header X-{number} a;")));
    let server = format!(
        "listen 127.0.0.1:PORT; location /many {{ {} return 200; }} location /more {{ {} return 200; }}",
        many(300),
        many(600)
    );
    let command = nginx(&w, &server);
    w.write("wakeline.yaml", &format!("app: {{run: {{command: '{command}'}}}}"));
    w.start("up");
    assert_eq!(w.get("app", "/many").header("x-299"), Some("a"));
    assert_eq!(w.get("app", "/more").verdict(), (502, Some("answer-too-large")));
}
