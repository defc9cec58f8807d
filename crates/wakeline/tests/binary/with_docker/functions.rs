//! OpenFaaS functions as containers, deployed from stacks and as faas-cli does it.

use serde_json::{Value, json};
use wakeline_testkit::{
    Connection, Docker, Server, Signal, Traffic, Wakeline, output_of, wait_for,
};

use super::{ASLEEP, rig};
use crate::openfaas::Faas;

fn gateway() -> (Docker, Wakeline) {
    let (docker, mut w) = rig();
    w.start("up --openfaas");
    (docker, w)
}

/// An update, and on 404 a creation.
#[track_caller]
fn deploy(w: &Wakeline, function: &Value) {
    let mut answer = w.system("PUT /system/functions", function.clone());
    if answer.status == 404 {
        answer = w.system("POST /system/functions", function.clone());
    }
    let is_placed = function["labels"].get("datacenters").is_some();
    let warning =
        if is_placed { "constraints apply only on a cluster [not-applicable]\n" } else { "" };
    assert_eq!((answer.status, &*answer.text()), (202, warning));
}

fn wait_for_replicas(w: &Wakeline, name: &str, count: u32) {
    wait_for(
        || w.describe(name),
        |described| described["replicas"] == count && described["availableReplicas"] == count,
    );
}

/// Runs `check` once with the stack given to `up`, and once with what faas-cli sends for it.
fn both_ways(stack: &str, sent: &Value, check: impl Fn(&Wakeline)) {
    let (_docker, mut w) = rig();
    std::fs::write(w.path("stack.yml"), stack).unwrap();
    w.start("up --openfaas stack.yml");
    let echoed = w.system("GET /system/functions", Value::Null).json()[0].clone();
    assert!(["image", "envVars"].iter().all(|key| echoed[key] == sent[key]), "{echoed}");
    check(&w);
    assert!(w.stop(Signal::TERM).success());
    std::fs::remove_dir_all(w.path("data")).unwrap();
    w.start("up --openfaas");
    deploy(&w, sent);
    check(&w);
}

#[test]
#[ignore = "needs Docker"]
fn a_function_that_sleeps_answers_every_request_that_wakes_it() {
    let stack = "provider: {name: faas, gateway: https://faas.example.com}
functions:
  echoer:
    lang: go
    handler: ./echoer
    image: app
    fprocess: cat
    labels:
      datacenters: dev
      com.openfaas.scale.min: 2
      com.openfaas.scale.max: 10
      com.openfaas.scale.factor: 20
      com.openfaas.scale.zero: true
      com.openfaas.scale.zero-duration: 2s
    environment: {write_debug: true}";
    let labels = json!({
        "datacenters": "dev", "com.openfaas.scale.min": "2", "com.openfaas.scale.max": "10", "com.openfaas.scale.factor": "20",
        "com.openfaas.scale.zero": "true", "com.openfaas.scale.zero-duration": "2s",
    });
    let sent = json!({"service": "echoer", "image": "app:latest", "envProcess": "cat", "envVars": {"write_debug": "true"}, "labels": labels, "annotations": null});
    both_ways(stack, &sent, |w| {
        w.wait("openfaas-fn/echoer", ASLEEP);
        let mut callers: Vec<_> = (0..20).map(|_| Connection::open(w.gateway)).collect();
        callers
            .iter_mut()
            .for_each(|caller| _ = caller.send("gateway", "POST /function/echoer", "", b"message"));
        assert!(
            callers
                .iter_mut()
                .map(Connection::answer)
                .all(|answer| answer.status == 200 && answer.text() == "message")
        );
        assert_eq!(w.describe("echoer")["replicas"], 2);
        w.wait("openfaas-fn/echoer", ASLEEP);
        // One that lingered would have been killed at its stop timeout.
        let history = w.json("history echoer");
        assert!(
            history["ended"].as_array().unwrap().iter().all(|instance| instance["exitCode"] == 0),
            "{history}"
        );
    });
}

#[test]
#[ignore = "needs Docker"]
fn a_function_starts_at_its_minimum_steps_up_under_load_and_comes_back_with_every_call_counted() {
    let stack = r#"version: 1.0
provider: {name: openfaas}
functions:
  fib:
    image: app:latest
    labels: {datacenters: dc1, com.openfaas.scale.min: "3", com.openfaas.scale.max: "5", com.openfaas.scale.factor: "20"}
    environment: {read_timeout: 20s, write_timeout: 20s}"#;
    let labels = json!({"datacenters": "dc1", "com.openfaas.scale.min": "3", "com.openfaas.scale.max": "5", "com.openfaas.scale.factor": "20"});
    let sent = json!({"service": "fib", "image": "app:latest", "envVars": {"read_timeout": "20s", "write_timeout": "20s"}, "labels": labels});
    both_ways(stack, &sent, |w| {
        assert_eq!(w.describe("fib")["replicas"], 3);
        let traffic = Traffic::start(w.gateway, "gateway", "/function/fib?delay=200ms", 40);
        wait_for_replicas(w, "fib", 5);
        let count = traffic.finish();
        wait_for_replicas(w, "fib", 3);
        assert_eq!(
            w.system("GET /system/functions", Value::Null).json()[0]["invocationCount"],
            count
        );
        assert_eq!(
            w.system("GET /system/info", Value::Null).json()["provider"]["orchestration"],
            "docker"
        );
    });
}

