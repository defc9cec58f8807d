//! An engine call that takes long delays only what has to wait for it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use wakeline_model::{Origin, Phase};

use crate::rig::{Rig, WORKER, file, id, wait_for};

const SLOW: Duration = Duration::from_secs(25);

#[tokio::test(start_paused = true)]
async fn a_slow_start_delays_no_other_change_and_is_not_sent_twice() {
    let rig = Rig::start().await;
    let keys = format!("{WORKER}, scale: {{min: 1}}");
    rig.engine.delays.lock().push_back(SLOW);
    let began = Instant::now();
    rig.load_file("slow", &keys).await;
    wait_for(|| *rig.engine.calls.lock(), 1).await;
    rig.load_file("slow", &format!("{WORKER}, scale: {{min: 1, max: 2}}")).await;
    rig.apply("other", &keys).await;
    rig.wait_until_ready("other", 1).await;
    assert!(began.elapsed() < SLOW);

    sleep(SLOW * 2).await;
    assert_eq!(rig.engine.phases(&id("slow")), [Phase::Live]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_removal_delays_only_a_new_workload_of_the_same_name() {
    let rig = Rig::start().await;
    let keys = format!("{WORKER}, scale: {{min: 1}}");
    rig.load_file("app", &keys).await;
    rig.wait_until_ready("app", 1).await;
    rig.controller.delete(&id("app"), &file()).await.unwrap();
    wait_for(|| rig.engine.phases(&id("app")), vec![Phase::Stopping]).await;
    rig.engine.delays.lock().push_back(SLOW);
    rig.engine.end_all(&id("app"));
    wait_for(|| rig.engine.delays.lock().len(), 0).await;

    let began = Instant::now();
    rig.apply("other", &keys).await;
    rig.controller.delete(&id("other"), &Origin::Api).await.unwrap();
    assert!(began.elapsed() < SLOW / 2);

    rig.apply("app", &keys).await;
    sleep(SLOW * 2).await;
    assert_eq!(*rig.engine.phases(&id("app")), [Phase::Live], "the removal took the new instance");
    assert_eq!(rig.reconciler("app").snapshot().status.failed, 0);
}

#[tokio::test]
async fn a_ready_instance_serves_while_the_engine_is_still_starting_another() {
    let rig = Rig::start().await;
    rig.engine.delays.lock().extend([Duration::ZERO, Duration::MAX]);
    rig.load_file("app", "scale: {min: 2}").await;
    rig.request("app").await;
    assert_eq!((rig.engine.phases(&id("app")).len(), *rig.engine.calls.lock()), (1, 2));
    assert_eq!(
        rig.reconciler("app").snapshot().status.failed,
        0,
        "the request waited for the timeout"
    );
}

#[tokio::test(start_paused = true)]
async fn a_start_that_is_still_queued_at_a_deletion_is_never_sent() {
    let rig = Rig::start().await;
    rig.engine.delays.lock().push_back(SLOW);
    rig.load_file("app", &format!("{WORKER}, scale: {{min: 3}}")).await;
    wait_for(|| *rig.engine.calls.lock(), 1).await;
    rig.controller.delete_now(&id("app"), &file()).await.unwrap();
    assert_eq!(rig.engine.phases(&id("app")), [Phase::Stopping]);
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_start_is_under_way_keeps_the_record_of_its_deleted_workload() {
    let rig = Rig::start().await;
    rig.engine.delays.lock().push_back(SLOW);
    rig.load_file("job", "kind: job, scale: {min: 1}").await;
    rig.controller.delete(&id("job"), &file()).await.unwrap();
    let (_, persisted) = rig.store.records.lock()[&id("job")].clone().unwrap();
    assert!(persisted.is_deleted);
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_after_the_last_signals_of_a_shutdown() {
    let rig = Rig::start().await;
    rig.engine.delays.lock().extend([Duration::from_millis(100); 3]);
    rig.load_file("app", &format!("{WORKER}, scale: {{min: 3}}")).await;
    wait_for(|| *rig.engine.calls.lock(), 1).await;
    rig.controller.signal_all().await;
    sleep(SLOW).await;
    assert_eq!(rig.engine.phases(&id("app")), [Phase::Stopping]);
}
