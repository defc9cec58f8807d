//! How counts are written, and to what.

use std::time::{Duration, Instant};

use wakeline_testkit::manifests::*;
use wakeline_testkit::{Middleman, Redis, stays, wait_for};

use super::{ONLY_SCALES, id, rig, up, wait_until_taken};

#[test]
#[ignore = "needs Kubernetes"]
fn an_app_that_runs_when_it_is_adopted_keeps_its_count_for_a_whole_cooldown() {
    let (k, _wakeline) = up("");
    k.apply(&paused_deployment("shop", 3));
    let began = Instant::now();
    k.apply(&http_object("shop", "scaledownPeriod: 10"));
    assert_eq!(wait_for(|| k.count("deployment/shop"), |count| *count != Some(3)), Some(0));
    assert!(began.elapsed() >= Duration::from_secs(10));

    k.run("delete httpso/shop");
    k.wait_for_count("deployment/shop", 3);
}

#[test]
#[ignore = "needs Kubernetes"]
fn another_writer_of_the_count_is_named_and_the_count_returns_when_it_stops() {
    let (k, _wakeline) = up("");
    let sync = || {
        let flags = "--server-side --field-manager argocd --force-conflicts";
        k.cli(&format!("apply {flags} -f -"), &paused_deployment("shop", 1)).assert(0, "");
    };
    sync();
    k.apply(&scaled_object("shop", &always(5), ""));
    for _ in 0..3 {
        k.wait_for_count("deployment/shop", 5);
        sync();
    }
    let message = k.wait_for_condition(
        "so/shop",
        "Ready",
        "conflict: argocd has overwritten the count 3 times",
    );
    assert!(message.contains("take `replicas` out"), "{message}");
    k.wait_for_count("deployment/shop", 5);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_burst_costs_one_write_for_each_object_with_wakes_ahead_of_it_and_status_behind() {
    const MANY: usize = 100;
    let (k, mut w) = rig(ONLY_SCALES);
    let each = |number| {
        let name = format!("app-{number}");
        paused_deployment(&name, 0) + &scaled_object(&name, &always(2), "")
    };
    k.apply(
        &((0..MANY).map(each).collect::<String>()
            + &paused_deployment("shop", 0)
            + &http_object("shop", "")),
    );
    let proxy = k.proxy();
    let api = Middleman::start(proxy.address());
    api.limit_writes(4);
    k.point(&w, &format!("http://{}", api.address));
    w.start("up");
    let writes = || Vec::from_iter(api.writes().into_iter().map(|(_, write)| write));
    let having = |words: &str| writes().iter().filter(|write| write.contains(words)).count();

    let _held = w.send("shop", "GET /", b"");
    wait_for(|| having("/shop/scale"), |count| *count > 0);
    assert!(having("/scale") < MANY, "the wake waited for the backlog");
    api.limit_writes(100);
    wait_for(|| having("/events"), |count| *count > MANY);
    let counts =
        k.list("deployments").into_iter().filter(|deployment| deployment["spec"]["replicas"] == 2);
    assert_eq!(counts.count(), MANY);

    let all = writes();
    let is_scale = |write: &String| write.ends_with("/scale");
    let burst =
        &all[all.iter().position(is_scale).unwrap()..=all.iter().rposition(is_scale).unwrap()];
    assert_eq!(burst.len(), MANY + 1, "{burst:#?}");
    stays(4.0, writes, |now| *now == all);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_stateful_set_and_a_custom_kind_are_scaled_and_a_missing_target_is_waited_for() {
    let (k, w) = up("scaleTargets[0].apiGroup=example.test,scaleTargets[0].resource=herds");
    let of_kind = |name, kind| {
        scaled_object(name, &always(2), "")
            .replace("scaleTargetRef: {", &format!("scaleTargetRef: {{{kind}, "))
    };
    k.apply(
        &(of_kind("db", "kind: StatefulSet")
            + &of_kind("goats", "apiVersion: example.test/v1, kind: Herd")),
    );
    k.wait_for_condition("so/db", "Ready", "there is no StatefulSet");
    k.wait_for_condition("so/goats", "Ready", "the cluster has no kind");

    let kind =
        "group: example.test, names: {kind: Herd, plural: herds}, scope: Namespaced, versions: [{
         name: v1, served: true, storage: true,
         schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
         subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]";
    k.apply(&object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "herds.example.test",
        kind,
    ));
    k.run("wait crd/herds.example.test --for condition=Established");
    k.apply(
        &(object("example.test/v1", "Herd", "goats", "size: 0")
            + &deployment("db", 0, "", "").replace("Deployment", "StatefulSet")),
    );
    wait_for(|| k.get("herd/goats")["spec"]["size"].take(), |size| size == 2);
    w.wait(&id(&k, "db"), r#"{"ready": 2}"#);
}

/// The API server serves the metrics API from a kind of that name, whose figures the test writes.
#[test]
#[ignore = "needs Kubernetes"]
fn cpu_is_read_from_the_metrics_api_and_judged_by_what_the_pod_requests() {
    let (k, w) = up("");
    let kind = "group: metrics.k8s.io, names: {kind: PodMetrics, plural: pods}, scope: Namespaced, versions: [{
         name: v1beta1, served: true, storage: true,
         schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]";
    let name = "pods.metrics.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}";
    let trigger = "{type: cpu, metricType: Utilization, metadata: {value: '50'}}";
    let defaults = "limits: [{type: Container, defaultRequest: {cpu: 100m}}]";
    k.apply(&object("v1", "LimitRange", "defaults", defaults));
    k.apply(
        &(deployment("shop", 1, "", "") + &scaled_object("shop", trigger, "minReplicaCount: 1")),
    );
    k.wait_for_condition("so/shop", "Ready", "install metrics-server");

    k.apply(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, kind));
    k.run("wait crd/pods.metrics.k8s.io --for condition=Established");
    k.apply(&format!(
        "{{apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {{name: {}}},
          containers: [{{name: app, usage: {{cpu: 80000000n, memory: 2048Ki}}}}]}}",
        k.pods("app=shop")[0]
    ));
    wait_for(|| w.status(&id(&k, "shop"))["votes"][0].to_string(), |vote| vote.contains("80%"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn annotations_pause_an_object_and_a_broken_edit_leaves_its_last_version_in_effect() {
    let (k, _wakeline) = up("");
    let redis = Redis::start("");
    let scaler = scaled_object("shop", &list(redis.server.address()), "cooldownPeriod: 1");
    k.apply(&(paused_deployment("shop", 0) + &scaler));
    wait_until_taken(&k, "so/shop");
    k.run("annotate so/shop autoscaling.keda.sh/paused-replicas=4");
    k.wait_for_count("deployment/shop", 4);
    k.wait_for_condition("so/shop", "Paused", "True");
    k.run("annotate so/shop autoscaling.keda.sh/paused-replicas-");
    k.wait_for_count("deployment/shop", 0);

    k.apply(&scaler.replace("cooldownPeriod: 1", "cooldownPeriod: soon"));
    let message = k.wait_for_condition("so/shop", "Ready", "False ScaledObjectCheckFailed");
    assert!(message.contains("cooldownPeriod") && message.contains("still in effect"), "{message}");
    redis.run::<()>("RPUSH work a b");
    k.wait_for_count("deployment/shop", 2);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_target_that_is_made_anew_gets_its_count_again() {
    let (k, _wakeline) = up("");
    k.apply(&scaled_object("shop", &always(2), ""));
    for _ in 0..2 {
        k.apply(&paused_deployment("shop", 0));
        k.wait_for_count("deployment/shop", 2);
        k.run("delete deployment/shop");
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_stateful_set_that_would_lose_its_claims_stays_awake() {
    let (k, w) = up("");
    let redis = Redis::start("");
    let policy = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, replicas:";
    let set = deployment("db", 1, "", "")
        .replace("Deployment", "StatefulSet")
        .replace("replicas:", policy);
    let scaler = scaled_object("db", &list(redis.server.address()), "cooldownPeriod: 1")
        .replace("scaleTargetRef: {", "scaleTargetRef: {kind: StatefulSet, ");
    k.apply(&(set + &scaler));
    w.wait_for_reason(&super::id(&k, "db"), "it does not sleep, since that would lose");
    wakeline_testkit::stays(3.0, || k.count("statefulset/db"), |count| *count == Some(1));
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_object_is_not_ready_while_its_pods_cannot_start() {
    let (k, _wakeline) = up("");
    let shop = |image| deployment("shop", 1, "", "").replace("app:1", image);
    k.apply(&(shop("app:@") + &http_object("shop", "replicas: {min: 1}")));
    k.apply(&deployment("huge", 0, "", "resources: {requests: {cpu: 999}}"));
    k.apply(&scaled_object("huge", &always(1), ""));
    let condition = k.wait_for_condition("httpso/shop", "Ready", "False WorkloadUnavailable");
    assert!(condition.contains("InvalidImageName"), "{condition}");
    // A pod that waits for a node is an ordinary part of a wake.
    let condition = k.wait_for_condition("so/huge", "Ready", "Insufficient cpu");
    assert!(condition.starts_with("True"), "{condition}");
    k.apply(&shop("app:1"));
    k.wait_for_condition("httpso/shop", "Ready", "True Reconciled");
}
