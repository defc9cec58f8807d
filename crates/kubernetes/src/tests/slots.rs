//! The order in which a target keeps its pods.

use serde_json::json;
use wakeline_model::{ManagedBy, VictimOrder};

use super::fixtures::{Cluster, definition, pod, web_pod};
use crate::client::Kind;

fn adopting(target: &str) -> Cluster {
    Cluster::watching(definition("web", wakeline_model::Kind::Service, Some(target)))
}

#[track_caller]
fn assert_slots(cluster: &Cluster, pods: &[Option<&str>], victim_order: VictimOrder) {
    let Some(ManagedBy::Platform(target)) = &cluster.entry().managed_by else {
        panic!("no target")
    };
    let expected: Vec<_> =
        pods.iter().map(|pod| pod.map(|name| cluster.instance(name).id)).collect();
    assert_eq!(target.slots, expected);
    assert_eq!(target.victim_order, victim_order);
}

#[test]
fn a_stateful_set_keeps_its_pods_by_ordinal_with_a_gap_for_a_missing_one() {
    let mut cluster = adopting("statefulset/db");
    cluster.put(
        Kind::StatefulSet,
        "db",
        json!({"spec": {"replicas": 3, "ordinals": {"start": 8}}}),
    );
    for name in ["db-10", "db-8", "db-7"] {
        cluster.put(Kind::Pod, name, pod(("StatefulSet", "db"), json!({})));
    }
    assert_slots(&cluster, &[Some("db-8"), None, Some("db-10")], VictimOrder::Fixed);
}

#[test]
fn a_deployment_keeps_ready_pods_longest_and_takes_a_hint_only_among_them() {
    let mut cluster = adopting("deployment/web");
    cluster.put(Kind::Deployment, "web", json!({"spec": {"replicas": 4}}));
    let mut unscheduled = web_pod(1);
    unscheduled["spec"]["nodeName"] = "".into();
    unscheduled["status"] = json!({"phase": "Pending"});
    let mut unready = web_pod(1);
    unready["status"]["conditions"] = json!([]);
    let mut deleted = web_pod(1);
    deleted["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
    for (name, pod) in
        [("a", unscheduled), ("b", unready), ("c", web_pod(1)), ("d", web_pod(1)), ("e", deleted)]
    {
        cluster.put(Kind::Pod, name, pod);
    }
    assert_slots(&cluster, &["c", "d", "b", "a"].map(Some), VictimOrder::Hinted(2));
}

#[test]
fn the_order_is_unknown_while_a_deployment_has_pods_of_two_replica_sets() {
    let mut cluster = adopting("deployment/web");
    cluster.put(Kind::Deployment, "web", json!({"spec": {"replicas": 2}}));
    cluster.put(Kind::Pod, "a", web_pod(1));
    cluster.put(Kind::Pod, "b", web_pod(2));
    assert_slots(&cluster, &["a", "b"].map(Some), VictimOrder::Unknown("its rollout".into()));
}
