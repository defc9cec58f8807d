//! The admin API against its OpenAPI document, and what a browser's session may do.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wakeline_testkit::{Signal, Wakeline};

use crate::up;

/// Makes every object refuse a field that it does not list, so that the document cannot lag behind.
fn close(schema: &mut Value, is_a_part: bool) {
    match schema {
        Value::Array(all) => all.iter_mut().for_each(|item| close(item, is_a_part)),
        Value::Object(map) => {
            map.iter_mut()
                .for_each(|(key, value)| close(value, key == "allOf" || key == "Workload"));
            let is_schema = map.contains_key("properties")
                || map
                    .get("$ref")
                    .is_some_and(|reference| reference == "#/components/schemas/Workload");
            if is_schema && !is_a_part {
                map.insert("unevaluatedProperties".into(), false.into());
            }
        }
        _ => {}
    }
}

#[test]
fn every_answer_is_as_the_openapi_document_says() {
    let mut document: Value =
        serde_saphyr::from_str(&std::fs::read_to_string("../../docs/openapi.yaml").unwrap())
            .unwrap();
    close(&mut document, false);
    let w = up(
        "app: {run: {command: [APP]}, scale: {max: 2}, rollout: {settle: 100ms}, triggers: [{type: http}, {type: cpu, value: 500}]}",
    );
    let (token, mut called) = (w.token(), BTreeSet::new());
    let mut check = |token: &str, route: &str, query: &str, body: &str, status: u16| {
        let (method, template) = route.split_once(' ').unwrap();
        let fillings = [
            ("{namespace}", "default"),
            ("{name}", "app"),
            ("{verb}", "restart"),
            ("{file}", "main.js"),
            ("{scope}", "metrics"),
        ];
        let path = fillings
            .iter()
            .fold(template.to_owned(), |path, (blank, word)| path.replace(blank, word));
        let answer = w.api(token, &format!("{method} {path}{query}"), body);
        assert_eq!(answer.status, status, "{route}: {}", answer.text());
        let responses = &document["paths"][template][method.to_lowercase()]["responses"];
        let response = responses
            .get(status.to_string())
            .or(responses.get("default").filter(|_| status >= 400))
            .unwrap();
        let response = response["$ref"]
            .as_str()
            .map_or(response, |reference| document.pointer(&reference[1..]).unwrap());
        called.insert(format!("{} {template}", method.to_lowercase()));
        let Some(kind) = answer.header("content-type").and_then(|kind| kind.split(';').next())
        else {
            assert!(response.get("content").is_none(), "{route}");
            return answer;
        };
        if let Some(schema) = response["content"]
            .get(kind)
            .unwrap_or_else(|| panic!("{route} gave {kind}"))
            .get("schema")
        {
            let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
            compiler.enable_format_assertions();
            compiler
                .add_resource(
                    "urn:answer",
                    json!({"allOf": [schema], "components": document["components"]}),
                )
                .unwrap();
            let schema = compiler.compile("urn:answer", &mut schemas).unwrap();
            let values = Vec::from_iter(
                answer.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
            );
            assert!(!values.is_empty(), "{route}");
            values.iter().for_each(|value| {
                schemas
                    .validate(value, schema)
                    .unwrap_or_else(|why| panic!("{route}: {why:#}\n{value}"))
            });
        }
        answer
    };

    let one = "/v1/workloads/{namespace}/{name}";
    w.get("app", "/");
    check(&token, &format!("POST {one}/{{verb}}"), "", "", 200);
    check(&token, &format!("GET {one}"), "", "", 200);
    w.cli("restart app --wait").assert(0, "");
    for route in
        ["/", "/assets/{file}", "/healthz", "/readyz", "/metrics", "/v1/workloads", "/v1/overview"]
    {
        check(&token, &format!("GET {route}"), "", "", 200);
    }
    for part in ["", "/history", "/chart", "/logs"] {
        check(&token, &format!("GET {one}{part}"), "", "", 200);
    }
    check(&token, &format!("GET {one}/chart"), "?span=1y", "", 400);
    check(&token, &format!("DELETE {one}"), "", "", 409);
    check(&token, &format!("POST {one}/exec"), "", r#"{"command": ["true"]}"#, 200);
    check(&token, "GET /v1/traefik", "", "", 404);
    check("wrong", "GET /v1/workloads", "", "", 401);
    let file = |text| json!({"files": [{"name": "a.yaml", "dir": "/", "text": text}]}).to_string();
    check(&token, "POST /v1/apply", "", &file("workloads: {new: {run: {command: sh}}}"), 200);
    check(&token, "POST /v1/apply", "", &file("workloads: {new: {rnu: {}}}"), 422);
    check(&token, "POST /v1/apply", "", "{}", 422);
    check(&token, "PUT /v1/secrets/{namespace}/{name}", "", "sesame", 204);
    check(&token, "GET /v1/secrets", "", "", 200);
    check(&token, "DELETE /v1/secrets/{namespace}/{name}", "", "", 204);
    let link = check(&token, "POST /v1/sign-in-links", "", "", 200).json();
    let session = check(link["token"].as_str().unwrap(), "POST /v1/sessions", "", "", 200).json();
    check(session["token"].as_str().unwrap(), "DELETE /v1/sessions", "", "", 204);
    check(&token, "GET /v1/tokens/{scope}", "", "", 200);

    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .keys()
            .filter(|key| *key != "parameters")
            .map(move |method| format!("{method} {path}"))
    });
    assert_eq!(called, documented.collect());
}