#[test]
#[ignore = "needs Docker"]
fn a_deployment_is_given_back_as_it_was_sent_and_can_be_made_again_straight_after_its_removal() {
    let (_docker, mut w) = gateway();
    w.system("POST /system/secrets", json!({"name": "key", "value": "a"}));
    let bare = json!({"service": "bare", "image": "app", "envVars": {}, "labels": null, "limits": {}, "network": "functions"});
    let full = json!({
        "service": "full", "image": "app:latest", "namespace": "openfaas-fn", "envProcess": "sh -c export", "secrets": ["key"],
        "envVars": {"PRICE": "${HOME} $$ \\\\ 0.90"}, "labels": {"canary": "true"}, "readOnlyRootFilesystem": true,
        "annotations": {"json": "{\n\t\"functions\": {\"provider\": \"${\"}\u{85}\n}"}, "limits": {"memory": "128Mi", "cpu": "900m"},
        "requests": {"memory": "5Mi"}, "constraints": ["datacenter == dc1"],
    });
    deploy(&w, &bare);
    let warned = w.system("POST /system/functions", full.clone());
    assert!(warned.status == 202 && warned.text().contains("constraints apply only on a cluster"));
    let created = w.describe("full")["createdAt"].take();
    w.stop(Signal::KILL);
    w.start("up --openfaas");

    let listed = w.system("GET /system/functions?namespace=openfaas-fn", Value::Null).json();
    let keys: Vec<_> = listed[0].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        keys.join(" "),
        "annotations availableReplicas createdAt image invocationCount labels name namespace replicas"
    );
    assert_eq!(
        [&listed[0]["image"], &listed[0]["annotations"], &listed[1]["createdAt"]],
        [&json!("app"), &json!({}), &created]
    );
    assert_eq!(
        (listed.as_array().unwrap().len(), &listed[1]["labels"]),
        (2, &json!({"canary": "true", "faas_function": "full"}))
    );
    for (key, sent) in full
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| !["service", "labels"].contains(&key.as_str()))
    {
        assert_eq!(&listed[1][key], sent);
    }
    assert!(
        w.call("POST /function/full.openfaas-fn", "")
            .text()
            .contains(r"PRICE='${HOME} $$ \\ 0.90'")
    );
    assert!(w.describe("full?usage=1")["usage"]["totalMemoryBytes"].as_u64() > Some(0));

    for (query, body) in [
        ("?namespace=openfaas-fn", json!({"functionName": "bare"})),
        ("", json!({"functionName": "bare", "namespace": "openfaas-fn"})),
    ] {
        assert_eq!(w.system(&format!("DELETE /system/functions{query}"), body).status, 202);
        assert_eq!(w.system("GET /system/function/bare", Value::Null).status, 404);
        assert_eq!(w.system("POST /system/functions", bare.clone()).status, 202);
        assert_eq!(w.call("POST /function/bare", "a").status, 200);
    }
}

