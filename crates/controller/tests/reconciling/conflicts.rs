//! What one workload's definition keeps another from having.

use wakeline_controller::AdmitOptions;
use wakeline_model::{DocumentId, Origin};
use wakeline_platform::Tenancy;

use crate::rig::{Rig, file, id};

async fn errors(rig: &Rig, name: &str, keys: &str) -> Vec<String> {
    rig.admit(name, keys, Origin::Api, AdmitOptions::default()).await
}

#[tokio::test]
async fn a_route_is_taken_until_its_workload_moves_or_is_deleted() {
    let rig = Rig::start().await;
    rig.apply("first", "route: {hosts: a.test}").await;
    assert_eq!(errors(&rig, "second", "route: {hosts: a.test}").await, ["route-clash"]);
    rig.apply("third", "route: {hosts: a.test, paths: /api}").await;

    rig.apply("first", "route: {hosts: b.test}").await;
    rig.apply("second", "route: {hosts: a.test}").await;
    assert_eq!(errors(&rig, "fourth", "route: {hosts: b.test}").await, ["route-clash"]);
    rig.controller.delete(&id("first"), &Origin::Api).await.unwrap();
    rig.apply("fourth", "route: {hosts: b.test}").await;
}

#[tokio::test]
async fn a_name_belongs_to_its_origin_until_it_has_left_that() {
    let rig = Rig::start().await;
    rig.apply("app", "").await;
    assert_eq!(rig.admit("app", "", file(), AdmitOptions::default()).await, ["name-taken"]);
    let options = AdmitOptions { removed: &[id("app")], ..AdmitOptions::default() };
    assert_eq!(rig.admit("app", "", file(), options).await, [""; 0]);
}

#[tokio::test]
async fn a_cycle_of_needs_is_found_across_admissions() {
    let rig = Rig::start().await;
    rig.apply("one", "").await;
    rig.apply("two", "needs: [one]").await;
    rig.apply("three", "needs: [two]").await;
    assert_eq!(errors(&rig, "one", "needs: [three]").await, ["needs-cycle"]);
}

#[tokio::test]
async fn a_tenant_takes_no_host_that_overlaps_anothers() {
    for (theirs, ours, is_taken) in [
        ("a.test", "a.test", true),
        ("'*.test'", "a.b.test", true),
        ("a.b.test", "'*.test'", true),
        ("'*.b.test'", "'*.test'", true),
        ("'*.test'", "'*.b.test'", true),
        ("'*'", "'*'", true),
        ("'*'", "a.test", false),
        ("'*.b.test'", "ab.test", false),
    ] {
        let rig = Rig::start().await;
        rig.apply("theirs", &format!("route: {{hosts: {theirs}}}")).await;
        let origin = Origin::Platform(DocumentId::Container("ours".into()).into());
        let options = AdmitOptions { tenancy: Some(Tenancy::Document), ..AdmitOptions::default() };
        let errors = rig
            .admit("ours", &format!("route: {{hosts: {ours}, paths: /own}}"), origin, options)
            .await;
        assert_eq!(errors, Vec::from_iter(is_taken.then_some("host-taken")), "{theirs} and {ours}");
    }
}
