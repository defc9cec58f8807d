//! One Wakeline takes over from another, with no connection refused and no instance restarted.

use std::fs;
use std::net::SocketAddr;

use wakeline_process::Port;
use wakeline_testkit::{Connection, Receiver, Signal, Traffic, is_alive, signal, wait_for};

use crate::openfaas::Faas;
use crate::streams::{event_stream, read_to_end};
use crate::{up, up_with, wakeline};

const APP: &str = "app: {run: {command: [APP]}, scale: {idle: 1h}, rollout: {settle: 100ms}}";

#[test]
fn three_replacements_under_load_keep_every_port_stream_call_and_instance() {
    let port = Port::free().unwrap();
    let tcp = SocketAddr::from(([127, 0, 0, 1], port.number));
    let mut w = up(&format!(
        "{APP}, db: {{run: {{command: [APP]}}, route: {{tcp: '{tcp}'}}}}, store: {{run: {{command: [APP]}}}},
        shop: {{run: {{command: 'echo $STORE_URL >url; exec wakeline sample'}}, needs: store}}"
    ));
    assert_eq!(w.get("shop", "/").status, 200);
    let needed =
        fs::read_to_string(w.path("url")).unwrap().trim()["http://".len()..].parse().unwrap();
    let traffic = [w.gateway, tcp, needed]
        .map(|address| Traffic::start(address, "app.localhost", "/?delay=5ms", 1));
    let mut events = event_stream(&w, "app");
    let mut long = w.send("app", "POST /?delay=8s", b"order");
    wait_for(|| w.journal("start").len(), |starts| *starts == 3);
    let addresses = (w.gateway, w.admin);

    for _ in 0..3 {
        w.start("up --replace");
        assert_eq!((w.gateway, w.admin), addresses);
        assert_eq!(Connection::open(tcp).send("db", "GET /", "", b"").answer().status, 200);
    }
    assert_eq!(long.answer().status, 200);
    // Each event is a tenth of a second, so these are from well after the last replacement.
    assert_eq!(std::iter::from_fn(|| events.chunk()).take(150).count(), 150);
    assert!(traffic.map(Traffic::finish).iter().all(|requests| *requests > 0));
    assert_eq!(w.journal("start").len(), 3);
    drop(events);
    w.wait_for_predecessors();
}

