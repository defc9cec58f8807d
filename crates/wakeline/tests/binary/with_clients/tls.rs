//! TLS, from clients and to instances.

use wakeline_testkit::{Connection, Wakeline, wait_for};

use super::http2::grpcurl;
use super::{ASLEEP, curl, nginx};
use crate::wakeline;

/// With a certificate for `app.localhost`, and one for what is below `shop.test`.
fn up(flags: &str) -> Wakeline {
    let mut w = wakeline();
    w.certify("first", &["app.localhost"]);
    w.certify("second", &["*.shop.test"]);
    w.shell("cat second.key second.crt >both.pem").assert(0, "");
    w.write(
        "wakeline.yaml",
        "app: {run: {command: [APP]}, route: {hosts: '*'}, scale: {idle: 100ms}}",
    );
    w.start(&format!(
        "up --listen-tls 127.0.0.1:0 --certificate first.crt --certificate both.pem {flags}"
    ));
    w
}

fn subject(w: &Wakeline, host: &str) -> String {
    let url = format!("https://{host}:{}/", w.secure_gateway().port());
    let told = curl(w, &format!("-kv {url}")).text;
    told.split("subject: CN=").nth(1).unwrap().lines().next().unwrap().into()
}

#[test]
#[ignore = "needs curl, grpcurl and openssl"]
fn each_protocol_works_over_tls_from_asleep() {
    let w = up("--header-timeout 2s");
    let mut silent = Connection::open(w.secure_gateway());
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        w.wait("app", ASLEEP);
        let url = format!("https://a.shop.test:{}", w.secure_gateway().port());
        let seen = curl(
            &w,
            &format!("--cacert ca.crt {flag} -d body -w 'version %{{http_version}}' {url}/headers"),
        );
        seen.assert(0, "x-forwarded-proto: https").assert(0, &format!("version {version}"));
        curl(&w, &format!("--cacert ca.crt {flag} '{url}/bytes?kib=1024' | wc -c"))
            .assert(0, "1048576");
    }
    let call = grpcurl("-cacert ca.crt", "app.localhost", w.secure_gateway(), "Once");
    w.shell(&format!(r#"echo '{{"words": ["secret"]}}' | {call}"#)).assert(0, "secret");
    assert_eq!(silent.rest(), b"");
}

#[test]
#[ignore = "needs curl and openssl"]
fn the_name_chooses_the_certificate_and_a_new_one_is_taken_up_unless_it_is_broken() {
    let w = up("");
    let hosts = ["app.localhost", "A.shop.test", "a.b.shop.test", "127.0.0.1"];
    assert_eq!(hosts.map(|host| subject(&w, host)), ["first", "second", "first", "first"]);
    w.certify("renewed", &["app.localhost"]);
    w.shell("mv renewed.crt first.crt").assert(0, "");
    w.wait_for_log("first.crt stays as it was: the key is not that of its first certificate");
    assert_eq!(subject(&w, "app.localhost"), "first");
    w.shell("mv renewed.key first.key").assert(0, "");
    wait_for(|| subject(&w, "app.localhost"), |name| name == "renewed");
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_that_cannot_be_used_is_named_and_its_key_is_not_shown() {
    let w = wakeline();
    w.certify("good", &["a.test"]);
    w.shell("cp good.crt lonely.crt; cp good.key keyonly.pem; head -c 300 good.crt >cut.crt; cp good.key cut.key").assert(0, "");
    for (source, words) in [
        ("none.crt", "No such file"),
        ("lonely.crt", "beside it as lonely.key"),
        ("keyonly.pem", "no certificate"),
        ("cut.crt", "cut.crt: it"),
        ("secret:a/b", "--engine kubernetes"),
    ] {
        let flags = "--listen 127.0.0.1:0 --admin 127.0.0.1:0 --admin-tls";
        assert!(
            !w.cli(&format!("up {flags} --certificate {source}"))
                .assert(1, words)
                .text
                .contains("MIG")
        );
    }
    w.cli("up --listen-tls 127.0.0.1:0").assert(2, "--certificate");
}

#[test]
#[ignore = "needs curl and openssl"]
fn the_admin_port_speaks_only_tls_and_the_verbs_follow_it() {
    let mut w = up("--admin-tls");
    w.cli("status").assert(0, "asleep");
    let port = w.admin.port();
    curl(&w, &format!("--cacert ca.crt https://app.localhost:{port}/readyz")).assert(0, "ok");
    assert_ne!(curl(&w, &format!("http://app.localhost:{port}/readyz")).code, 0);

    w.certify("local", &["localhost"]);
    w.shell("cp local.crt first.crt; cp local.key first.key").assert(0, "");
    w.wait_for_log("is read again");
    w.variables
        .push(("WAKELINE_TOKEN", std::fs::read_to_string(w.path("data/admin-token")).unwrap()));
    let remote = format!("status --data-dir elsewhere --admin https://localhost:{port}");
    w.cli(&remote).assert(1, "UnknownIssuer");
    w.cli(&format!("{remote} --admin-ca ca.crt")).assert(0, "asleep");
}

#[test]
#[ignore = "needs nginx and openssl"]
fn instances_are_spoken_to_in_tls_and_one_with_the_wrong_certificate_gets_nothing() {
    let mut w = wakeline();
    w.certify("server", &["inner.test"]);
    w.certify("client", &["gateway.test"]);
    let command = nginx(
        &w,
        "listen 127.0.0.1:PORT ssl http2; ssl_certificate server.crt; ssl_certificate_key server.key;
         ssl_client_certificate ca.crt; ssl_verify_client optional; return 200 '$server_protocol $ssl_client_s_dn';",
    );
    let app = |name, run, route| {
        format!("{name}: {{run: {{command: '{command}', {run}}}, route: {{{route}}}}}")
    };
    let all = [
        app("old", "", "upstreamTls: {ca: ca.crt, serverName: inner.test}"),
        app(
            "new",
            "ready: /",
            "protocol: http2, upstreamTls: {verify: false, cert: client.crt, key: client.key}",
        ),
        app("wrong", "", "upstreamTls: {ca: ca.crt}"),
    ];
    w.write("wakeline.yaml", &all.join(", "));
    w.start("up");
    assert_eq!(
        [w.get("old", "/").text(), w.get("new", "/").text()],
        ["HTTP/1.1 ", "HTTP/2.0 CN=client"]
    );
    let _held = w.send("wrong", "GET /", b"");
    w.wait_for_log("not valid for name \"wrong.localhost\"");
    w.wait("wrong", r#"{"held": 1, "ready": 0}"#);
}
