//! A stored record that is damaged, or that a newer release has written.

use std::time::Duration;

use tokio::time::sleep;
use wakeline_controller::AdmitOptions;
use wakeline_model::{Origin, Phase};

use crate::rig::{Rig, WORKER, file, id};

/// Restarts with two running workloads, of which the record of `damaged` cannot be read.
async fn restarted() -> Rig {
    let rig = Rig::start().await;
    for name in ["damaged", "sound"] {
        rig.apply(name, &format!("{WORKER}, scale: {{min: 1}}")).await;
        rig.wait_until_ready(name, 1).await;
    }
    rig.controller.resign().await;
    rig.store.records.lock().insert(id("damaged"), None);
    rig.peer(true).await
}

#[tokio::test(start_paused = true)]
async fn it_is_reported_and_its_instances_and_the_other_workloads_run_on() {
    let rig = restarted().await;
    rig.wait_until_ready("sound", 1).await;
    sleep(Duration::from_mins(1)).await;
    assert_eq!(rig.engine.phases(&id("damaged")), [Phase::Live]);
    assert_eq!(rig.store.records.lock()[&id("damaged")], None);
    assert_eq!(
        rig.controller.warnings(),
        ["the record of damaged is damaged; apply damaged again, or run `wakeline delete damaged`"]
    );
    let error = rig.controller.find(id("damaged")).err().unwrap();
    assert_eq!([error.to_string()], *rig.controller.warnings());
}

#[tokio::test(start_paused = true)]
async fn a_deletion_removes_it_and_stops_its_instances() {
    let rig = restarted().await;
    rig.controller.delete(&id("damaged"), &Origin::Api).await.unwrap();
    assert_eq!(rig.engine.phases(&id("damaged")), [Phase::Stopping]);
    assert!(!rig.store.records.lock().contains_key(&id("damaged")));
    assert_eq!(rig.controller.warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_definition_replaces_it() {
    let rig = restarted().await;
    rig.apply("damaged", &format!("{WORKER}, scale: {{min: 1}}")).await;
    assert!(rig.store.records.lock()[&id("damaged")].is_some());
    assert_eq!(rig.controller.warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_file_does_not_replace_the_record_of_an_applied_workload() {
    let rig = restarted().await;
    assert_eq!(rig.admit("damaged", WORKER, file(), AdmitOptions::default()).await, ["name-taken"]);
    assert_eq!(rig.store.records.lock()[&id("damaged")], None);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_goes_on_running_the_workload_and_the_same_definition_repairs_the_record() {
    let leader = Rig::start().await;
    leader.apply("app", WORKER).await;
    let follower = leader.peer(false).await;
    leader.controller.resign().await;
    leader.store.records.lock().insert(id("app"), None);
    follower.lease.make_permanent();
    follower.controller.take_over(follower.lease.term().unwrap()).await.unwrap();
    assert!(!follower.reconciler("app").is_deleted());
    assert_eq!(follower.store.records.lock()[&id("app")], None);

    follower.apply("app", WORKER).await;
    assert!(follower.store.records.lock()[&id("app")].is_some());
    assert_eq!(follower.controller.warnings(), [""; 0]);
}