#[test]
fn the_old_ones_requests_are_use_and_a_deploy_waits_for_them_or_closes_their_streams() {
    let mut w = up("app: {run: {command: [APP]}, scale: {idle: 100ms}},
        slow: {run: {command: 'until [ -e go ]; do sleep 0.05; done; exec wakeline sample'}}");
    let mut events = event_stream(&w, "app");
    let mut long = w.send("app", "POST /?delay=8s", b"order");
    let mut held = w.send("slow", "POST /", b"order");
    w.wait("app", r#"{"inFlight": 2}"#);
    w.wait("slow", r#"{"held": 1}"#);
    w.start("up --replace");
    fs::write(w.path("go"), "").unwrap();
    assert_eq!(held.answer().status, 200);
    w.wait_for_reason("app", "in flight");

    w.cli("restart app --wait").assert(0, "");
    assert_eq!(long.answer().status, 200);
    read_to_end(&mut events);
    w.wait_for_predecessors();
}

#[test]
fn the_old_one_serves_on_and_wakes_workloads_if_the_new_one_cannot_start() {
    let mut w = up(&format!("{APP}, cold: {{run: {{command: [APP]}}}}"));
    let traffic = Traffic::start(w.gateway, "app.localhost", "/?delay=5ms", 2);
    let warm = w.get("app", "/").pid();
    w.cli("up").assert(1, "give --replace");
    for _ in 0..2 {
        w.cli("up --replace --listen 127.0.0.1:0 --admin 127.0.0.1:0 --access-log missing/log")
            .assert(1, "missing/log");
        w.cli("status").assert(0, "cold");
        assert_eq!(w.get("cold", "/").status, 200);
        w.cli("restart cold --wait").assert(0, "");
    }
    w.start("up --replace");
    traffic.finish();
    assert_eq!(w.get("app", "/").pid(), warm);
    w.wait_for_predecessors();
}

#[test]
fn a_new_one_that_lacks_the_old_ones_files_does_not_take_over() {
    let w = up("cold: {run: {command: [APP]}}");
    w.shell("mkdir elsewhere && cd elsewhere && wakeline up --replace --data-dir ../data --listen 127.0.0.1:0 --admin 127.0.0.1:0")
        .assert(1, "the running Wakeline serves cold from");
    assert_eq!(w.get("cold", "/").status, 200);
}

#[test]
fn an_async_call_that_is_out_is_made_once_and_those_behind_it_do_not_wait_for_it() {
    let receiver = Receiver::start(|_| "200 OK".into());
    let flags = "--callback-hosts 127.0.0.1";
    let mut w = up_with(flags, "echo: {namespace: openfaas-fn, run: {command: [APP]}}");
    let queue = |w: &wakeline_testkit::Wakeline, id: &str, delay: &str| {
        let headers =
            format!("X-Call-Id: {id}\r\nX-Callback-Url: http://{}/\r\n", receiver.address);
        let path = format!("POST /async-function/echo?delay={delay}");
        assert_eq!(w.call_with(&path, &headers, b"order").status, 202);
    };
    let mut early = Connection::open(w.gateway);
    let head = format!(
        "X-Call-Id: late\r\nX-Callback-Url: http://{}/\r\nContent-Length: 2\r\n",
        receiver.address
    );
    early.send("localhost", "POST /async-function/echo", &head, b"").write("a");
    queue(&w, "long", "8s");
    wait_for(|| w.journal("call").len(), |calls| *calls == 1);

    w.start(&format!("up --replace {flags}"));
    assert_eq!(early.write("b").answer().status, 202);
    queue(&w, "short", "0");
    receiver.wait(3);
    w.wait_for_predecessors();
    let mut calls = Vec::from_iter(w.journal("call").into_iter().map(|call| call.detail));
    calls.sort();
    assert_eq!(calls, ["late", "long", "short"]);
}

#[test]
fn a_wakeline_that_is_stopping_gives_up_the_data_folder_before_its_last_request_has_ended() {
    let mut w = up(APP);
    let instance = w.get("app", "/").pid();
    let long = w.send("app", "POST /?delay=1h", b"order");
    w.wait("app", r#"{"inFlight": 1}"#);
    let old = w.pid();
    signal(old, Signal::TERM);
    w.wait_for_log("shutting down");
    w.start("up");
    assert_eq!(w.get("app", "/").pid(), instance);
    assert!(is_alive(old));
    drop(long);
    w.wait_for_predecessors();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs systemd-socket-activate"]
fn a_passed_socket_is_served_and_a_reload_names_the_new_process_with_systemd() {
    let (mut w, port) = (wakeline(), Port::free().unwrap());
    let address = SocketAddr::from(([127, 0, 0, 1], port.number));
    let manager = std::os::unix::net::UnixDatagram::bind(w.path("notify")).unwrap();
    manager.set_read_timeout(Some(wakeline_testkit::PATIENCE)).unwrap();
    let notification = || {
        let mut buffer = [0; 64];
        let length = manager.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
    };
    w.write("wakeline.yaml", "app: {run: {command: 'env >env; exec wakeline sample'}}");
    let line = format!(
        "exec systemd-socket-activate -l {address} -E NOTIFY_SOCKET={} wakeline up --data-dir data --admin 127.0.0.1:0 --listen {address}",
        w.path("notify").display()
    );
    // The first connection is what starts it.
    let first = std::thread::spawn(move || {
        wait_for(|| std::net::TcpStream::connect(address).is_ok(), |is_open| *is_open);
        Traffic::start(address, "app.localhost", "/?delay=5ms", 2)
    });
    w.launch(w.wrapped(&["sh", "-c", &line]));
    let traffic = first.join().unwrap();
    assert_eq!(notification(), "READY=1");
    let instance = w.get("app", "/").pid();
    let environment = fs::read_to_string(w.path("env")).unwrap();
    assert!(!environment.contains("NOTIFY_SOCKET") && !environment.contains("LISTEN_"));

    signal(w.pid(), Signal::USR2);
    let successor = notification().strip_prefix("MAINPID=").unwrap().parse().unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        assert!(w.exit().success());
        traffic.finish();
        assert_eq!(w.get("app", "/").pid(), instance);
    }));
    signal(successor, Signal::KILL);
    outcome.unwrap();
}
