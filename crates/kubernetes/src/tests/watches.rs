//! Lists and watches against a server that throttles, fails and forgets.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use wakeline_model::{ManagedBy, Scalability};

use super::fake_api::FakeApi;
use super::fixtures::{Cluster, definition, id};
use crate::cache::{WatchScope, WatchState};
use crate::client::{Error, Kind};

fn status(code: u16, details: Value) -> Value {
    json!({"kind": "Status", "status": "Failure", "message": "no", "code": code, "details": details})
}

#[tokio::test]
async fn a_list_goes_on_from_its_page_and_a_watch_from_its_version_until_that_has_expired() {
    let api = Arc::new(FakeApi::default());
    let page =
        |next: &str| json!({"metadata": {"resourceVersion": "5", "continue": next}, "items": []});
    let bookmark = json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "8"}}});
    api.pod_script.lock().extend([
        (StatusCode::OK, page("second")),
        (StatusCode::TOO_MANY_REQUESTS, status(429, json!({"retryAfterSeconds": 1}))),
        (StatusCode::OK, page("")),
        (StatusCode::OK, bookmark),
        (StatusCode::SERVICE_UNAVAILABLE, status(503, Value::Null)),
        (StatusCode::OK, json!({"type": "ERROR", "object": status(410, Value::Null)})),
    ]);
    let _engine = api.start_engine().await;
    while api.pod_reads.lock().len() < 7 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let reads = api.pod_reads.lock();
    let positions = reads.iter().map(|(query, _)| match query.get("resourceVersion") {
        Some(version) => format!("watch {version}"),
        None => format!("list {}", query["continue"]),
    });
    let expected =
        ["list ", "list second", "list second", "watch 5", "watch 8", "watch 8", "list "];
    assert_eq!(Vec::from_iter(positions.take(7)), expected);
    assert!(reads[2].1 - reads[1].1 >= Duration::from_secs(1));
}

#[test]
fn while_a_watch_is_broken_a_service_may_rise_from_zero_and_change_no_other_count() {
    let scalability = |broken: Kind, replicas: u32| {
        let web = definition("web", wakeline_model::Kind::Service, Some("deployment/web"));
        let mut cluster = Cluster::watching(web);
        cluster.put(Kind::Deployment, "web", json!({"spec": {"replicas": replicas}}));
        let failed = WatchState::Failed(Error::Expired("too old".into()));
        cluster.state.set_watch_state(&WatchScope::Objects(broken, "".into()), failed);
        match cluster.state.observed(&id("web"))?.managed_by {
            ManagedBy::Platform(target) => Some(target.scalability),
            ManagedBy::Wakeline => None,
        }
    };
    assert_eq!(scalability(Kind::Pod, 0), Some(Scalability::Open));
    assert_eq!(scalability(Kind::Pod, 1), None);
    assert!(matches!(scalability(Kind::Job, 1), Some(Scalability::Settling(_))));
}