fn code(w: &Wakeline) -> String {
    let text = w.cli("dashboard").assert(0, &format!("http://{}/#code=", w.admin)).text;
    text.split("#code=").nth(1).unwrap().lines().next().unwrap().into()
}

#[test]
fn a_link_signs_in_once_and_its_session_may_look_and_steer_but_not_run_commands() {
    let w = up("app: {run: {command: [APP]}}");
    let code = code(&w);
    assert_eq!(w.api(&code, "GET /v1/workloads", "").status, 401);
    let session =
        w.api(&code, "POST /v1/sessions", "").json()["token"].as_str().unwrap().to_owned();
    assert!(w.api(&code, "POST /v1/sessions", "").text().contains("has been used"));
    for (request, status) in [
        ("GET /v1/overview", 200),
        ("POST /v1/workloads/default/app/wake", 200),
        ("POST /v1/apply", 401),
        ("DELETE /v1/workloads/default/app", 401),
        ("GET /v1/secrets", 401),
        ("PUT /v1/secrets/default/key", 401),
        ("POST /v1/sign-in-links", 401),
        ("POST /v1/sessions", 401),
    ] {
        assert_eq!(w.api(&session, request, "").status, status, "{request}");
    }
    assert!(!w.log().contains(&code) && !w.log().contains(&session));
}

#[test]
fn signing_out_ends_that_session_alone_and_a_restart_does_not_bring_it_back() {
    let mut w = up("app: {run: {command: [APP]}}");
    let [ended, other] = [(); 2].map(|()| {
        let session = w.api(&code(&w), "POST /v1/sessions", "").json();
        session["token"].as_str().unwrap().to_owned()
    });
    assert_eq!(w.api(&ended, "DELETE /v1/sessions", "").status, 204);
    let statuses = |w: &Wakeline| {
        [&ended, &other].map(|session| w.api(session, "GET /v1/overview", "").status)
    };
    assert_eq!(statuses(&w), [401, 200]);
    w.stop(Signal::TERM);
    w.start("up");
    assert_eq!(statuses(&w), [401, 200]);
    assert!(!w.cli("secret list").assert(0, "").text.contains("sign"));
}

#[test]
fn a_token_for_one_job_can_do_no_other() {
    let w = up("app: {run: {command: [APP]}}");
    // Without Docker or Nomad there is no document for Traefik, which only its token gets to hear.
    let requests =
        ["GET /metrics", "GET /v1/traefik", "GET /v1/workloads", "GET /v1/tokens/metrics"];
    let statuses = |token: &str| requests.map(|request| w.api(token, request, "").status);
    assert_eq!(statuses(&w.token_for("metrics")), [200, 401, 401, 401]);
    assert_eq!(statuses(&w.token_for("traefik")), [401, 404, 401, 401]);
    assert_eq!(statuses(&w.token_for("openfaas")), [401; 4]);
    assert_eq!(statuses(""), [401; 4]);
    assert_eq!(statuses(&w.token()), [200, 404, 200, 200]);
    w.cli("token metrics").assert(0, &w.token_for("metrics"));
}

#[test]
fn the_overview_pages_searches_and_counts() {
    let w = up(&Vec::from_iter(
        (100..350).map(|number| format!("app-{number}: {{run: {{command: [APP]}}}}")),
    )
    .join(",\n "));
    w.get("app-207", "/");
    w.wait("app-207", r#"{"state": "awake"}"#);
    let page = |query| {
        let page = w.api(&w.token(), &format!("GET /v1/overview?{query}"), "").json();
        let rows = page["workloads"].as_array().unwrap();
        json!([page["states"], page["matching"], rows.len(), rows.first().map(|row| &row["name"])])
    };
    assert_eq!(
        page("limit=999&offset=1"),
        json!([{"asleep": 249, "awake": 1}, 250, 200, "app-101"])
    );
    assert_eq!(
        page("search=APP-20&state=awake"),
        json!([{"asleep": 9, "awake": 1}, 1, 1, "app-207"])
    );
    assert_eq!(page("search=other/"), json!([{}, 0, 0, null]));
}

#[test]
fn metrics_count_answers_waits_votes_and_changes_and_have_no_word_of_a_clients() {
    let w = up("app: {run: {command: [APP, --start-after, 300ms]}, scale: {idle: 500ms}}");
    w.get("app", "/private?status=404");
    w.wait("app", r#"{"state": "asleep"}"#);
    let page = w.metrics().replace(r#"namespace="default",workload="app""#, "APP");
    for line in [
        r#"wakeline_responses_total{APP,class="4xx"} 1"#,
        r#"wakeline_hold_seconds_bucket{le="0.25",APP} 0"#,
        "wakeline_hold_seconds_count{APP} 1",
        "wakeline_wake_seconds_count{APP} 1",
        r#"wakeline_count_changes_total{APP,direction="down"} 1"#,
        r#"wakeline_trigger_up{APP,trigger="http"} 1"#,
        "wakeline_leader 1",
    ] {
        assert!(page.contains(line), "{line} is not in {page}");
    }
    assert!(!page.contains("private"));
}
