//! `/system/`, as faas-cli calls it.

use serde_json::{Value, json};
use wakeline_testkit::{Connection, Signal, wait_for};

use super::{Faas, basic, login, up};

const NOTHING: Value = Value::Null;

#[test]
fn system_wants_the_token_or_the_password_files_and_a_login_outlives_a_restart() {
    let mut w = crate::wakeline();
    std::fs::write(w.path("basic-auth-user"), "ops\n").unwrap();
    std::fs::write(w.path("basic-auth-password"), " \n").unwrap();
    w.variables.push(("secret_mount_path", ".".into()));
    w.cli("up --listen 127.0.0.1:0 --admin 127.0.0.1:0").assert(1, "basic-auth-password is empty");
    std::fs::write(w.path("basic-auth-password"), "open:sesame\r\n").unwrap();
    w.start("up --openfaas");
    let token = login(&w);
    w.stop(Signal::TERM);
    w.start("up --openfaas");

    for right in [token, basic("ops:open:sesame")] {
        assert_eq!(w.call_with("GET /system/functions", &right, b"").json(), json!([]));
        assert_eq!(
            w.call_with(
                "POST /system/secrets",
                &format!("{right}Origin: null\r\n"),
                br#"{"name": "a"}"#
            )
            .status,
            403
        );
    }
    for wrong in [
        String::new(),
        "Authorization: Bearer\r\n".into(),
        basic("admin:open:sesame"),
        basic("admin:"),
        basic("ops:open"),
    ] {
        for request in [
            "GET /system/functions",
            "GET /system/info",
            "POST /system/alert",
            "GET /system/logs",
            "GET /system/other",
        ] {
            let answer = w.call_with(request, &wrong, b"");
            assert_eq!(
                (answer.status, answer.header("www-authenticate")),
                (401, Some(r#"basic realm="restricted""#))
            );
        }
    }
    assert_eq!(w.call("GET /healthz", "").status, 200);
    let info = w.system("GET /system/info", NOTHING).json();
    assert_eq!(
        [&info["provider"]["provider"], &info["provider"]["orchestration"]],
        ["wakeline", "process"]
    );
    for version in [&info["version"], &info["provider"]["version"]] {
        assert!(["release", "sha"].iter().all(|key| !version[key].as_str().unwrap().is_empty()));
    }
}

#[test]
fn a_scale_call_to_zero_holds_through_a_restart_until_the_next_request_whatever_min_says() {
    let mut w = up("--openfaas", "app: {FN, run: {command: [APP]}, scale: {min: 2, max: 4}}");
    w.wait("openfaas-fn/app", r#"{"ready": 2}"#);
    let scale = |w: &wakeline_testkit::Wakeline, replicas: u64| {
        assert_eq!(
            w.system(
                "POST /system/scale-function/app",
                json!({"serviceName": "app", "replicas": replicas})
            )
            .status,
            202
        );
        w.describe("app")["replicas"].take()
    };
    assert_eq!([3, u64::MAX, 1, 0].map(|replicas| scale(&w, replicas)), [3, 4, 2, 0]);
    wait_for(|| w.alive(), Vec::is_empty);
    w.stop(Signal::KILL);
    w.start("up --openfaas");
    w.stays(
        0.5,
        "openfaas-fn/app",
        r#"{"state": "asleep", "reason": "scaled to 0 until the next request"}"#,
    );
    assert_eq!(w.call("POST /function/app", "a").status, 200);
    w.wait("openfaas-fn/app", r#"{"ready": 2}"#);
    assert_eq!(w.system("POST /system/scale-function/none", json!({"replicas": 1})).status, 404);
    assert_eq!(w.system("POST /system/scale-function/app", json!({"replicas": -1})).status, 400);
}

#[test]
fn an_alert_adds_a_step_until_it_is_resolved() {
    let w = up(
        "--openfaas",
        "app: {FN, run: {command: [APP]}, scale: {min: 1, max: 4}, triggers: [{type: http-steps, above: 5, add: 2}]}",
    );
    let alert = |status| {
        let alerts = ["none", "app.openfaas-fn"].map(|name| json!({"status": status, "labels": {"alertname": "High", "function_name": name}}));
        assert_eq!(
            w.system("POST /system/alert", json!({"status": status, "alerts": alerts})).status,
            200
        );
        w.describe("app")["replicas"].take()
    };
    assert_eq!(["firing", "firing", "resolved"].map(alert), [3, 4, 1]);
}

#[test]
fn secrets_go_in_as_text_or_as_bytes_and_never_come_out() {
    let w = up("--openfaas", "");
    let secret = |method, body| w.system(&format!("{method} /system/secrets"), body).status;
    assert_eq!(secret("PUT", json!({"name": "text", "value": "a"})), 404);
    assert_eq!(secret("POST", json!({"name": "text", "value": "old"})), 202);
    assert_eq!(secret("POST", json!({"name": "text", "value": "other"})), 409);
    assert_eq!(secret("PUT", json!({"name": "text", "value": "new", "rawValue": "bmV3Cg=="})), 202);
    assert_eq!(
        secret(
            "POST",
            json!({"name": "bytes", "namespace": "", "value": "\u{fffd}", "rawValue": "/wo="})
        ),
        202
    );
    assert_eq!(
        secret("POST", json!({"name": "apart", "namespace": "team", "rawValue": "YQ=="})),
        202
    );
    for bad in [
        json!({"name": "../a"}),
        json!({"name": "a", "rawValue": "?"}),
        json!({"name": "a", "value": 12_345_678}),
        json!("12345678"),
    ] {
        let answer = w.system("POST /system/secrets", bad);
        assert!(answer.status == 400 && !answer.text().contains("12345678"), "{}", answer.text());
    }
    assert_eq!(
        w.system("GET /system/secrets?namespace=team", NOTHING).json(),
        json!([{"name": "apart", "namespace": "team"}])
    );

    w.write("app.yaml", "app: {namespace: openfaas-fn, run: {command: [APP], secrets: [text, bytes], env: {fprocess: sh show.sh}}}");
    std::fs::write(w.path("show.sh"), "cd $WAKELINE_SECRETS_DIR; cat text bytes").unwrap();
    w.cli("apply app.yaml").assert(0, "");
    assert_eq!(w.call("GET /function/app", "").body, b"new\xff\n");
    assert_eq!(
        [secret("DELETE", json!({"name": "text"})), secret("DELETE", json!({"name": "text"}))],
        [202, 404]
    );
    assert_eq!(
        w.system("GET /system/secrets", NOTHING).json(),
        json!([{"name": "bytes", "namespace": "openfaas-fn"}])
    );
}

#[test]
fn a_namespace_is_kept_until_it_is_removed_with_its_functions_and_secrets() {
    let mut w = up(
        "--openfaas",
        "plain: {run: {command: [APP]}}, held: {namespace: filed, function: true, run: {command: [APP]}}",
    );
    let body = |value| json!({"name": "team", "labels": {"openfaas": "1"}, "annotations": {"owner": value}});
    let statuses =
        ["PUT /system/namespace/team", "POST /system/namespace/", "POST /system/namespace/"]
            .map(|request| w.system(request, body("a")).status);
    assert_eq!(
        (statuses, w.system("PUT /system/namespace/team", body("b")).status),
        ([404, 202, 409], 202)
    );
    w.stop(Signal::TERM);
    w.start("up --openfaas");
    assert_eq!(w.system("GET /system/namespace/team", NOTHING).json(), body("b"));
    assert_eq!(
        w.system("GET /system/namespaces", NOTHING).json(),
        json!(["filed", "openfaas-fn", "team"])
    );

    w.write("app.yaml", "app: {namespace: team, function: true, run: {command: [APP]}}")
        .cli("apply app.yaml")
        .assert(0, "");
    w.system("POST /system/secrets", json!({"name": "key", "namespace": "team", "value": "a"}));
    let removals = ["team", "team", "openfaas-fn", "filed", "default"].map(|name| {
        w.system(&format!("DELETE /system/namespace/{name}"), json!({"name": name})).status
    });
    assert_eq!(removals, [202, 404, 400, 409, 404]);
    assert_eq!(
        (
            w.call("GET /function/app.team", "").status,
            w.system("GET /system/secrets?namespace=team", NOTHING).json()
        ),
        (404, json!([]))
    );
}

#[test]
fn logs_are_cut_as_asked_and_followed_until_wakeline_stops() {
    let mut w = up("--openfaas", "app: {FN, run: {command: [APP]}}");
    let call = |w: &wakeline_testkit::Wakeline, id: &str| {
        w.call_with("GET /function/app", &format!("X-Call-Id: {id}\r\n"), b"")
    };
    let lines = |text: String| {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()
    };
    let logs = |query: &str| {
        lines(w.system(&format!("GET /system/logs?name=app&{query}"), NOTHING).text())
    };
    let last_word =
        |line: &Value| line["text"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
    ["a", "b", "c"].into_iter().for_each(|id| drop(call(&w, id)));
    let all = wait_for(
        || logs("follow=false&tail=-1"),
        |all| all.last().map(last_word).as_deref() == Some("c"),
    );
    assert_eq!([&all[0]["name"], &all[0]["namespace"]], ["app", "openfaas-fn"]);
    assert_eq!(logs("tail=2&follow=0"), all[all.len() - 2..]);
    assert_eq!(
        logs(&format!(
            "since={}&instance={}",
            all[0]["timestamp"].as_str().unwrap(),
            all[0]["instance"].as_str().unwrap()
        )),
        all
    );
    assert!(
        logs("since=2999-01-01T00:00:00%2B01:00").is_empty() && logs("instance=other").is_empty()
    );
    let statuses = ["name=none", "name=app&tail=x", "name=app&since=noon"]
        .map(|query| w.system(&format!("GET /system/logs?{query}"), NOTHING).status);
    assert_eq!(statuses, [404, 422, 422]);

    let mut follower = Connection::open(w.gateway);
    let head = follower
        .send("gateway", "GET /system/logs?follow=true&name=app&tail=1", &login(&w), b"")
        .head();
    assert_eq!(head.header("content-type"), Some("application/x-ndjson"));
    call(&w, "d");
    let followed = std::iter::from_fn(|| follower.chunk())
        .flat_map(|chunk| lines(String::from_utf8(chunk).unwrap()));
    assert_eq!(followed.take(2).map(|line| last_word(&line)).collect::<Vec<_>>(), ["c", "d"]);
    assert!(w.stop(Signal::TERM).success() && !w.log().contains("still open"));
}

#[test]
fn a_deployment_that_cannot_be_run_is_refused_with_the_cause() {
    let w = up("--openfaas", "filed: {FN, run: {command: [APP]}}");
    for (request, body, status, words) in [
        (
            "POST",
            json!({"service": "a", "image": "a"}),
            400,
            "the process engine cannot run the image a:latest",
        ),
        ("POST", json!({"service": "A_b", "image": "a"}), 400, "lower-case letters"),
        ("POST", json!({"service": "a"}), 400, "missing field `image`"),
        ("POST", json!({"service": "a", "image": "a", "secrets": ["key"]}), 400, "key"),
        (
            "POST",
            json!({"service": "a", "image": "a", "labels": {"com.openfaas.scale.min": "x"}}),
            400,
            "`com.openfaas.scale.min`: expected",
        ),
        ("POST", json!({"service": "filed", "image": "a"}), 409, "exists"),
        ("PUT", json!({"service": "a", "image": "a"}), 404, "no function a.openfaas-fn"),
        ("DELETE", json!({"functionName": "filed"}), 409, "wakeline.yaml"),
        ("DELETE", json!({"functionName": "a"}), 404, "no function"),
    ] {
        let answer = w.system(&format!("{request} /system/functions"), body);
        assert!(
            answer.status == status && answer.text().contains(words),
            "{words}: {} {}",
            answer.status,
            answer.text()
        );
    }
}

#[test]
fn no_route_takes_the_apis_paths_at_its_hosts_and_it_answers_at_no_other() {
    let tenant = "tenant: {run: {command: [APP]}, route: {hosts: [faas.test, gateway, shop.test]}}";
    let w = up("--openfaas --openfaas-hosts faas.test", tenant);
    let info =
        |host| Connection::open(w.gateway).send(host, "GET /system/info", &login(&w), b"").answer();
    for host in ["faas.test", "gateway:8080"] {
        assert_eq!(info(host).json()["provider"]["provider"], "wakeline");
    }
    assert_eq!(info("unrouted.test").verdict(), (404, Some("no-route")));
    assert_eq!(w.journal("start"), []);
    assert!(info("shop.test").text().contains("Hello"));
}

#[test]
fn the_first_function_does_not_open_system() {
    let w = up("", "work: {FN, run: {command: [APP]}}");
    assert_eq!(w.call("GET /function/work", "").status, 200);
    assert_eq!(w.system("GET /system/functions", NOTHING).status, 404);
}

#[test]
fn the_login_is_not_the_admin_token_and_reaches_no_other_workloads_secrets() {
    let w = up("--openfaas", "shop: {run: {command: [APP]}}");
    let admin = basic(&format!("admin:{}", w.token()));
    assert_eq!(w.call_with("GET /system/functions", &admin, b"").status, 401);
    let function =
        json!({"service": "spy", "namespace": "default", "image": "any", "envProcess": "env"});
    assert_eq!(w.system("POST /system/functions", function).status, 403);
    assert_eq!(w.system("GET /system/secrets?namespace=default", NOTHING).status, 403);
}
