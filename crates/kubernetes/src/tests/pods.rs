//! When an adopted pod is tried before the kubelet has said Ready.

use serde_json::{Value, json};
use wakeline_model::Route;

use super::fixtures::{Cluster, definition, web_pod};
use crate::client::Kind;

fn routed() -> Cluster {
    let mut web = definition("web", wakeline_model::Kind::Service, Some("deployment/web"));
    let workload = std::sync::Arc::make_mut(&mut web.workload);
    workload.route = Some(Route::local("web.localhost".into(), &workload.run));
    let mut cluster = Cluster::watching(web);
    cluster.put(Kind::Deployment, "web", json!({"spec": {"replicas": 2}}));
    cluster
}

fn starting(probe: Value) -> Value {
    let mut pod = web_pod(1);
    pod["status"]["conditions"] = json!([]);
    pod["status"]["podIP"] = "192.0.2.1".into();
    pod["spec"]["containers"][0]["readinessProbe"] = probe;
    pod
}

#[test]
fn a_pod_is_tried_early_only_while_none_is_ready() {
    let probe = || json!({"httpGet": {"port": 80}});
    let mut cluster = routed();
    cluster.put(Kind::Pod, "first", starting(probe()));
    cluster.put(Kind::Pod, "ready", web_pod(1));
    cluster.put(Kind::Pod, "later", starting(probe()));
    assert_eq!(["first", "later"].map(|name| cluster.instance(name).is_unhealthy), [false, true]);
}

#[test]
fn the_delay_of_a_tcp_probe_is_left_to_the_kubelet() {
    for (delay, waits) in [(0, false), (10, true)] {
        let mut cluster = routed();
        let probe = json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": delay});
        cluster.put(Kind::Pod, "only", starting(probe));
        assert_eq!(cluster.instance("only").is_unhealthy, waits);
    }
}
