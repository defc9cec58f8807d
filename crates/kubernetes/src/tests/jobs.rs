//! The states of Jobs, and which of them are cleaned up.

use serde_json::{Value, json};
use wakeline_model::{Exit, Phase};

use super::fixtures::{Cluster, definition, key, pod};
use crate::cache::HousekeepingTask;
use crate::client::Kind;

/// A job workload named `work`, and the label that ties its Jobs and pods to it.
struct Jobs {
    cluster: Cluster,
    labels: Value,
}

impl Jobs {
    fn own() -> Self {
        let cluster = Cluster::watching(definition("work", wakeline_model::Kind::Job, None));
        Self { cluster, labels: json!({"wakeline/job": "work"}) }
    }

    fn of_scaled_job(spec: Value) -> Self {
        let mut cluster = Cluster::watching(definition(
            "work",
            wakeline_model::Kind::Job,
            Some("scaledjob.keda.sh/work"),
        ));
        cluster.put(Kind::ScaledJob, "work", json!({"metadata": {"generation": 2}, "spec": spec}));
        cluster.state.accept_scaled_job(&key(Kind::ScaledJob, "work"));
        Self { cluster, labels: json!({"scaledjob.keda.sh/name": "work"}) }
    }

    fn put_job(&mut self, name: &str, generation: &str, conditions: Value) {
        let metadata = json!({"labels": self.labels, "annotations": {"scaledjob.keda.sh/generation": generation}});
        self.cluster.put(
            Kind::Job,
            name,
            json!({"metadata": metadata, "status": {"conditions": conditions}}),
        );
    }

    fn put_pod(&mut self, job: &str, phase: &str, container_state: Value) {
        let mut pod = pod(("Job", job), self.labels.clone());
        pod["status"] = json!({"phase": phase, "containerStatuses": [{"name": "app", "state": container_state}]});
        self.cluster.put(Kind::Pod, &format!("{job}-pod"), pod);
    }

    fn phase(&self, job: &str) -> Phase {
        self.cluster.instance(job).phase.clone()
    }

    fn exit(&self, job: &str) -> Option<Exit> {
        if let Phase::Ended(termination) = self.phase(job) { Some(termination.exit) } else { None }
    }
}

fn running() -> Value {
    json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}})
}

fn exited(code: i32) -> Value {
    json!({"terminated": {"startedAt": "2020-01-01T00:00:00Z", "exitCode": code}})
}

fn finished(r#type: &str, year: u32) -> Value {
    json!([{"type": r#type, "status": "True", "lastTransitionTime": format!("{year}-01-01T00:00:00Z")}])
}

fn delete(job: &str) -> HousekeepingTask {
    HousekeepingTask::Delete(key(Kind::Job, job))
}

#[test]
fn an_own_job_whose_pod_has_failed_ends_with_its_code_and_is_kept() {
    let mut jobs = Jobs::own();
    jobs.put_job("a", "", json!([]));
    jobs.put_pod("a", "Running", running());
    assert_eq!(jobs.phase("a"), Phase::Live);
    jobs.put_pod("a", "Failed", exited(3));
    assert_eq!(jobs.exit("a"), Some(Exit::Code(3)));
    jobs.cluster.assert_tasks([HousekeepingTask::FailJob(key(Kind::Job, "a"))]);
}

#[test]
fn a_job_of_a_scaled_job_that_has_run_is_left_to_its_own_retries() {
    let mut jobs = Jobs::of_scaled_job(json!({}));
    jobs.put_job("a", "2", json!([]));
    jobs.put_pod("a", "Failed", exited(3));
    assert_eq!(jobs.phase("a"), Phase::Live);
    jobs.put_job("a", "2", finished("Failed", 2020));
    assert_eq!(jobs.exit("a"), Some(Exit::Code(3)));
    jobs.cluster.assert_tasks([]);
}

#[test]
fn a_job_that_can_never_start_is_deleted_even_if_it_recovers() {
    let mut jobs = Jobs::of_scaled_job(json!({}));
    jobs.put_job("a", "2", json!([]));
    jobs.put_pod("a", "Pending", json!({"waiting": {"reason": "InvalidImageName"}}));
    for _ in 0..2 {
        assert_eq!(jobs.exit("a"), Some(Exit::NotLaunched("InvalidImageName".into())));
        jobs.cluster.assert_tasks([delete("a")]);
        jobs.put_pod("a", "Running", running());
    }
}

#[test]
fn a_deleted_job_is_stopping_until_its_pod_has_ended() {
    let mut jobs = Jobs::own();
    jobs.put_job("a", "", json!([]));
    jobs.put_pod("a", "Running", running());
    jobs.cluster.state.set_object(&key(Kind::Job, "a"), None);
    assert_eq!(jobs.phase("a"), Phase::Stopping);
    jobs.put_pod("a", "Succeeded", exited(0));
    assert_eq!(jobs.exit("a"), Some(Exit::Code(0)));
}

#[test]
fn an_outdated_job_that_runs_is_deleted_only_in_an_immediate_rollout() {
    for (strategy, phase) in [("gradual", Phase::Live), ("immediate", Phase::Stopping)] {
        let mut jobs = Jobs::of_scaled_job(json!({"rollout": {"strategy": strategy}}));
        jobs.put_pod("old", "Running", running());
        jobs.put_job("old", "1", json!([]));
        jobs.put_job("current", "2", json!([]));
        assert_eq!(jobs.phase("old"), phase, "{strategy}");
        assert_eq!(jobs.phase("current"), Phase::Live, "{strategy}");
    }
}

#[test]
fn the_oldest_finished_jobs_beyond_each_history_limit_are_deleted() {
    let mut jobs =
        Jobs::of_scaled_job(json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 2}));
    for (name, r#type, year) in [
        ("a", "Complete", 2022),
        ("b", "Complete", 2021),
        ("c", "Failed", 2019),
        ("d", "Failed", 2020),
    ] {
        jobs.put_job(name, "2", finished(r#type, year));
    }
    jobs.cluster.assert_tasks([delete("b")]);
}