#[test]
#[ignore = "needs Docker"]
fn secrets_are_at_their_usual_path_and_a_second_deployment_brings_the_new_value() {
    let (docker, w) = gateway();
    docker.import(
        "guest",
        &[env!("CARGO_BIN_EXE_wakeline"), "sh", "cat"],
        &["USER 1234", "ENV WAKELINE_SAMPLE_HOST=0.0.0.0", r#"CMD ["wakeline", "sample"]"#],
    );
    for read_only in [false, true] {
        let function = json!({"service": "show", "image": "guest", "envProcess": "sh", "secrets": ["key"], "readOnlyRootFilesystem": read_only});
        let run = |script| w.call("POST /function/show", script).text();
        w.system("POST /system/secrets", json!({"name": "key", "rawValue": "b2xkCg=="}));
        deploy(&w, &function);
        assert_eq!(run("cat /var/openfaas/secrets/key"), "old\n");
        assert_eq!(run("cat /proc/mounts").lines().next().unwrap().contains(" ro,"), read_only);
        if read_only {
            assert_eq!(run("echo a > /tmp/a; cat /tmp/a"), "a\n");
        }
        let traffic = Traffic::start(w.gateway, "gateway", "/function/show/_/health", 1);
        w.system("PUT /system/secrets", json!({"name": "key", "value": "new"}));
        deploy(&w, &function);
        wait_for(|| run("cat /var/openfaas/secrets/key"), |value| value == "new");
        traffic.finish();
        let logs = w.system("GET /system/logs?name=show&follow=false", Value::Null).text();
        assert!(
            logs.contains(r#""text":"Forking fprocess."#)
                && logs.contains(r#""text":"Wrote 4 Bytes"#),
            "{logs}"
        );
        assert_eq!(
            w.system("DELETE /system/functions", json!({"functionName": "show"})).status,
            202
        );
        assert_eq!(w.system("DELETE /system/secrets", json!({"name": "key"})).status, 202);
    }
}

#[test]
#[ignore = "needs Docker"]
fn ten_requests_a_second_scale_a_function_unless_its_labels_forbid_it() {
    let (_docker, w) = gateway();
    let function = |name, min| json!({"service": name, "image": "app", "labels": {"com.openfaas.scale.min": min, "com.openfaas.scale.max": "2"}});
    deploy(&w, &function("free", "1"));
    deploy(&w, &function("fixed", "2"));
    assert_eq!([&w.describe("free")["replicas"], &w.describe("fixed")["replicas"]], [1, 2]);
    let loads = ["fixed", "free"].map(|name| {
        Traffic::start(w.gateway, "gateway", &format!("/function/{name}?delay=500ms"), 5)
    });
    wait_for_replicas(&w, "free", 2);
    assert_eq!(w.describe("fixed")["replicas"], 2);
    loads.into_iter().for_each(|load| _ = load.finish());
    wait_for_replicas(&w, "free", 1);

    w.system(
        "POST /system/scale-function/fixed?namespace=openfaas-fn",
        json!({"serviceName": "fixed", "replicas": 0}),
    );
    assert_eq!(w.describe("fixed")["replicas"], 0);
    w.wait("openfaas-fn/fixed", ASLEEP);
    assert_eq!(w.call("POST /function/fixed.openfaas-fn", "a").status, 200);
}

#[test]
#[ignore = "needs Docker"]
fn no_call_reaches_a_watchdog_before_its_child_listens() {
    let (docker, mut w) = rig();
    let variables = "ENV WAKELINE_SAMPLE_HOST=0.0.0.0 mode=http upstream_url=http://127.0.0.1:3000";
    docker.import(
        "relay",
        &[env!("CARGO_BIN_EXE_wakeline"), "cat"],
        &[variables, r#"CMD ["wakeline", "sample"]"#],
    );
    let function = json!({"service": "late", "image": "relay", "envProcess": "wakeline sample --host 127.0.0.1 --port 3000 --start-after 1s"});
    // In a process namespace of its own, as in a container, Wakeline has to ask Docker.
    for wrapper in [&[][..], &["unshare", "--pid", "--mount-proc", "--kill-child"]] {
        w.launch(w.wrapped(&[wrapper, &["wakeline", "up", "--openfaas"]].concat()));
        deploy(&w, &function);
        assert_eq!(w.call("POST /function/late", "a").text(), "The child listens.\n");
        w.system("DELETE /system/functions", json!({"functionName": "late"}));
        wait_for(|| docker.containers(), Vec::is_empty);
        w.stop(Signal::KILL);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_second_deployment_runs_what_was_last_pushed_under_the_same_tag() {
    let (docker, w) = gateway();
    let config = "version: 0.1\nstorage: {filesystem: {rootdirectory: images}}\nhttp: {addr: '127.0.0.1:PORT'}";
    let registry = Server::start("docker-registry serve config.yml", &[("config.yml", config)]);
    let image = format!("{}/version", registry.address());
    let push = |version: &str| {
        let script = format!(
            "docker commit --change 'ENV VERSION={version}' $(docker create app) {image} && docker push {image}"
        );
        output_of(docker.command("sh").args(["-c", &script]));
    };
    let version = || w.call("POST /function/version", "echo $VERSION").text();
    let function = json!({"service": "version", "image": image, "envProcess": "sh"});
    push("1");
    docker.run(&format!("tag {image} first"));
    deploy(&w, &function);
    assert_eq!(version(), "1\n");
    // As if another machine had pushed it.
    push("2");
    docker.run(&format!("tag first {image}"));
    deploy(&w, &function);
    wait_for(version, |version| version == "2\n");

    // This one is made here and yet has a digest, as any image has in containerd's store.
    let elsewhere = format!("{}/other", registry.address());
    let container = docker.run("create app");
    output_of(docker.command("docker").args([
        "commit",
        "--change=ENV VERSION=3",
        &container,
        &elsewhere,
    ]));
    docker.run(&format!("push {elsewhere}"));
    docker.run(&format!("tag {elsewhere} {image}"));
    deploy(&w, &function);
    wait_for(version, |version| version == "3\n");
    w.wait_for_log("using the copy that is here");

    drop(registry);
    deploy(&w, &function);
    w.wait_for_log("revision 4 is");
}
