//! What a request cannot reach.

use std::net::{SocketAddr, TcpStream};

use wakeline_testkit::{Connection, Signal, Wakeline, wait_for};

use crate::{applied, up, up_with};

const REFUSED: (u16, Option<&str>) = (400, Some("bad-request"));

#[test]
fn no_spelling_of_a_path_leads_out_of_its_route_or_past_another() {
    let w = up("public: {run: {command: [APP]}, route: {hosts: shop.localhost, paths: /public}},
        site: {run: {command: [APP, --name, site]}, route: {hosts: site.localhost}},
        admin: {run: {command: [APP, --name, admin]}, route: {hosts: site.localhost, paths: /admin}}");
    for way_up in ["..", "%2e%2E", ".%2e", "..;", "x%2f..%2f..", "x\\..\\..", "."] {
        let path = format!("/public/{way_up}/internal");
        assert_eq!(w.get("shop", &path).verdict(), REFUSED, "{path}");
    }
    assert_eq!(w.journal("start"), []);
    for path in ["/public/a..b", "/public/...", "/public/.well-known", "/public?back=/../a"] {
        assert_eq!(w.get("shop", path).status, 200, "{path}");
    }
    for path in ["//admin", "/%61dmin", "/admin//users"] {
        assert!(w.get("site", path).text().contains("from admin"), "{path}");
    }
}

#[test]
fn a_host_that_is_not_valid_is_refused() {
    let w = up("site: {run: {command: [APP]}, route: {hosts: [site.test, '*']}}");
    let get = |host| Connection::open(w.gateway).send(host, "GET /", "", b"").answer();
    for host in ["site.test:@other.test", "site.test:80x", "site.test/a", "a b", "[::1", "a:1:2"] {
        assert_eq!(get(host).verdict(), REFUSED, "{host}");
    }
    for host in ["site.test:80", "site.test.", "[::1]:8080", "10.0.0.1", "my_app"] {
        assert_eq!(get(host).status, 200, "{host}");
    }
}

#[test]
fn a_request_with_two_lengths_is_refused_behind_another_too() {
    let w = up("app: {run: {command: [APP]}}");
    let host = "HTTP/1.1\r\nHost: app.localhost";
    let mut connection = Connection::open(w.gateway);
    connection.write(format!(
        "GET / {host}\r\n\r\nPOST /echo {host}\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
    ));
    assert_eq!(connection.answer().status, 200);
    assert_eq!(connection.answer().verdict(), REFUSED);
}

#[test]
fn what_is_only_needed_has_no_host_unless_it_asks_for_one() {
    let w = applied(
        "search: {run: {command: [APP]}}, cart: {run: {command: [APP]}, route: {hosts: cart.localhost}}",
    );
    assert_eq!(w.get("search", "/").status, 200);
    w.write("shop.yaml", "shop: {run: {command: [APP]}, needs: [search, cart]}");
    w.cli("apply shop.yaml").assert(0, "");
    assert_eq!(["shop", "search", "cart"].map(|name| w.get(name, "/").status), [200, 404, 200]);
    w.cli("delete shop").assert(0, "");
    wait_for(|| w.get("search", "/").status, |status| *status == 200);
}

#[test]
fn a_proxy_on_this_machine_does_not_open_an_implied_host_to_its_clients() {
    let w = up("app: {run: {command: [APP]}}");
    let status = |header: &str| {
        let mut connection = Connection::open(w.gateway);
        connection.send("app.localhost", "GET /", &format!("{header}\r\n"), b"").answer().status
    };
    let remote = [
        "X-Forwarded-For: 127.0.0.1, 192.0.2.7",
        "X-Real-IP: 192.0.2.7",
        "Forwarded: for=192.0.2.7",
    ];
    assert_eq!(remote.map(status), [404; 3]);
    assert_eq!(status("X-Forwarded-For: ::1, 127.0.0.1"), 200);
}

#[test]
fn a_reserved_host_is_only_for_its_namespace() {
    let w = up_with("--reserve-host shop=*.shop.test", "");
    let apply = |namespace| {
        let route = "route: {hosts: pay.shop.test}";
        w.write(
            "app.yaml",
            &format!("pay: {{namespace: {namespace}, run: {{command: [APP]}}, {route}}}"),
        )
        .cli("apply app.yaml")
    };
    apply("other").assert(1, "reserved for the namespace shop");
    apply("shop").assert(0, "is created");
}

const NOTES_URL: &str = "run: {command: 'echo $DB_URL > url; exec wakeline sample'}, needs: db";

/// The address that `name` is given for what it needs.
fn needed_address(w: &Wakeline, name: &str) -> SocketAddr {
    assert_eq!(w.get(name, "/").status, 200);
    let url = std::fs::read_to_string(w.path("url")).unwrap();
    url.trim().trim_start_matches("http://").parse().unwrap()
}

#[test]
fn the_port_of_a_need_outlasts_a_restart_and_closes_with_its_last_user() {
    let mut w = applied(&format!(
        "shop: {{{NOTES_URL}}}, blog: {{{NOTES_URL}}}, db: {{run: {{command: [APP, --name, db]}}}}"
    ));
    let address = needed_address(&w, "shop");
    w.stop(Signal::KILL);
    w.start("up");
    assert_eq!(needed_address(&w, "blog"), address);
    w.cli("delete shop").assert(0, "");
    wait_for(|| w.cli("explain shop").code, |code| *code == 1);
    let answer = Connection::open(address).send("any", "GET /", "", b"").answer();
    assert!(answer.text().contains("from db"));
    w.cli("delete blog").assert(0, "");
    wait_for(|| TcpStream::connect(address), Result::is_err).unwrap_err();
}

#[test]
fn a_job_that_is_deleted_and_applied_again_keeps_the_port_of_its_need() {
    let w = applied(&format!(
        "report: {{kind: job, scale: {{min: 1}}, {NOTES_URL}}}, db: {{run: {{command: [APP]}}}}"
    ));
    w.wait("report", r#"{"ready": 1}"#);
    let url = wait_for(
        || std::fs::read_to_string(w.path("url")).unwrap_or_default(),
        |url| url.ends_with('\n'),
    );
    let address: SocketAddr = url.trim().trim_start_matches("http://").parse().unwrap();
    w.cli("delete report").assert(0, "waiting for 1 running job");
    w.cli("apply app.yaml").assert(0, "");
    let status = || Connection::open(address).send("any", "GET /", "", b"").answer().status;
    wakeline_testkit::stays(1.0, status, |status| *status == 200);
}

#[test]
fn the_port_of_a_need_is_never_answered_by_another_workload() {
    let w = applied(&format!(
        "shop: {{{NOTES_URL}}}, db: {{run: {{command: [APP]}}}}, all: {{run: {{command: [APP]}}, route: {{hosts: '*'}}}}"
    ));
    let address = needed_address(&w, "shop");
    w.cli("delete db").assert(0, "");
    let answer = Connection::open(address).send("any", "GET /", "", b"").answer();
    assert_eq!(
        (answer.verdict().1.is_some(), w.status("all")["requests"].as_u64()),
        (true, Some(0))
    );
}
