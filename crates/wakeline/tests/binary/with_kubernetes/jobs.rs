//! ScaledJobs.

use serde_json::Value;
use wakeline_testkit::manifests::*;
use wakeline_testkit::{Kubernetes, Redis, Signal, stays, wait_for};

use super::{id, up, wait_until_taken};

const ITS_PODS: &str = "scaledjob.keda.sh/name=solver";
const WAITS: &str = "image: 'app:1', args: [--name, first]";

fn outcomes(k: &Kubernetes) -> Vec<String> {
    let outcome = |job: Value| {
        job["status"]["conditions"][1]["type"].as_str().unwrap_or("Running").to_owned()
    };
    let mut all = Vec::from_iter(k.list("jobs").into_iter().map(outcome));
    all.sort();
    all
}

#[test]
#[ignore = "needs Kubernetes"]
fn pods_that_their_provider_has_failed_do_not_count_and_their_jobs_are_replaced() {
    let (k, w) = up("");
    let redis = Redis::start("");
    let limits = "minReplicaCount: 12, maxReplicaCount: 80, successfulJobsHistoryLimit: 0, failedJobsHistoryLimit: 0";
    k.apply(&scaled_job("solver", &list(redis.server.address()), WAITS, limits));
    wait_until_taken(&k, "sj/solver");
    w.wait(&id(&k, "solver"), r#"{"ready": 12}"#);
    let before = k.pods(ITS_PODS);
    let (failed, sound) = before.split_at(8);
    for pod in failed {
        k.run(&format!(
            "patch pod {pod} --subresource status --type merge -p {}",
            Kubernetes::PROVIDER_FAILED
        ));
    }

    let after = wait_for(
        || k.pods(ITS_PODS),
        |now| now.len() == 12 && !now.iter().any(|pod| failed.contains(pod)),
    );
    assert!(sound.iter().all(|pod| after.contains(pod)));
    w.wait(&id(&k, "solver"), r#"{"ready": 12, "starting": 0}"#);
    assert_eq!(k.list("jobs").len(), 12);
    wait_for(|| k.run("describe sj/solver"), |text| text.contains("ProviderFailed"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn each_message_gets_a_job_and_only_so_many_are_kept_and_all_go_with_their_owner() {
    let (k, _wakeline) = up("");
    let redis = Redis::start_also_on(Kubernetes::NODE, "");
    let address = format!("{}:{}", Kubernetes::NODE, redis.server.address().port());
    let worker = format!("image: 'app:1', args: [--redis, '{address}', --once, --no-wait]");
    let limits = "successfulJobsHistoryLimit: 2, failedJobsHistoryLimit: 1";
    redis.run::<()>("RPUSH work a b c fail fail");
    let job = scaled_job("solver", &list(address), &worker, limits);
    k.apply(&job.replace("jobTargetRef: {", "jobTargetRef: {backoffLimit: 0, "));
    wait_for(
        || (redis.run::<u32>("LLEN work"), outcomes(&k)),
        |(left, all)| *left == 0 && *all == ["Complete", "Complete", "Failed"],
    );
    k.run("delete sj/solver");
    wait_for(|| k.list("jobs,pods"), Vec::is_empty);
}

#[test]
#[ignore = "needs Kubernetes"]
fn running_jobs_outlast_a_change_unless_it_is_to_be_immediate() {
    let (k, _wakeline) = up("");
    let redis = Redis::start("");
    let apply = |name, more| {
        k.apply(&scaled_job(
            "solver",
            &list(redis.server.address()),
            &WAITS.replace("first", name),
            more,
        ))
    };
    let names = || {
        let pods = k.list("pods").into_iter();
        let mut all = Vec::from_iter(
            pods.map(|pod| pod["spec"]["containers"][0]["args"][1].as_str().unwrap().to_owned()),
        );
        all.sort();
        all
    };
    apply("first", "minReplicaCount: 1");
    wait_for(names, |all| *all == ["first"]);
    apply("second", "minReplicaCount: 2");
    wait_for(names, |all| *all == ["first", "second"]);
    stays(2.0, || k.pods(ITS_PODS).len(), |count| *count == 2);
    apply("third", "minReplicaCount: 2, rollout: {strategy: immediate}");
    wait_for(names, |all| *all == ["third", "third"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn jobs_that_are_stuck_on_their_image_do_not_pile_up_and_those_that_wait_for_a_node_stay() {
    let (k, w) = up("");
    let redis = Redis::start("");
    let apply = |name, container| {
        k.apply(&scaled_job(name, &list(redis.server.address()), container, "minReplicaCount: 2"))
    };
    apply("huge", "image: 'app:1', resources: {requests: {cpu: '9000'}}");
    apply("solver", "image: 'none:1', imagePullPolicy: Never");
    let waiting = wait_for(|| k.pods("scaledjob.keda.sh/name=huge"), |all| all.len() == 2);

    let look = || {
        assert!(k.list(&format!("jobs -l {ITS_PODS}")).len() <= 4);
        w.status(&id(&k, "solver"))["reason"].to_string()
    };
    wait_for(look, |reason| {
        reason.contains("jobs keep failing") && reason.contains("ErrImageNeverPull")
    });
    k.wait_for_condition("sj/huge", "Ready", "Insufficient cpu");
    assert_eq!(k.pods("scaledjob.keda.sh/name=huge"), waiting);
    apply("solver", WAITS);
    apply("huge", WAITS);
    for name in ["solver", "huge"] {
        w.wait(&id(&k, name), r#"{"ready": 2}"#);
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn jobs_that_keda_or_an_earlier_wakeline_made_count_and_so_does_an_evicted_one_but_no_unknown_one()
{
    let (k, mut w) = up("");
    let redis = Redis::start("");
    let labels = "labels: {scaledjob.keda.sh/name: solver}";
    let template = format!(
        "template: {{metadata: {{{labels}}}, spec: {{restartPolicy: Never, containers: [{{name: app, {WAITS}}}]}}}}"
    );
    k.apply(&object("batch/v1", "Job", &format!("kedas, {labels}"), &template));
    k.address(ITS_PODS, 8080);
    k.apply(&scaled_job("solver", &list(redis.server.address()), WAITS, "minReplicaCount: 3"));
    wait_until_taken(&k, "sj/solver");
    w.wait(&id(&k, "solver"), r#"{"ready": 3}"#);
    let before = k.pods(ITS_PODS);
    assert!(before.len() == 3 && before[0].starts_with("kedas"), "{before:?}");

    w.stop(Signal::KILL);
    w.start("up");
    stays(2.0, || k.pods(ITS_PODS), |now| *now == before);
    for (pod, status) in before[1..]
        .iter()
        .zip([r#"{"phase":"Failed","reason":"Evicted"}"#, r#"{"phase":"Unknown"}"#])
    {
        k.run(&format!(
            r#"patch pod {pod} --subresource status --type merge -p {{"status":{status}}}"#
        ));
    }
    // By the Jobs, since the kubelet knows better and may bring a pod back.
    let unfinished = || {
        let all = k.list("jobs").into_iter().filter(|job| job["status"]["conditions"].is_null());
        Vec::from_iter(all.map(|job| job["metadata"]["name"].as_str().unwrap().to_owned()))
    };
    let has_job = |jobs: &[String], pod: &String| jobs.iter().any(|job| pod.starts_with(job));
    wait_for(unfinished, |now| {
        now.len() == 3 && before.iter().map(|pod| has_job(now, pod)).eq([true, true, false])
    });
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_refused_edit_stops_no_job_and_a_job_that_the_api_refuses_says_why() {
    let (k, w) = up("");
    let redis = Redis::start("");
    let apply = |container: &str, more| {
        let more = format!("minReplicaCount: 1, rollout: {{strategy: immediate}}, {more}");
        k.apply(&scaled_job("solver", &list(redis.server.address()), container, &more));
    };
    apply(WAITS, "");
    let before = wait_for(|| k.pods(ITS_PODS), |all| all.len() == 1);
    apply(&WAITS.replace("first", "second"), "maxReplicaCount: many");
    k.wait_for_condition("sj/solver", "Ready", "still in effect");
    stays(1.0, || k.pods(ITS_PODS), |now| *now == before);
    apply("image: 'app:1', imagePullPolicy: Seldom", "");
    w.wait_for_reason(&id(&k, "solver"), "Seldom");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_job_that_has_run_and_failed_is_left_to_its_own_backoff_limit() {
    let (k, _wakeline) = up("");
    let redis = Redis::start("");
    let fails = "image: 'app:1', command: [sh, -c, exit 3]";
    let job = scaled_job("solver", &list(redis.server.address()), fails, "minReplicaCount: 1");
    k.apply(&job.replace("jobTargetRef: {", "jobTargetRef: {backoffLimit: 1, "));
    // Kubernetes sets `FailureTarget` first, and `Failed` only once it has counted every pod.
    let has_failed = |status: &Value| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Failed")
    };
    let failed = || k.list("jobs").into_iter().map(|mut job| job["status"].take()).find(has_failed);
    let status = wait_for(failed, Option::is_some).unwrap();
    assert_eq!(status["conditions"][0]["reason"], "BackoffLimitExceeded");
    assert_eq!(status["failed"], 2);
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_edit_spares_a_job_whose_init_container_is_at_work() {
    let (k, _wakeline) = up("");
    let redis = Redis::start("");
    let apply = |container: &str| {
        let job =
            scaled_job("solver", &list(redis.server.address()), container, "minReplicaCount: 1");
        k.apply(
            &job.replace(
                "containers:",
                "initContainers: [{name: take, image: 'app:1'}], containers:",
            ),
        );
    };
    apply(WAITS);
    let state = || k.get("pods")["items"][0]["status"]["initContainerStatuses"][0]["state"].clone();
    wait_for(state, |state| state["running"].is_object());
    let before = k.pods(ITS_PODS);
    apply(&WAITS.replace("first", "second"));
    // A pod that has not started counts as stuck after 40 s.
    stays(45.0, || k.pods(ITS_PODS), |now| *now == before);
}
