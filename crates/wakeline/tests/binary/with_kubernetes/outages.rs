//! Faults of the cluster that must not become faults of its apps.

use wakeline_testkit::manifests::{deployment, http_object, list, scaled_object};
use wakeline_testkit::{Middleman, Redis, stays, wait_for};

use super::{ONLY_SCALES, id, rig, up, wait_until_taken};

#[test]
#[ignore = "needs Kubernetes"]
fn a_watch_that_is_dropped_and_throttled_stops_no_wake_and_is_resumed_without_a_list() {
    let (k, mut w) = rig(ONLY_SCALES);
    let app = |name| deployment(name, 0, "", "") + &http_object(name, "scaledownPeriod: 1");
    k.apply(&(app("shop") + &app("blog")));
    let proxy = k.proxy();
    let api = Middleman::start(proxy.address());
    k.point(&w, &format!("http://{}", api.address));
    w.start("up");
    wait_until_taken(&k, "httpso/shop");
    wait_until_taken(&k, "httpso/blog");
    let wait_for_watch = |kind: &str| {
        let is_watch = |read: &String| read.contains(&format!("/{kind}?watch"));
        wait_for(|| api.reads(), |reads| reads.iter().any(is_watch));
    };

    wait_for_watch("jobs");
    api.throttle(Some("/jobs?"));
    w.wait_for_reason(&id(&k, "shop"), "slow down");
    assert_eq!(w.get("shop", "/").status, 200);
    stays(4.0, || k.count("deployment/shop"), |count| *count == Some(1));
    api.throttle(None);
    k.wait_for_count("deployment/shop", 0);

    wait_for_watch("pods");
    api.throttle(Some("/pods?"));
    w.wait_for_reason(&id(&k, "blog"), "slow down");
    let mut held = w.send("blog", "GET /", b"");
    k.wait_for_count("deployment/blog", 1);
    api.throttle(None);
    assert_eq!(held.answer().status, 200);
    let reads = api.reads();
    assert_eq!(reads.iter().filter(|read| read.contains("/pods?limit")).count(), 1, "{reads:#?}");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_deployment_whose_rollout_is_stuck_stays_awake_until_that_is_mended() {
    let (k, w) = up("");
    let redis = Redis::start("");
    redis.run::<()>("RPUSH work a");
    let scaler = scaled_object("shop", &list(redis.server.address()), "cooldownPeriod: 1");
    k.apply(&(deployment("shop", 1, "", "") + &scaler));
    wait_for(|| k.get("deployment/shop")["status"]["readyReplicas"].take(), |ready| ready == 1);
    k.run("set image deployment/shop app=INVALID");
    w.wait_for_reason(&id(&k, "shop"), "would lose the old pods that serve");

    redis.run::<()>("DEL work");
    stays(5.0, || k.count("deployment/shop"), |count| *count == Some(1));
    k.run("rollout undo deployment/shop");
    k.wait_for_count("deployment/shop", 0);
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_count_falls_although_a_policy_forbids_any_change_of_a_pod() {
    let (k, w) = up("");
    let namespace = &k.namespace;
    k.apply(&format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {{name: {namespace}}},
          spec: {{validations: [{{expression: 'false', message: frozen}}], matchConstraints: {{
            namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}},
            resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [pods]}}]}}}}}}
---
{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {{name: {namespace}}},
          spec: {{policyName: {namespace}, validationActions: [Deny]}}}}"
    ));
    let redis = Redis::start("");
    redis.run::<()>("RPUSH work a b");
    k.apply(
        &(deployment("shop", 0, "", "")
            + &scaled_object("shop", &list(redis.server.address()), "")),
    );
    w.wait(&id(&k, "shop"), r#"{"ready": 2}"#);
    let annotate = || k.cli("annotate --overwrite --dry-run=server pods --all a=b", "").text;
    wait_for(annotate, |text| text.contains("frozen"));

    redis.run::<()>("LPOP work");
    k.wait_for_count("deployment/shop", 1);
    w.wait_for_log("since none can be marked");
}
