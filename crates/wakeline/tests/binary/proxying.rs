use std::io::Write;

use wakeline_testkit::{Connection, wait_for};

use crate::{up, wakeline};

const PLAIN: &str = "app: {run: {command: [APP]}}";

#[test]
fn letter_case_and_port_do_not_matter_and_the_host_is_passed_on_as_sent() {
    let w = up("app: {run: {command: [APP]}, route: {hosts: [app.test]}}");
    let get = |host, target: &str| {
        Connection::open(w.gateway).send(host, &format!("GET {target}"), "", b"").answer()
    };
    assert_eq!(get("other.test:8080", "/").verdict(), (404, Some("no-route")));
    w.stays(0.2, "app", r#"{"state": "asleep", "requests": 0}"#);
    for host in ["app.test", "app.test:8080", "APP.test:80"] {
        assert!(get(host, "/headers").text().lines().any(|line| line == format!("host: {host}")));
    }
    assert!(get("other.test", "http://app.test:1/headers").text().contains("host: app.test:1\n"));
    assert_eq!(
        Connection::open(w.gateway).write("GET / HTTP/1.1\r\n\r\n").answer().verdict(),
        (400, Some("bad-request"))
    );
}

#[test]
fn paths_choose_between_workloads_on_one_host() {
    let w = up("site: {run: {command: [APP, --name, site]}, route: {hosts: '*.localhost'}},
        api: {run: {command: [APP, --name, api]}, route: {hosts: shop.localhost, paths: /api/}}");
    assert!(w.get("shop", "/api/orders?page=2").text().contains("from api"));
    assert!(w.get("shop", "/apiary").text().contains("from site"));
}

#[test]
fn bodies_stream_in_both_directions() {
    let w = up(PLAIN);
    let mut echo = Connection::open(w.gateway);
    echo.send("app.localhost", "POST /echo", "Transfer-Encoding: chunked\r\n", b"")
        .write("5\r\nfirst\r\n");
    assert_eq!(echo.head().status, 200);
    assert_eq!(echo.chunk().unwrap(), b"first", "echoed before the request has ended");
    assert_eq!(echo.write("4\r\nlast\r\n0\r\n\r\n").chunk().unwrap(), b"last");
    assert_eq!(echo.chunk(), None);

    let large: Vec<_> = (0..8 << 20).map(|index: u32| (index % 251) as u8).collect();
    let mut sender = echo.0.get_ref().try_clone().unwrap();
    echo.send("app.localhost", "PUT /echo", &format!("Content-Length: {}\r\n", large.len()), b"");
    std::thread::scope(|scope| {
        scope.spawn(|| sender.write_all(&large).unwrap());
        assert!(echo.answer().body == large);
    });
}

#[test]
fn an_upgraded_connection_wakes_the_workload_and_keeps_it_awake() {
    let w = up("app: {run: {command: [APP]}, scale: {idle: 100ms}}");
    let mut socket = Connection::open(w.gateway);
    let head = socket
        .send(
            "app.localhost",
            "GET /",
            "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n",
            b"",
        )
        .head();
    assert_eq!((head.status, head.header("upgrade")), (101, Some("websocket")));
    w.stays(1.0, "app", r#"{"state": "awake", "inFlight": 1}"#);
    assert_eq!(socket.write("ping").bytes(4), b"ping");
    drop(socket);
    w.wait("app", r#"{"state": "asleep", "inFlight": 0}"#);
}

#[test]
fn an_idle_keep_alive_is_not_use_and_outlives_the_instance() {
    let w = up("app: {run: {command: [APP]}, scale: {idle: 100ms}}");
    let mut connection = w.send("app", "GET /", b"");
    let first = connection.answer().pid();
    w.wait("app", r#"{"state": "asleep", "draining": 0}"#);
    assert_ne!(connection.send("app.localhost", "GET /", "", b"").answer().pid(), first);
}

#[test]
fn requests_beyond_max_in_flight_wait_in_the_gateway() {
    let w = up("app: {run: {command: [APP]}, route: {maxInFlight: 2}}");
    let mut slow: Vec<_> = (0..2).map(|_| w.send("app", "GET /?delay=1h", b"")).collect();
    w.wait("app", r#"{"inFlight": 2}"#);
    let mut third = w.send("app", "GET /", b"");
    w.wait("app", r#"{"inFlight": 2, "held": 1}"#);
    slow.pop();
    assert_eq!(third.answer().status, 200);
}

#[test]
fn forwarded_headers_are_believed_only_from_trusted_proxies() {
    let claims = "X-Forwarded-For: 192.0.2.7\r\nX-Forwarded-Proto: https\r\nX_Real_IP: 192.0.2.7\r\nForwarded: for=192.0.2.7\r\n";
    let seen = |w: &wakeline_testkit::Wakeline| {
        Connection::open(w.gateway)
            .send("app.localhost", "GET /headers", claims, b"")
            .answer()
            .text()
    };

    let open = "app: {run: {command: [APP]}, route: {hosts: app.localhost}}";
    let wary = up(open);
    let expected = [
        "host: app.localhost",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-proto: http",
        "x-forwarded-host: app.localhost",
        "via: 1.1 wakeline",
    ];
    for _ in 0..2 {
        assert_eq!(seen(&wary).lines().collect::<Vec<_>>(), expected);
    }
    wait_for(|| wary.log(), |log| log.matches("--trusted-proxies").count() == 1);

    let mut trusting = wakeline();
    trusting.write("wakeline.yaml", open);
    trusting.start("up --trusted-proxies 10.0.0.0/8 127.0.0.1");
    let headers = seen(&trusting);
    assert!(
        headers.contains("x-forwarded-for: 192.0.2.7, 127.0.0.1\n")
            && headers.contains("proto: https\n"),
        "{headers}"
    );
}

#[test]
fn an_answer_that_comes_before_the_end_of_an_upload_reaches_the_client() {
    let w = up(PLAIN);
    for _ in 0..30 {
        assert_eq!(
            w.send("app", "POST /?status=413", &vec![0; 3 << 20]).answer().verdict(),
            (413, None)
        );
    }
}

#[test]
fn a_client_is_told_to_continue_only_when_the_instance_says_so() {
    let w = up("app: {run: {command: [APP, --start-after, 200ms]}}");
    let expecting = |path: &str| {
        let mut connection = Connection::open(w.gateway);
        connection.write(format!("POST {path} HTTP/1.1\r\nHost: app.localhost\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"));
        connection
    };
    let mut upload = expecting("/sample.Echo/Once");
    assert_eq!(upload.head().status, 100);
    assert_eq!(upload.write([0; 5]).answer().body, [0; 5]);
    assert_eq!(expecting("/?status=401").head().status, 401);
    w.cli("pause app --replicas 0").assert(0, "");
    assert_eq!(expecting("/").head().status, 503);
}

#[test]
fn each_event_is_passed_on_before_the_next_is_made() {
    let w = up("app: {run: {command: [APP]}}");
    let mut events = Connection::open(w.gateway);
    events
        .send("app.localhost", "GET /drip?count=2&delay=1h", "Accept: text/event-stream\r\n", b"")
        .head();
    assert_eq!(events.chunk().unwrap(), b"data: 0\n\n");
}

#[test]
fn a_malformed_upload_is_the_clients_fault_in_either_protocol() {
    for protocol in ["http1", "http2"] {
        let w = up(&format!(
            "app: {{run: {{command: [APP, --delay, 1m]}}, route: {{protocol: {protocol}}}}}"
        ));
        let mut connection = Connection::open(w.gateway);
        connection
            .send("app.localhost", "POST /", "Transfer-Encoding: chunked\r\n", b"")
            .write("1\r\na\r\n");
        w.wait("app", r#"{"inFlight": 1}"#);
        assert_eq!(
            connection.write("no size\r\n").answer().verdict(),
            (400, Some("bad-request")),
            "{protocol}"
        );
    }
}

#[test]
fn a_request_gets_via_and_loses_the_proxys_password_and_grpc_web_gets_a_status() {
    let w = up("app: {run: {command: [APP]}}");
    let headers = "Via: 1.1 front\r\nProxy-Authorization: Basic c2VzYW1l\r\n";
    let seen = Connection::open(w.gateway)
        .send("app.localhost", "GET /headers", headers, b"")
        .answer()
        .text();
    assert!(
        seen.contains("via: 1.1 front\nvia: 1.1 wakeline\n") && !seen.contains("proxy-"),
        "{seen}"
    );

    let web = "Content-Type: application/grpc-web+proto\r\n";
    let refusal = Connection::open(w.gateway).send("nobody", "POST /a.B/C", web, b"").answer();
    assert_eq!(refusal.header("grpc-status"), Some("12"));
    assert_eq!(refusal.header("content-type"), Some("application/grpc-web+proto"));
}

#[test]
fn a_port_with_no_host_is_served_at_each_address_family_that_the_machine_has() {
    let mut w = crate::wakeline();
    w.write("wakeline.yaml", "app: {run: {command: [APP]}}");
    w.start("up --listen :0 --admin :0");
    for host in ["127.0.0.1", "::1"] {
        let ip: std::net::IpAddr = host.parse().unwrap();
        if std::net::UdpSocket::bind((ip, 0)).is_err() {
            continue;
        }
        let mut connection = wakeline_testkit::Connection::open((ip, w.gateway.port()).into());
        let seen = connection.send("app.localhost", "GET /headers", "", b"").answer().text();
        assert!(seen.contains(&format!("x-forwarded-for: {host}")), "{seen}");
    }
    w.cli(&format!("status --admin :{}", w.admin.port())).assert(0, "app");
}
