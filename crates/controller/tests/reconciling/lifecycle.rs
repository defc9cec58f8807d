//! A workload from its admission to its deletion.

use std::time::Duration;

use tokio::time::sleep;
use wakeline_model::{Command, Origin, Phase, Verdict};
use wakeline_platform::{EngineError, StoreError};

use crate::rig::{Rig, WORKER, id, wait_for};

#[tokio::test(start_paused = true)]
async fn a_dependency_sleeps_one_idle_time_after_what_needs_it_has_gone() {
    let rig = Rig::start().await;
    rig.apply("db", &format!("{WORKER}, scale: {{idle: 1h}}")).await;
    rig.apply("app", &format!("{WORKER}, scale: {{min: 1}}, needs: [db]")).await;
    rig.wait_until_ready("app", 1).await;
    rig.controller.delete(&id("app"), &Origin::Api).await.unwrap();
    sleep(Duration::from_mins(10)).await;
    rig.engine.end_all(&id("app"));

    sleep(Duration::from_mins(59)).await;
    assert_eq!(rig.engine.phases(&id("db")), [Phase::Live]);
    sleep(Duration::from_mins(2)).await;
    assert_eq!(rig.engine.phases(&id("db")), [Phase::Stopping]);
}

#[tokio::test(start_paused = true)]
async fn only_a_permanent_error_of_the_engine_fails_a_deployment() {
    let rig = Rig::start().await;
    *rig.engine.cluster_error.lock() = Some(EngineError::transient("it does not answer"));
    rig.apply("app", &format!("{WORKER}, scale: {{min: 1}}")).await;
    let verdict = async || rig.reconciler("app").persisted().await.newest().verdict.clone();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(verdict().await, Verdict::Pending);
    assert!(*rig.engine.calls.lock() > 1, "the deployment was not tried again");

    *rig.engine.cluster_error.lock() = Some(EngineError::permanent("it is not allowed"));
    sleep(Duration::from_secs(10)).await;
    assert!(matches!(verdict().await, Verdict::Failed(_)));
}

#[tokio::test]
async fn a_workload_that_is_applied_again_while_it_stops_does_not_scale_on_its_old_requests() {
    let rig = Rig::start().await;
    let keys = "scale: {max: 6}, triggers: [{type: http, rate: 1000000}]";
    rig.apply("app", keys).await;
    for _ in 0..300 {
        rig.request("app").await;
    }
    rig.controller.delete(&id("app"), &Origin::Api).await.unwrap();
    wait_for(|| rig.engine.phases(&id("app")), vec![Phase::Stopping]).await;

    rig.apply("app", &keys.replace("1000000", "1")).await;
    rig.reconciler("app").decide_now().await;
    let votes = rig.reconciler("app").snapshot().status.votes.clone();
    assert_eq!(votes[0].wants, Some(0), "{votes:?}");
}

#[tokio::test]
async fn a_deleted_workload_is_forgotten_once_its_instances_have_ended() {
    let rig = Rig::start().await;
    rig.apply("app", "scale: {min: 2}").await;
    rig.wait_until_ready("app", 2).await;
    rig.controller.delete(&id("app"), &Origin::Api).await.unwrap();
    wait_for(|| rig.engine.phases(&id("app")), vec![Phase::Stopping; 2]).await;
    assert!(rig.reconciler("app").snapshot().deleted);

    rig.engine.end_all(&id("app"));
    wait_for(|| rig.controller.reconciler(&id("app")).is_none(), true).await;
    wait_for(|| rig.engine.phases(&id("app")), Vec::new()).await;
}

#[tokio::test]
async fn a_panic_in_a_decision_does_not_freeze_the_workload() {
    let rig = Rig::start().await;
    rig.apply("app", "scale: {min: 1}").await;
    rig.wait_until_ready("app", 1).await;
    *rig.engine.panics.lock() = 1;
    rig.engine.notify(&id("app"));
    wait_for(|| *rig.engine.panics.lock(), 0).await;

    rig.request("app").await;
    rig.engine.end_all(&id("app"));
    wait_for(|| rig.engine.phases(&id("app")).contains(&Phase::Live), true).await;
}

#[tokio::test]
async fn a_revision_that_cannot_be_saved_does_not_start_until_it_can() {
    let rig = Rig::start().await;
    rig.apply("app", "scale: {min: 1, max: 2}").await;
    rig.wait_until_ready("app", 1).await;
    *rig.store.failure.lock() = Some(StoreError("the disk is full".into()));
    let error = rig.reconciler("app").command(Command::Restart).await.unwrap_err();
    assert_eq!(error.to_string(), "the disk is full");
    assert_eq!(rig.engine.phases(&id("app")), [Phase::Live]);

    *rig.store.failure.lock() = None;
    rig.reconciler("app").command(Command::Restart).await.unwrap();
    wait_for(|| rig.engine.phases(&id("app")).len(), 2).await;
}
