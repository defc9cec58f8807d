//! Tests of the job that a workload becomes.

use std::num::NonZeroU16;
use std::time::Duration;

use serde_json::{Value, json};
use wakeline_model::{Kind, Program, RevisionNumber, Run, Workload};
use wakeline_platform::LaunchEnv;

use super::{Constraints, SpecBuilder, is_current};
use crate::fixtures::{id, image, service};
use crate::names::JobKey;
use crate::objects::job::{self, Job};

fn build(workload: &Workload, count: u32) -> Value {
    let builder = SpecBuilder {
        key: &JobKey { namespace: "default".into(), id: "web".into() },
        home: "default",
        workload,
        revision: RevisionNumber(7),
        run: &workload.run,
        launch_env: &LaunchEnv::default(),
    };
    builder.job(count).unwrap()
}

#[test]
fn a_job_names_its_workload_and_revision_and_its_template_ignores_the_count() {
    let read = |workload: &Workload, count| Job::from_json(build(workload, count)).unwrap();
    let workload = service(image());
    let job = read(&workload, 2);
    assert_eq!((job.owner("default"), job.owner("other")), (Some(id("web")), None));
    assert_eq!(job::revision(&job.meta), Some(RevisionNumber(7)));
    assert_eq!(job.counts()["web"], 2);
    assert_eq!(job.template, read(&workload, 0).template);
    assert_ne!(job.template, read(&service(Run { read_only: true, ..image() }), 2).template);
}

#[test]
fn a_job_is_out_of_date_once_its_drain_or_its_rollout_would_differ() {
    let workload = service(image());
    let job = Job::from_json(build(&workload, 1)).unwrap();
    let group = &job.task_groups[0];
    assert!(is_current(&workload, group));

    let mut slow_drain = workload.clone();
    slow_drain.route.as_mut().unwrap().drain_timeout += Duration::from_secs(1);
    assert!(!is_current(&slow_drain, group));
    let mut more_surge = workload;
    more_surge.rollout.surge += 1;
    assert!(!is_current(&more_surge, group));
}

#[test]
fn a_containers_port_is_mapped_and_a_commands_port_is_reserved() {
    let network = |run| build(&service(run), 1)["TaskGroups"][0]["Networks"][0].clone();
    let port = NonZeroU16::new(3000);
    let command = Run::new(Program::Shell("serve".into()), "/srv".into());
    assert_eq!(
        network(Run { port, ..image() }),
        json!({"DynamicPorts": [{"Label": "http", "To": 3000}]})
    );
    assert_eq!(
        network(Run { port, ..command.clone() }),
        json!({"ReservedPorts": [{"Label": "http", "Value": 3000}]})
    );
    assert_eq!(network(command), json!({"DynamicPorts": [{"Label": "http"}]}));
}

#[test]
fn nomad_interpolates_the_port_and_nothing_else() {
    let text = "${HOME}:$PORT";
    let run = Run { args: vec![text.into()], env: [("A".into(), text.into())].into(), ..image() };
    let job = build(&service(run), 1);
    let task = &job["TaskGroups"][0]["Tasks"][0];
    assert_eq!(task["Config"]["args"], json!(["$${HOME}:${NOMAD_PORT_http}"]));
    assert_eq!(task["Env"]["A"], "${NOMAD_META_wakeline_dollar}{HOME}:${NOMAD_PORT_http}");
}

#[test]
fn datacenters_are_alternatives_for_the_job_and_for_its_volumes() {
    let constraints = ["datacenter == a", "meta.gpu != no", "node.datacenter=b"];
    let run = Run { constraints: constraints.map(|text| text.parse().unwrap()).into(), ..image() };
    let gpu = json!({"LTarget": "${meta.gpu}", "Operand": "!=", "RTarget": "no"});
    let for_volume = json!([
        gpu,
        {"LTarget": "${node.datacenter}", "Operand": "set_contains_any", "RTarget": "a,b"},
        {"LTarget": "${attr.driver.docker}", "Operand": "is_set"},
    ]);
    assert_eq!(json!(Constraints::split(&run.constraints).for_volume()), for_volume);
    let job = build(&service(run), 1);
    assert_eq!((&job["Datacenters"], &job["Constraints"]), (&json!(["a", "b"]), &json!([gpu])));
    assert_eq!(build(&service(image()), 1)["Datacenters"], json!(["*"]));
}

#[test]
fn a_workload_that_runs_to_completion_is_parameterized_and_never_retried() {
    let job = build(&Workload { kind: Kind::Job, ..service(image()) }, 1);
    let group = &job["TaskGroups"][0];
    assert_eq!(job["ParameterizedJob"]["MetaOptional"], json!(["wakeline_trigger"]));
    assert_eq!(group["RestartPolicy"]["Attempts"], 0);
    assert_eq!(group["ReschedulePolicy"]["Attempts"], 0);
    assert_eq!(group["Tasks"][0]["ShutdownDelay"], 0);
}
