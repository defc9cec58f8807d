//! Streams, which have no end that a deploy or a stop could wait for.

use std::net::SocketAddr;

use wakeline_process::Port;
use wakeline_testkit::{Connection, Signal, Wakeline};

use crate::{applied, up};

pub(crate) fn event_stream(w: &Wakeline, name: &str) -> Connection {
    let mut stream = Connection::open(w.gateway);
    let accept = "Accept: text/event-stream\r\n";
    stream.send(&format!("{name}.localhost"), "GET /drip?count=60000&delay=100ms", accept, b"");
    assert_eq!(stream.head().status, 200);
    stream
}

/// Reads an event stream to its last chunk. One that is cut off fails the test.
pub(crate) fn read_to_end(stream: &mut Connection) {
    let began = std::time::Instant::now();
    while stream.chunk().is_some() {
        assert!(began.elapsed() < wakeline_testkit::PATIENCE, "the stream was not closed");
    }
}

#[test]
fn a_deploy_on_a_fixed_port_closes_each_kind_of_stream_in_its_own_way() {
    let ports = [(); 2].map(|()| Port::free().unwrap());
    let tcp = SocketAddr::from(([127, 0, 0, 1], ports[0].number));
    // The process engine takes no port that is reserved, so that one is given up first.
    let fixed = ports.into_iter().next_back().unwrap().number;
    let w = applied(&format!(
        "app: {{run: {{command: [APP], port: {fixed}}}}}, db: {{run: {{command: [APP, --count-bytes]}}, route: {{tcp: '{tcp}'}}}}"
    ));
    let mut events = event_stream(&w, "app");
    let mut socket = Connection::open(w.gateway);
    socket.send("app.localhost", "GET /", "Connection: upgrade\r\nUpgrade: websocket\r\n", b"");
    assert_eq!(socket.head().status, 101);
    assert_eq!(socket.write([0x81, 2, b'h', b'i']).bytes(4)[2..], *b"hi");
    let mut plain = Connection::open(tcp);
    w.wait("db", r#"{"inFlight": 1}"#);
    let before = w.get("app", "/").pid();

    for name in ["app", "db"] {
        w.cli(&format!("restart {name}")).assert(0, "");
    }
    assert_ne!(w.get("app", "/").pid(), before);
    read_to_end(&mut events);
    assert_eq!(socket.rest(), [0x88, 2, 0x03, 0xf4]);
    assert_eq!(plain.rest(), b"");
}

#[test]
fn a_stream_goes_on_while_nobody_waits_for_its_instance() {
    let w = applied("app: {run: {command: [APP]}, scale: {max: 2}, rollout: {settle: 100ms}}");
    let mut events = event_stream(&w, "app");
    w.cli("restart app --wait").assert(0, "");
    w.wait("app", r#"{"draining": 1}"#);
    w.stays(7.0, "app", r#"{"draining": 1, "inFlight": 1}"#);
    assert!(events.chunk().is_some());
}

#[test]
fn a_stop_closes_a_stream_and_finishes_a_streamed_answer_to_a_post() {
    let mut w = up("app: {run: {command: [APP]}}");
    let mut events = event_stream(&w, "app");
    let mut answer = Connection::open(w.gateway);
    answer.send(
        "app.localhost",
        "POST /drip?count=8&delay=1s",
        "Accept: text/event-stream\r\n",
        b"",
    );
    w.wait("app", r#"{"inFlight": 2}"#);
    wakeline_testkit::signal(w.pid(), Signal::TERM);
    read_to_end(&mut events);
    assert!(answer.answer().text().ends_with("data: 7\n\n"));
    assert!(w.exit().success());
}
