//! Which of KEDA's objects Wakeline takes, and how it groups them.

use serde_json::{Value, json};

use super::fixtures::{Cluster, key};
use crate::cache::OwnedGroups;
use crate::client::Kind;

const PAUSED: &str = "autoscaling.keda.sh/paused";
const TAKE_OVER: &str = "wakeline/take-over";

fn scaler(target: &str, metadata: Value) -> Value {
    json!({"metadata": metadata, "spec": {"scaleTargetRef": {"name": target}}})
}

fn primaries(cluster: &Cluster, keda_runs: bool) -> Vec<String> {
    let groups = OwnedGroups::compute(&cluster.state.objects, keda_runs);
    groups.by_document.values().map(|group| group.primary.name.to_string()).collect()
}

#[test]
fn while_keda_runs_only_an_object_that_is_paused_and_handed_over_is_taken() {
    for kind in [Kind::ScaledObject, Kind::ScaledJob] {
        let mut cluster = Cluster::new();
        for (name, annotations) in [
            ("both", json!({PAUSED: "true", TAKE_OVER: "true"})),
            ("handed-over", json!({TAKE_OVER: "true"})),
            ("paused", json!({PAUSED: "true"})),
        ] {
            cluster.put(kind.clone(), name, scaler(name, json!({"annotations": annotations})));
        }
        assert_eq!(primaries(&cluster, true), ["both"]);
        assert_eq!(primaries(&cluster, false), ["both", "handed-over", "paused"]);
    }
}

#[test]
fn a_target_is_not_taken_while_keda_scales_it_by_another_object() {
    let mut cluster = Cluster::new();
    let handed_over = json!({"annotations": {PAUSED: "true", TAKE_OVER: "true"}});
    cluster.put(Kind::ScaledObject, "first", scaler("web", handed_over));
    assert_eq!(primaries(&cluster, true), ["first"]);
    cluster.put(Kind::ScaledObject, "second", scaler("web", json!({})));
    assert_eq!(primaries(&cluster, true), [""; 0]);
}

#[test]
fn the_oldest_object_of_a_target_wins_until_it_is_deleted() {
    let mut cluster = Cluster::new();
    let created = |year: u32| json!({"creationTimestamp": format!("{year}-01-01T00:00:00Z")});
    cluster.put(Kind::ScaledObject, "newer", scaler("web", created(2021)));
    cluster.put(Kind::ScaledObject, "older", scaler("web", created(2020)));
    assert_eq!(primaries(&cluster, false), ["older"]);
    let groups = OwnedGroups::compute(&cluster.state.objects, false);
    assert_eq!(
        groups.duplicates[&key(Kind::ScaledObject, "newer")],
        key(Kind::ScaledObject, "older")
    );

    let deleted = json!({"deletionTimestamp": "2022-01-01T00:00:00Z"});
    cluster.put(Kind::ScaledObject, "older", scaler("web", deleted));
    assert_eq!(primaries(&cluster, false), ["newer"]);
}

#[test]
fn a_generated_scaled_object_belongs_to_its_http_scaled_object_and_can_hand_it_over() {
    let mut cluster = Cluster::new();
    let generated = json!({
        "ownerReferences": [{"kind": "HTTPScaledObject", "name": "web"}],
        "annotations": {PAUSED: "true", TAKE_OVER: "true"},
    });
    cluster.put(Kind::HttpScaledObject, "web", scaler("web", json!({})));
    cluster.put(Kind::ScaledObject, "web", scaler("web", generated));
    let groups = OwnedGroups::compute(&cluster.state.objects, true);
    let [group] = Vec::from_iter(groups.by_document.values())[..] else { panic!("not one group") };
    assert_eq!(group.objects, [key(Kind::HttpScaledObject, "web")]);
    assert_eq!(group.generated, Some(key(Kind::ScaledObject, "web")));
}

#[test]
fn a_group_has_the_route_of_its_name_and_the_authentications_that_exist() {
    let mut cluster = Cluster::new();
    let mut scaled_object = scaler("web", json!({}));
    scaled_object["spec"]["triggers"] = json!([{"authenticationRef": {"name": "login"}}, {"authenticationRef": {"name": "missing"}}]);
    cluster.put(Kind::ScaledObject, "web", scaled_object);
    cluster.put(Kind::HttpScaledObject, "web", scaler("web", json!({})));
    cluster.put(Kind::Authentication, "login", json!({}));
    cluster.put(Kind::Authentication, "unused", json!({}));
    let groups = OwnedGroups::compute(&cluster.state.objects, false);
    let (_, group) = groups.containing(&key(Kind::Authentication, "login")).next().unwrap();
    let expected = [
        key(Kind::ScaledObject, "web"),
        key(Kind::HttpScaledObject, "web"),
        key(Kind::Authentication, "login"),
    ];
    assert_eq!(group.objects, expected);
    assert!(groups.duplicates.is_empty());
}
